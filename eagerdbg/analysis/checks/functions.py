"""Checks how the program uses tf.function."""

import ast
import collections
from collections.abc import Iterable, Iterator

from eagerdbg.analysis.checks import statements
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.trace import query
from eagerdbg.trace.events import FrozenDraw, FunctionCalls, FunctionTraced, Place, ValueChanged
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.trace import Trace

#: A few shapes, each used many times, are no fault. That takes this many traces, in this share of the calls; or many.
_FEWEST = 5
_SHARE = 0.25
_MANY = 50
_SEEDINGS = frozenset("Random RandomState default_rng seed".split())
_FIXES = {
    "python": "pass it as a tensor",
    "tensor": "give the function an input_signature with None for the sizes that vary, or pad the input",
}


def _most_varied(traces: list[FunctionTraced]) -> tuple[str, str, list[str]]:
    """Of an argument: its name, its kind, and what it has been."""
    seen: dict[tuple[str, str], dict[str, None]] = collections.defaultdict(dict)
    for name, kind, text in (argument for traced in traces for argument in traced.arguments):
        seen[name, kind][text] = None
    (name, kind), texts = max(seen.items(), key=lambda item: len(item[1]), default=(("", ""), {}))
    return name, kind, list(texts)


def _cause(traces: list[FunctionTraced]) -> tuple[str, str]:
    if sum(traced.is_new for traced in traces) > len(traces) / 2:
        return "a new tf.function is made for each call", "make the tf.function once, outside the loop"
    name, kind, texts = _most_varied(traces)
    if len(texts) < 2:
        return "its arguments differ in a way that the trace does not show", "pass only tensors of one shape"
    what = "a Python value" if kind == "python" else "a tensor whose shape varies"
    return f"its argument {name} is {what}: {', '.join(texts[:3])}, ...", _FIXES.get(kind, "")


def _never_settles(traces: list[FunctionTraced], calls: int) -> bool:
    """Whether a Python argument still takes new values late in the run, as an epoch's number does."""
    _, kind, texts = _most_varied(traces)
    return kind == "python" and len(texts) >= _FEWEST and traces[-1].calls > 2 * calls / 3


def retracing(trace: Trace) -> Iterator[Problem]:
    return retraced(query.events(trace, FunctionTraced), query.events(trace, FunctionCalls))


def retraced(every: Iterable[FunctionTraced], at_the_end: Iterable[FunctionCalls] = ()) -> Iterator[Problem]:
    by_function: dict[Place, list[FunctionTraced]] = collections.defaultdict(list)
    for traced in every:
        by_function[traced.place].append(traced)
    totals = {counts.place: counts for counts in at_the_end}
    for place, traces in by_function.items():
        last = traces[-1]
        total = totals.get(place) or last
        is_often = total.traces >= min(_MANY, max(_FEWEST, _SHARE * total.calls))
        if is_often or _never_settles(traces, total.calls):
            cause, fix = _cause(traces)
            message = f"{last.name} was traced {total.traces:,} times in {total.calls:,} calls: {cause}"
            yield problem(ProblemKind.RETRACING, "likely", last.called_at, message, fix)


def _is_drawn_once_on_purpose(trace: Trace, place: Place) -> bool:
    """Whether Python would not draw anew in each call either, or the number only seeds TensorFlow's own draws."""
    statement = statements.at(trace, place)
    if statement is None:
        return False
    node = statement.node
    # The function around a lambda is not the one that was traced.
    if any(isinstance(inner, ast.Lambda) for inner in ast.walk(node)):
        return False
    is_kept = isinstance(node, ast.Assign) and not isinstance(node.targets[0], ast.Name | ast.Tuple)
    if any(isinstance(outer, ast.If) for outer in statement.around) and (is_kept or statement.has(ast.Global)):
        return True
    calls = list(statements.calls(statement.function))
    if any(name in _SEEDINGS and call.args and isinstance(call.args[0], ast.Constant) for name, call in calls):
        return True
    if any(name in ("Variable", "add_weight") for name, _ in statements.calls(node)):
        return True
    return "seed" in ast.unparse(node).lower() and not any(name.startswith("stateless") for name, _ in calls)


def frozen_value(trace: Trace) -> Iterator[Problem]:
    for draw in query.events(trace, FrozenDraw):
        if not _is_drawn_once_on_purpose(trace, draw.place):
            message = "this line drew its random numbers once, when it was traced, and every call uses the same ones"
            fix = "draw with tf.random or keras.random, or outside the function"
            yield problem(ProblemKind.FROZEN_VALUE, "likely", draw.place, message, fix)
    first = {change.name: change for change in reversed(query.events(trace, ValueChanged))}
    for change in reversed(first.values()):
        message = (
            f"{change.name} is now {change.now}, but {change.function} keeps {change.traced} from when it was traced"
        )
        fix = "keep it in a tf.Variable and assign to that, or pass it as a tensor"
        yield problem(ProblemKind.FROZEN_VALUE, "likely", change.place, message, fix)
