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
from eagerdbg.trace import layout
from eagerdbg.trace.op_filter import passes
from eagerdbg.trace.records import Array, Health, Tensor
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


def _statistic(tensor: Tensor, name: str) -> Any:
    """NaN where it is not known, which fails every comparison."""
    known = getattr(tensor.health, name, None)
    return math.nan if known is None else known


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
        # Strings and handles have no numbers to test.
        if (
            used & {"value", "x", "health"}
            and tensor.health is None
            and tensor.dtype in ("string", "resource", "variant")
        ):
            return False
        names = {name: _statistic(tensor, name) for name in used.intersection(_STATISTICS)}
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


def op_indices(trace: Trace, query: Query) -> Array:
    """The ops that can have a matching output."""

    def site(each: Site) -> bool:
        return passes(query.op_type, each.type) and passes(query.thread, each.thread)

    def rows(table: Array) -> Array:
        mask = np.ones(len(table), bool)
        if query.tensor_filter in NAMED:
            mask &= table["flags"] & NAMED[query.tensor_filter][1] != 0
        if (steps := query.steps) is not None:
            step = table["step"]
            mask &= (step >= steps.start) & (step < steps.stop) & ((step - steps.start) % steps.step == 0)
        return mask

    def name(text: str) -> bool:
        return passes(query.name, text) and not (query.exclude and query.exclude.match(text))

    by_name = query.name is not None or query.exclude is not None
    return trace._select(site, rows, name if by_name else None, lambda worker: passes(query.worker, worker))


def tensors(trace: Trace, query: Query, reverse: bool = False) -> Iterator[Tensor]:
    """The matching outputs, in order of execution."""
    test = None if query.tensor_filter is None else predicate(query.tensor_filter)
    if query.tensor_filter in NAMED and not trace._has_statistics:
        raise UsageError(
            f"mode '{trace.mode}' keeps no statistics for {query.tensor_filter} to test; record with --mode health"
        )
    order = -1 if reverse else 1
    ops = (trace.ops[index] for index in op_indices(trace, query)[::order])
    return (tensor for op in ops for tensor in op.outputs[::order] if test is None or test(tensor))
