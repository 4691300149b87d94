"""What is measured in conversations, and how it is shown."""

from evalfleet.metrics import Metric
from evalfleet.views import Views

METRICS = (
    Metric("success_rate", of="correct"),
    Metric("timeout_rate", of="end_reason", equals="max_turns", higher_is_better=False),
    Metric("user_tokens", higher_is_better=False),
    Metric("enforcements", higher_is_better=False),
    Metric("turns", higher_is_better=False),
    Metric("reward", of="rewards", item="reward"),
    Metric("success_trend", of="correct", trend_over="session_index"),
    Metric("user_tokens_trend", of="user_tokens", trend_over="session_index", higher_is_better=False),
    Metric("enforcements_trend", of="enforcements", trend_over="session_index", higher_is_better=False),
)

VIEWS: Views = {
    "study": {
        "name": "conversations",
        "arm": "method",
        "arm_order": "methods",
        "facet": "dataset",
        "subject": "profile_id",
        "subject_noun": "profile",
        "step": "session_index",
        "step_noun": "session",
        "table": {
            "success_rate": ["Success rate", ".3f", ".1%"],
            "timeout_rate": ["Timeout rate", ".3f", ".1%"],
            "user_tokens": ["User tokens", ".1f", ".1f"],
            "enforcements": ["Enforcements", ".2f", ".2f"],
            "turns": ["Turns", ".2f", ".2f"],
            "reward": ["Mean reward", "+.3f", "+.3f"],
            "success_trend": ["Success trend", "+.3f", "+.1%"],
            "user_tokens_trend": ["User tokens trend", "+.1f", "+.1f"],
            "enforcements_trend": ["Enforcements trend", "+.2f", "+.2f"],
        },
        "curves": ["success_rate", "user_tokens", "enforcements"],
        "cost_by": ["cost_usd", "turns"],
    },
    "transcript": {
        "messages": "messages",
        "facts": {
            "turns": "turns",
            "enforcements": "enforcements",
            "user_tokens": "user tokens",
            "dropped_turns": "turns dropped to fit the context",
        },
        "flags": {"Out of turns": ["end_reason", "max_turns"]},
        "response_title": "The user's final draft",
        "asides": "user_turns",
        "aside_titles": {
            "enforce_preferences": "enforces a preference",
            "reasoning": "Reasoning",
            "draft_answer": "Draft",
        },
        "rewards": "rewards",
        "memory": "memory",
    },
}
