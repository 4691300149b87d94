"""lm-evaluation-harness's tasks, unchanged, as `lm-eval/NAME`. It builds and scores; evalfleet answers."""
