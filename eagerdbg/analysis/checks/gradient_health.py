"""Notes on gradients that are finite and still wrong."""

import collections
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from eagerdbg.analysis import layers, values
from eagerdbg.analysis.checks.step_graph import cuts_gradient
from eagerdbg.analysis.profile import layer_of
from eagerdbg.trace import layout, lineage, query
from eagerdbg.trace.backward import BackwardPass, Gradients
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.sites import Site
from eagerdbg.trace.trace import Trace

#: Bounds on the largest absolute value in a layer's gradients.
VANISHING, EXPLODING = 1e-7, 1e4
#: Attention starts out even, and then its queries and keys have next to no gradient.
ATTENTION = re.compile(r"/(query|key)(#\d+)?$")
#: The kinds of these notes. Where `diagnose` has found a problem, that says more than they do.
SYMPTOM_NOTES = frozenset({"vanishing", "exploding", "dead_relu", "no_gradient"})
_PASSES_READ = 5
_DEAD_SHARE = 0.98
_MAX_OPS_FOLLOWED = 5000


@dataclass(frozen=True)
class Note:
    #: "vanishing", "exploding", "dead_relu" or "no_gradient".
    kind: str
    #: A layer or a variable.
    subject: str
    message: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return self.message if self.file is None else f"{self.message} ({self.file}:{self.line})"


def _is_scaled_by_hand(trace: Trace, backward: BackwardPass, gradient: Tensor) -> bool:
    """Loss scaling makes gradients large on purpose, and tests them before use. That of Keras has been undone."""
    if Gradients(trace.ops, backward).scale != 1:
        return False
    users = trace.consumers(gradient) if gradient.producer else []
    return any(op.type == "IsFinite" for user in users for op in (user, *trace.consumers(user)))


def _sizes(trace: Trace, passes: list[BackwardPass]) -> Iterator[Note]:
    found = collections.defaultdict(list)
    for backward in passes:
        for layer, gradient in layers.largest_gradients(trace, backward).items():
            found[layer].append(gradient)
    for layer, gradients in found.items():
        largest = max(map(values.magnitude, gradients))
        op = gradients[-1].op
        if largest < VANISHING and not ATTENTION.search(layer):
            yield Note("vanishing", layer, f"gradients of {layer} vanish: at most {largest:.2g}", op.file, op.line)
        elif largest > EXPLODING and not _is_scaled_by_hand(trace, passes[-1], gradients[-1]):
            yield Note("exploding", layer, f"gradients of {layer} explode: up to {largest:.2g}", op.file, op.line)


def _dead_relus(trace: Trace, first_step: int) -> Iterator[Note]:
    relus = query.select(trace, lambda site: site.type in ("Relu", "Relu6") and site.phase == "forward")
    steps, elements = query.column(trace, "step")[relus], query.column(trace, "element")[relus]
    recent = relus[(steps >= first_step) & (elements == layout.ABSENT)]
    shares: dict[tuple[str, str | None, int | None], list[float]] = collections.defaultdict(list)
    for op in map(trace.ops.__getitem__, recent[-1000:]):
        health = op.outputs[0].health if op.outputs else None
        if health and health.size > 1 and health.zero_count is not None:
            subject = layer_of(query.site_of(trace, op.index)) if "/" in op.name else op.name
            shares[subject, op.file, op.line].append(health.zero_count / health.size)
    for (subject, file, line), seen in shares.items():
        if min(seen) >= _DEAD_SHARE:
            message = f"the ReLU of {subject} is dead: {math.floor(min(seen) * 100)}% of its outputs are zero"
            yield Note("dead_relu", subject, message, file, line)


def _onward(trace: Trace, each: BackwardPass, variable: str) -> list[Op]:
    """The ops before a backward pass that the variable's values went through, from those that read it."""

    def reads_it(site: Site) -> bool:
        return site.phase == "forward" and any(kind.variable == variable for kind in site.inputs)

    uses = query.select(trace, reads_it, steps=each.step)
    end = each.last_op if each.last_op is not None else -1
    pending = [op for index in uses[uses <= end] if (op := trace.ops[index]).outputs and not op.outputs[0].variable]
    seen, direct = {op.index for op in pending}, len(pending)
    for op in pending:
        new = [c for c in trace.consumers(op) if c.index <= end and c.index not in seen and c.phase == "forward"]
        seen.update(consumer.index for consumer in new)
        pending += [consumer for consumer in new if consumer.type not in lineage.VALUE_FREE]
        del pending[max(_MAX_OPS_FOLLOWED, direct) :]
    return pending


def path_end(trace: Trace, each: BackwardPass, variable: str) -> Op | None:
    return max(_onward(trace, each, variable), key=lambda op: op.index, default=None)


def _missing(trace: Trace, each: BackwardPass, variable: str) -> Note:
    pending, start = _onward(trace, each, variable), f"{variable} got no gradient"
    if not pending:
        return Note("no_gradient", variable, f"{start}: nothing read it in step {each.step}")
    feeding = {index for index, _ in each.targets}
    feeding = feeding.union(*(lineage.ancestors(trace.ops, index, pending[0].index) for index in feeding))
    on_the_way = sorted((op for op in pending if op.index in feeding), key=lambda op: op.index)
    if cut := next(filter(cuts_gradient, on_the_way), None):
        return Note("no_gradient", variable, f"{start}: {cut.name} has none, and cuts the path", cut.file, cut.line)
    op = on_the_way[0] if on_the_way else max(pending, key=lambda op: op.index)
    if on_the_way:
        why = f"{op.name} leads to the loss but ran outside the tape, or the tape does not watch the variable"
    else:
        why = f"the path ends at {op.name}, whose result no op takes to the loss (.numpy() cuts it, for one)"
    return Note("no_gradient", variable, f"{start}: {why}", op.file, op.line)


def notes(trace: Trace) -> tuple[Note, ...]:
    """Judged by the last few backward passes."""
    passes = query.backward_passes(trace, last=_PASSES_READ)
    if not passes:
        return ()
    connected = {source.variable for each in passes for source in each.sources if source.connected}
    missing = {s.variable: each for each in passes for s in each.sources if s.variable and s.variable not in connected}
    found = [_missing(trace, each, variable) for variable, each in list(missing.items())[:20]]
    return (*found, *_dead_relus(trace, passes[0].step), *_sizes(trace, passes))
