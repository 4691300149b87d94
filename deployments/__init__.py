"""Thin Ray Serve wrappers: model replicas and their engines, the judge, the HTTP API."""
