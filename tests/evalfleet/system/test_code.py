import itertools
import sys
from importlib import import_module

import pytest

from evalfleet.system.code import Code

SOURCE = """
import json, os, re, time
import HELPERS as helpers
from HELPERS import SUFFIX

STARTED = time.time()
PREFIX = "Say: "
WORDS = {"a", "an", "the"}
UNUSED = 1

def tidy(text, limit=5):
    return [word for word in text.split() if word not in WORDS][:limit]

class Parser:
    pattern = re.compile("x+")
    def parse(self, text):
        return self.pattern.sub("", text, count=1)

class Other:
    tone = "loud"

class Mine:
    tone = "polite"

    def load(self):
        self.greeting = "hello"
        return 1

    def wrap(self, text):
        return PREFIX + self.greeting + self.tone + text + SUFFIX

    def solve(self, text):
        json.load
        if text:
            text = helpers.shout(text)
        return tidy(Parser().parse(self.wrap(text))), STARTED

    def score(self, text):
        return len(text) > 3
"""
HELPERS = 'SUFFIX = "?"\ndef shout(text):\n    return text.upper()\n'
NUMBERS = itertools.count()


@pytest.fixture
def digest_after(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def digest(old="", new=""):
        assert old in SOURCE + HELPERS
        name = f"edited{next(NUMBERS)}"
        (tmp_path / f"{name}.py").write_text(SOURCE.replace(old, new).replace("HELPERS", f"{name}_helpers"))
        (tmp_path / f"{name}_helpers.py").write_text(HELPERS.replace(old, new))
        sys.path_importer_cache.pop(str(tmp_path), None)
        return Code(import_module(name).Mine, "solve", leave_out=["load"]).digest

    return digest


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("if text:", "if not text:"),
        ("Say: ", "Answer: "),
        ('"an", ', ""),
        ("limit=5", "limit=6"),
        ("x+", "y+"),
        ("count=1", "flags=1"),
        ("polite", "rude"),
        ("hello", "goodbye"),
        ("PREFIX + ", ""),
        ("upper", "lower"),
        ('"?"', '"!"'),
    ],
)
def test_an_edit_to_whatever_the_method_reaches_is_noticed(digest_after, old, new):
    assert digest_after(old, new) != digest_after()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("> 3", "> 4"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("loud", "quiet"),
        ("return 1", "return 2"),
        ("        json.load", '        """Solves."""\n        # A comment.\n\n        json.load'),
        ("shout(text)\n", "shout(\n                text,\n            )\n"),
    ],
)
def test_no_other_edit_is(digest_after, old, new):
    assert digest_after(old, new) == digest_after()
