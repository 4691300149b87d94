from tests.support.browser import chromium, page, visit  # noqa: F401
