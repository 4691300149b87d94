"""OpenAI's format, for servers and hosted APIs alike, whichever client carries it.

`dialect` builds a request, `body` receives what comes back, and `replies` or `failures` reads that.
"""
