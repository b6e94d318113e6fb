"""Turns what a user says of the ops to stop at into a test of an op."""

import contextlib
import fnmatch
import functools
import numbers
import re
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeAlias

from eagerdbg._tf import op_hook
from eagerdbg.analysis import filters
from eagerdbg.errors import UsageError
from eagerdbg.op_callbacks.steps import BETWEEN_STEPS
from eagerdbg.trace.records import Op

Test = Callable[[Op], object]
What: TypeAlias = "str | re.Pattern[str] | Test | Sequence[What]"

_OP_NAME = re.compile(r"((?:[\w.-]+/)*([A-Z]\w*)_\d+)(?::\d+)?")
_OUR_SCOPES = "gradient_tape/", BETWEEN_STEPS


def _by_filter(text: str) -> Test:
    passes = filters.predicate(text)
    return lambda op: any(map(passes, op.outputs))


def _by_type(wanted: str) -> Test:
    """Programs that say `add` run AddV2."""
    pattern = re.compile(rf"{wanted}(V\d+)?")
    return lambda op: pattern.fullmatch(op.type)


def _by_name(name: str) -> Test:
    """Leading scopes may be left out, but `dense/MatMul_0` does not name the op of that name in the backward pass."""
    return lambda op: op.name == name or (op.name.endswith(f"/{name}") and not op.name.startswith(_OUR_SCOPES))


def _by_pattern(text: str) -> Test:
    """As a glob or as a regular expression, it has to match whole parts of the name, between slashes."""
    patterns = [re.compile(fnmatch.translate(text.strip("/")))]
    with contextlib.suppress(re.error):
        patterns.append(re.compile(text))

    @functools.lru_cache(maxsize=4096)
    def matches(name: str) -> bool:
        spans = (
            "/".join(parts[start:stop])
            for parts in (name.split("/"), name.rpartition("_")[0].split("/"))
            for stop in range(1, len(parts) + 1)
            for start in range(stop)
        )
        return any(pattern.fullmatch(span) for span in spans for pattern in patterns)

    return lambda op: matches(op.name)


def test_for(what: What) -> Test:
    if isinstance(what, str) and (text := what.strip()):
        if filters.is_filter(text):
            return _by_filter(text)
        if op_hook.is_op_type(text):
            return _by_type(text)
        name = _OP_NAME.fullmatch(text)
        return _by_name(name[1]) if name and op_hook.is_op_type(name[2]) else _by_pattern(text)
    if isinstance(what, re.Pattern):
        return lambda op: what.search(op.name)
    if isinstance(what, list | tuple | set):
        tests = list(map(test_for, what))
        return lambda op: any(test(op) for test in tests)
    if callable(what) and not hasattr(what, "weights"):
        return what
    raise UsageError(
        "a breakpoint takes an op type, a pattern for names and layers, a tensor filter such as has_inf_or_nan, "
        f"or a function of the op; not {what!r}"
    )


def numbers_in(given: Any, argument: str) -> Container[int]:
    if isinstance(given, numbers.Integral) and int(given) >= 0:
        return (int(given),)
    if isinstance(given, Container) and not isinstance(given, str | bytes):
        return given
    raise UsageError(f"{argument} must be a number from 0, a range or a list of numbers; not {given!r}")


def element_test(element: Container[int] | int | str) -> Test:
    if isinstance(element, str):
        # "line 1" is not in "line 12", nor "1.png" in "21.png".
        pattern = re.compile(rf"(?:(?<!\d)|(?!\d)){re.escape(element)}(?:(?<!\d)|(?!\d))")
        return lambda op: op.element and any(pattern.search(str(source)) for source in op.element.sources)
    positions = numbers_in(element, "element")
    return lambda op: op.element and op.element.index in positions
