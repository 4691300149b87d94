"""The one replica that makes every call to an outside API."""
