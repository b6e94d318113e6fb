"""Turns what a user says of the ops to stop at into a test of an op."""

import contextlib
import difflib
import fnmatch
import functools
import numbers
import re
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeAlias

from eagerdbg._python import notices
from eagerdbg._tf.ops import op_hook
from eagerdbg.analysis import filters
from eagerdbg.data_mode.eager import toggle
from eagerdbg.errors import UsageError
from eagerdbg.trace.records import Element, Op
from eagerdbg.trace.sites import BACKWARD_SCOPE
from eagerdbg.training.steps import BETWEEN_STEPS

Test = Callable[[Op], object]
ElementTest = Callable[[Element | None], object]
What: TypeAlias = "str | re.Pattern[str] | Test | Sequence[What]"

_OP_NAME = re.compile(r"((?:[\w.-]+/)*([A-Z]\w*)_\d+)(?::\d+)?")
_MAX_WORDS = 2000
_OUR_SCOPES = BACKWARD_SCOPE, BETWEEN_STEPS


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


class Matcher:
    """A test that can say afterwards that no op had the name or the type it was given."""

    def __init__(self, what: What) -> None:
        self._test = test_for(what)
        given = list(what) if isinstance(what, list | tuple | set) else [what]
        names = [each for each in given if isinstance(each, str) and not filters.is_filter(each)]
        # It is no mistake if a filter or a function never matches.
        self._unmatched = names if len(names) == len(given) else []
        #: The op types and scopes seen, among which to look for a misspelling.
        self._words: set[str] = set()
        self._missed_a_pipeline = False

    def __call__(self, op: Op) -> bool:
        if self._test(op):
            self._unmatched = []
            return True
        if self._unmatched and len(self._words) < _MAX_WORDS:
            self._words.update((op.type, op.name, *op.name.split("/")[:-1]))
            self._missed_a_pipeline |= op.type == "IteratorGetNext" and not toggle.is_enabled()
        return False

    def say_if_unmatched(self, limited: bool = False) -> None:
        if not self._unmatched:
            return
        near = [word for name in self._unmatched for word in difflib.get_close_matches(name, sorted(self._words), 3)]
        hint = f"; ops that did run include {', '.join(near)}" if near else ""
        if self._missed_a_pipeline:
            hint += "; the ops of tf.data functions are seen only in debug mode"
        names = ", ".join(self._unmatched)
        limits = " within its limits" if limited else ""
        notices.notice(f"no op matched the breakpoint on {names}{limits}{hint}")


def numbers_in(given: Any, argument: str) -> Container[int]:
    if isinstance(given, numbers.Integral) and int(given) >= 0:
        return (int(given),)
    if isinstance(given, Container) and not isinstance(given, str | bytes):
        return given
    raise UsageError(f"{argument} must be a number from 0, a range or a list of numbers; not {given!r}")


def element_test(wanted: Container[int] | int | str) -> ElementTest:
    if isinstance(wanted, str):
        # "line 1" is not in "line 12", nor "1.png" in "21.png".
        pattern = re.compile(rf"(?:(?<!\d)|(?!\d)){re.escape(wanted)}(?:(?<!\d)|(?!\d))")
        return lambda element: element and any(pattern.search(str(source)) for source in element.sources)
    positions = numbers_in(wanted, "element")
    return lambda element: element and element.index in positions
