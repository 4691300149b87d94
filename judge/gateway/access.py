from evalfleet.calls.access import access_to as api_access

__all__ = ["api_access"]
