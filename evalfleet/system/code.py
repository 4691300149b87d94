"""Noticing that a user has edited their code, so that results of the old code are not passed off as new."""

import ast
import dis
import inspect
import re
import sys
import sysconfig
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from evalfleet.system.digests import digest

OUR_PACKAGES = ("tasks", "cluster", "deployments", "judge", "evalfleet")
PYTHON = "Python {}.{}".format(*sys.version_info)
"""Digests are of bytecode, which a notebook's classes have too. Only those of one Python compare."""

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = (str, bytes, int, float, tuple, list, dict, set, frozenset, re.Pattern, type(None))


def is_local(module: ModuleType | None) -> bool:
    """Whether it is the user's own file, which is not installed."""
    file = getattr(module, "__file__", None)
    return bool(
        module
        and file
        and not file.startswith(_LIBRARIES)
        and module.__name__.partition(".")[0] not in OUR_PACKAGES
    )


def code_digest(kind: type) -> str:
    return Code(kind, *(name for base in kind.__mro__ for name in vars(base))).digest


class Code:
    """Some methods of a class, with the user's functions, classes and constants that they reach.

    Comments, docstrings and layout do not count, nor do libraries and evalfleet itself.
    """

    def __init__(
        self, kind: type, *methods: str, leave_out: Collection[str] = (), options: type = object
    ) -> None:
        self.names: set[str] = set()
        """Every global and attribute that the code mentions."""
        self._package = kind.__module__.partition(".")[0]
        self._owners = [base for base in kind.__mro__ if self._is_users(base.__module__)]
        self._options = [vars(base) for base in options.__mro__ if self._is_users(base.__module__)]
        self._leave_out = leave_out
        self._parts: set[str] = set()
        self._seen: set[Any] = set()
        self._assignments: dict[str, dict[str, list[ast.expr]]] = {}
        for name in methods:
            self._visit_attribute(name)

    def __bool__(self) -> bool:
        return bool(self._parts)

    @property
    def digest(self) -> str:
        return digest(sorted(self._parts))

    def _is_users(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        return package not in OUR_PACKAGES and (
            package == self._package or is_local(sys.modules.get(module or ""))
        )

    def _visit_attribute(self, name: str) -> None:
        for owner in self._owners:
            if not name.startswith(("__", "_abc_")) or isinstance(vars(owner).get(name), FunctionType):
                self._visit_name(name, vars(owner), owner.__module__, prefix=".")

    def _visit_name(self, name: str, space: Any, module: str, prefix: str = "") -> None:
        if (key := (module, id(space) if not prefix else id(space.get(name)), prefix + name)) in self._seen:
            return
        self._seen.add(key)
        # The text of an assignment, where there is one: its value may be a key, a time or a temporary path.
        written = self._assigned(module).get(prefix + name, [])
        for expression in written:
            self._parts.add(f"{name} = {ast.unparse(expression)}")
            mentioned = {getattr(node, "id", getattr(node, "attr", "")) for node in ast.walk(expression)}
            self._follow(mentioned, vars(sys.modules[module]))
        if name in space:
            self._visit(space[name], None if written else name)

    def _visit(self, value: Any, name: str | None) -> None:
        value = inspect.unwrap(value) if callable(value) or isinstance(value, classmethod) else value
        if isinstance(value, property | cached_property | partial):
            value = value.fget if isinstance(value, property) else value.func
        if isinstance(value, _PLAIN):
            if name:
                self._parts.add(f"{name} = {_text(value)}")
        elif id(value) not in self._seen and self._is_users(getattr(value, "__module__", None)):
            self._seen.add(id(value))
            if isinstance(value, FunctionType):
                self._visit_function(value)
            elif (kind := value if isinstance(value, type) else type(value)) not in self._owners:
                for base in (base for base in kind.__mro__ if self._is_users(base.__module__)):
                    for member, inner in vars(base).items():
                        self._visit(inner, None if member.startswith("_") else member)

    def _visit_function(self, function: FunctionType) -> None:
        steps = list(_instructions(function.__code__))
        self._parts.add(
            repr([function.__name__, steps, _text([function.__defaults__, function.__kwdefaults__])])
        )
        self._follow({argument for _, argument in steps}, function.__globals__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):
                self._visit(cell.cell_contents, name)

    def _follow(self, names: set[str], space: dict[str, Any]) -> None:
        self.names |= names
        modules = [each for name in names if isinstance(each := space.get(name), ModuleType)]
        spaces = [space, *(vars(module) for module in modules if self._is_users(module.__name__))]
        for name in sorted(names):
            for each in (*spaces, *self._options):
                if name in each and not name.startswith("__"):
                    self._visit_name(name, each, each.get("__name__", ""))
            if name not in self._leave_out:
                self._visit_attribute(name)

    def _assigned(self, module: str) -> dict[str, list[ast.expr]]:
        if module not in self._assignments:
            found = self._assignments[module] = {}
            with suppress(OSError, TypeError, KeyError, SyntaxError):
                tree = ast.parse(inspect.getsource(sys.modules[module]))
                for name, expression in _assignments(tree, {owner.__name__ for owner in self._owners}):
                    found.setdefault(name, []).append(expression)
        return self._assignments[module]


def _assignments(module: ast.Module, classes: set[str]) -> Iterator[tuple[str, ast.expr]]:
    """A module's globals by name, and the attributes of these classes as `.name`."""
    scopes: list[tuple[str, list[Any]]] = [("", module.body)]
    for node in ast.walk(module):
        if isinstance(node, ast.ClassDef) and node.name in classes:
            scopes += [(".", node.body), ("self", list(ast.walk(node)))]
    for scope, statements in scopes:
        for each in statements:
            if isinstance(each, ast.Assign | ast.AnnAssign) and each.value:
                for target in map(ast.unparse, getattr(each, "targets", None) or [each.target]):  # type: ignore[union-attr]
                    if scope != "self" or target.startswith("self."):
                        yield target.removeprefix("self") if scope == "self" else scope + target, each.value


def _instructions(code: CodeType) -> Iterator[tuple[str, str]]:
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]
    for step in steps:
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)
        elif step.opcode in dis.hasname:
            yield step.opname, step.argval
        elif step.opcode in dis.hasconst:
            yield step.opname, _text([code.co_consts[step.arg or 0]])
        elif step.opcode in dis.hasjrel:
            # Counted in steps that do something: breaking a line can add one that does not.
            yield step.opname, str(sum(each.offset < step.argval for each in steps))
        else:
            yield step.opname, _text([step.argval])


def _text(value: Any) -> str:
    """The same in every process, which the `repr` of a set or an object is not."""
    if isinstance(value, dict | list | tuple | set | frozenset):
        items = list(map(_text, value.items() if isinstance(value, dict) else value))
        return f"[{', '.join(sorted(items) if isinstance(value, set | frozenset) else items)}]"
    if isinstance(value, re.Pattern):
        return _text([value.pattern, value.flags])
    return repr(value) if isinstance(value, _PLAIN) else type(value).__name__
