"""Deciding whether an answer is right: rule graders, rubrics, and the limited, budgeted API client."""
