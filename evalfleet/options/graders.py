"""What `--grader` may name."""

from typing import Literal

GraderName = Literal["number", "math", "choice", "exact", "llm", "math+llm"]
