"""Remembers the plain values that some functions name, to tell later which of them have changed."""

import dis
import functools
import inspect
import itertools
import re
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, FunctionType, MethodType, ModuleType

from eagerdbg._python import frames, references

#: A function with its `self`, which is None if it is no method.
Body = tuple[FunctionType, object]
#: Gives a value as a short text that changes with it, or None for a value of no interest.
Describe = Callable[[object], str | None]

_LOADS = frozenset("LOAD_GLOBAL LOAD_DEREF LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW".split())
_CONSTANTS = "LOAD_CONST", "LOAD_SMALL_INT"
_MAX_FUNCTIONS = 100
#: A function that is handed to one of these runs afresh at each call.
_CALLS_BACK = frozenset("py_function numpy_function py_func from_generator".split())


@dataclass(frozen=True)
class _Chain:
    """An expression such as `config.rates["kl"]`."""

    root: str
    #: Each is a name, or a key or a position, with whether it is a key.
    parts: tuple[tuple[str | int, bool], ...]
    line: int
    #: The global names that decide whether it is reached, each with the truth that it has to have.
    conditions: tuple[tuple[str, bool], ...]

    @property
    def last_name(self) -> str:
        return str(self.parts[-1][0]) if self.parts else self.root

    def __str__(self) -> str:
        return self.root + "".join(f"[{part!r}]" if is_key else f".{part}" for part, is_key in self.parts)


def _branches(steps: list[dis.Instruction]) -> Iterator[tuple[range, tuple[str, bool]]]:
    """The offsets of the two sides of each `if` on a global name, with the condition of each."""
    before = {later.offset: step for step, later in itertools.pairwise(steps)}
    for load, jump in itertools.pairwise(step for step in steps if step.opname != "TO_BOOL"):
        if load.opname == "LOAD_GLOBAL" and re.fullmatch("POP_JUMP_(FORWARD_)?IF_(TRUE|FALSE)", jump.opname):
            truth = jump.opname.endswith("FALSE")
            yield range(jump.offset, jump.argval), (load.argval, truth)
            if (last := before.get(jump.argval)) and last.opname == "JUMP_FORWARD":
                yield range(jump.argval, last.argval), (load.argval, not truth)


def _chains_in(code: CodeType) -> Iterator[_Chain]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    branches = list(_branches(steps))
    for at, step in enumerate(steps):
        if step.opname.startswith("LOAD_FAST") and isinstance(step.argval, tuple):  # Two loads in one.
            root = step.argval[-1]
        elif step.opname in _LOADS:
            root = step.argval
        else:
            continue
        parts = []
        following = iter(steps[at + 1 :])
        for each in following:
            if each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                parts.append((each.argval, False))
            elif each.opname in _CONSTANTS and type(each.argval) in (str, int) and _is_subscript(next(following, each)):
                parts.append((each.argval, True))
            else:
                break
        conditions = tuple(condition for offsets, condition in branches if step.offset in offsets)
        yield _Chain(root, tuple(parts), (step.positions and step.positions.lineno) or code.co_firstlineno, conditions)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            own = {*constant.co_varnames, *constant.co_cellvars}
            yield from (chain for chain in _chains_in(constant) if chain.root not in own)


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or (step.opname == "BINARY_OP" and step.argrepr == "[]")


@functools.lru_cache(maxsize=1024)
def _chains(code: CodeType) -> tuple[_Chain, ...]:
    """Without those on a line that prints, as programs do to see when they are traced."""
    found = list(_chains_in(code))
    printing = {chain.line for chain in found if chain.root == "print"}
    return tuple(chain for chain in found if chain.line not in printing)


@functools.lru_cache(maxsize=1024)
def _assigned(code: CodeType) -> frozenset[str]:
    names = references.names_in(code)
    attributes = {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR"}
    return names.globals_written | names.cells_written | attributes


@functools.lru_cache(maxsize=1024)
def _stores_items(code: CodeType) -> bool:
    return any(step.opname == "STORE_SUBSCR" for step in dis.get_instructions(code))


def _part(owner: object, part: str | int, is_key: bool) -> object:
    """None of the user's code runs for this."""
    if isinstance(part, int):
        return owner[part] if type(owner) is list and -len(owner) <= part < len(owner) else None
    if is_key:
        return dict.get(owner, part) if issubclass(type(owner), dict) else None  # type: ignore[call-overload]
    if type(owner) is ModuleType:
        is_users = frames.owner_of(vars(owner).get("__file__") or "<frozen ") is frames.Owner.USER
        return vars(owner).get(part) if is_users else None
    return inspect.getattr_static(owner, part, None)


def _weakly(value: object) -> Callable[[], object]:
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: None


class _Reading:
    """One place where a function names a value. It keeps nothing of the program alive."""

    def __init__(self, function: FunctionType, owner: object, chain: _Chain) -> None:
        self._function = weakref.ref(function)
        self._owner = _weakly(owner)
        self.chain = chain
        self.place = (function.__code__.co_filename, chain.line)

    def _root(self) -> object:
        if (function := self._function()) is None:
            return None
        code = function.__code__
        name = self.chain.root
        if name in code.co_freevars:
            cell = references.cells_of(function)[name]
            return cell.cell_contents if references.is_set(cell) else None
        if name in code.co_varnames or name in code.co_cellvars:
            return self._owner() if code.co_argcount and name == code.co_varnames[0] else None
        return function.__globals__.get(name)

    def values(self) -> list[object]:
        """Of the root, and after each part."""
        found = [self._root()]
        for part in self.chain.parts:
            found.append(_part(found[-1], *part))
        return found


@dataclass(frozen=True)
class Change:
    place: tuple[str, int]
    name: str
    before: str
    now: str


def _is_users(value: object) -> bool:
    return type(value) is FunctionType and frames.owner_of(value.__code__.co_filename) is frames.Owner.USER


def users_functions(value: object, owner: object = None) -> list[Body]:
    """The user's functions that run when a value is called, each with its `self`."""
    if type(value) is functools.partial:
        return users_functions(value.func)
    if type(value) is MethodType:
        return users_functions(value.__func__, value.__self__)
    if type(value) is FunctionType:
        return [(value, owner)] if _is_users(value) else []
    methods = (inspect.getattr_static(type(value), name, None) for name in ("__call__", "call"))
    return [(method, value) for method in methods if isinstance(method, FunctionType) and _is_users(method)]


def _readings(starts: list[Body]) -> list[_Reading]:
    """Without the names that the functions set themselves."""
    found = []
    pending = list(starts)
    seen = {(id(function), id(owner)) for function, owner in starts}
    for function, owner in pending:
        if _CALLS_BACK & references.names_in(function.__code__).attributes:
            continue
        for chain in _chains(function.__code__):
            if any(function.__globals__.get(name) is (not truth) for name, truth in chain.conditions):
                continue
            found.append(reading := _Reading(function, owner, chain))
            *before, value = None, *reading.values()
            for called in users_functions(value, before[-1]):
                if (key := (id(called[0]), id(called[1]))) not in seen and len(pending) < _MAX_FUNCTIONS:
                    seen.add(key)
                    pending.append(called)
    assigned = frozenset[str]().union(*(_assigned(function.__code__) for function, _ in pending))
    # Which item of a list is assigned to does not show in the code, so any such assignment may be to ours.
    if any(_stores_items(function.__code__) for function, _ in pending):
        found = [each for each in found if not any(isinstance(part, int) for part, _ in each.chain.parts)]
    return [each for each in found if each.chain.last_name not in assigned]


class NamedValues:
    def __init__(self, starts: list[Body], describe: Describe) -> None:
        self._describe = describe
        found = ((reading, describe(reading.values()[-1])) for reading in _readings(starts))
        self._known: Mapping[int, tuple[_Reading, str]] = {
            number: (reading, text) for number, (reading, text) in enumerate(found) if text is not None
        }

    def changes(self) -> list[Change]:
        """Each is told once."""
        found = {}
        for number, (reading, before) in self._known.items():
            if (now := self._describe(reading.values()[-1])) not in (before, None):
                found[number] = Change(reading.place, str(reading.chain), before, str(now))
        if found:
            self._known = {number: each for number, each in self._known.items() if number not in found}
        return list(found.values())
