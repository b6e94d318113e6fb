"""Selects tensors, going by the index wherever that saves reading records."""

import builtins
import difflib
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from eagerdbg.analysis import expressions
from eagerdbg.errors import UsageError
from eagerdbg.trace import dtypes, layout, query
from eagerdbg.trace.op_filter import passes
from eagerdbg.trace.records import Health, Tensor
from eagerdbg.trace.sites import Site
from eagerdbg.trace.trace import Trace

#: Each filter's test, and the flags of which an op must have one for any of its outputs to pass.
NAMED: dict[str, tuple[Callable[[Health], object], int]] = {
    "has_inf_or_nan": (lambda health: not health.is_finite, layout.NON_FINITE),
    "has_nan": (lambda health: health.nan_count, layout.HAS_NAN),
    "has_inf": (lambda health: health.inf_count, layout.HAS_INF),
    "all_zero": (lambda health: health.size and health.zero_count == health.size, layout.ALL_ZERO),
}
_STATISTICS = "nan_count inf_count neg_inf_count pos_inf_count zero_count negative_count min max mean".split()
_VARIABLES: dict[str, Callable[[Tensor], Any]] = {
    "name": lambda tensor: tensor.name,
    "dtype": lambda tensor: tensor.dtype,
    "shape": lambda tensor: tensor.shape,
    "size": lambda tensor: math.prod(tensor.shape or ()),
    "step": lambda tensor: tensor.op.step,
    "op": lambda tensor: tensor.op,
    "tensor": lambda tensor: tensor,
    "health": lambda tensor: tensor.health,
    "value": Tensor.value,
    "x": Tensor.value,
}


def is_filter(text: str) -> bool:
    """Whether this is a filter's name or an expression, as opposed to a pattern for op names."""
    return text.strip() in NAMED or re.search(r"[\s<>=]", text.strip()) is not None


def predicate(text: str) -> Callable[[Tensor], bool]:
    """A named filter, or an expression over a tensor's statistics and value."""
    if text in NAMED:
        return lambda tensor: tensor.health is not None and bool(NAMED[text][0](tensor.health))
    code = expressions.compiled(text)
    known = [*NAMED, *_STATISTICS, *_VARIABLES]
    if text.strip().isidentifier() and text.strip() not in known and not hasattr(builtins, text.strip()):
        near = difflib.get_close_matches(text, known, n=3) or list(NAMED)
        raise UsageError(f"no filter is named {text}; did you mean {', '.join(near)}?")
    used = set(code.co_names)

    def test(tensor: Tensor) -> bool:
        if tensor.dtype in dtypes.NO_NUMBERS and tensor.health is None and used & {"value", "x", "health"}:
            return False
        measured = {name: getattr(tensor.health, name, None) for name in used.intersection(_STATISTICS)}
        # NaN where it is not known, which fails every comparison.
        names: dict[str, Any] = {name: math.nan if value is None else value for name, value in measured.items()}
        names |= {name: predicate(name)(tensor) for name in used.intersection(NAMED)}
        names |= {name: _VARIABLES[name](tensor) for name in used.intersection(_VARIABLES)}
        return bool(np.any(expressions.evaluate(code, names)))

    return test


@dataclass(frozen=True)
class Query:
    tensor_filter: str | None = None
    name: re.Pattern[str] | None = None
    exclude: re.Pattern[str] | None = None
    op_type: re.Pattern[str] | None = None
    steps: range | None = None
    thread: re.Pattern[str] | None = None
    worker: re.Pattern[str] | None = None


def tensors(trace: Trace, wanted: Query, reverse: bool = False) -> Iterator[Tensor]:
    """The matching outputs, in order of execution."""

    def site(candidate: Site) -> bool:
        return passes(wanted.op_type, candidate.type) and passes(wanted.thread, candidate.thread)

    def name(text: str) -> bool:
        return passes(wanted.name, text) and not (wanted.exclude and wanted.exclude.match(text))

    test = None if wanted.tensor_filter is None else predicate(wanted.tensor_filter)
    flags = NAMED[wanted.tensor_filter][1] if wanted.tensor_filter in NAMED else 0
    if flags and not query.has_statistics(trace):
        lack = f"mode '{trace.mode}' keeps no statistics for {wanted.tensor_filter} to test"
        raise UsageError(f"{lack}; record with --mode health")
    workers = [process for process in query.processes(trace) if passes(wanted.worker, process.run.worker)]
    indices = query.select(trace, site, flags, wanted.steps, name if wanted.name or wanted.exclude else None, workers)
    order = -1 if reverse else 1
    return (t for index in indices[::order] for t in trace.ops[index].outputs[::order] if test is None or test(t))
