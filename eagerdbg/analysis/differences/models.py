"""Finds where two models part, each of which has been recorded on the same inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from eagerdbg.analysis.differences import flow, parting
from eagerdbg.analysis.differences.flow import Node, Value
from eagerdbg.analysis.differences.judges import Gap, Judge
from eagerdbg.analysis.differences.pairing import Pairing
from eagerdbg.analysis.differences.result import Difference
from eagerdbg.trace import events, query
from eagerdbg.trace.trace import Trace


@dataclass(frozen=True)
class ModelRun:
    trace: Trace
    nodes: Sequence[Node]
    #: The ops that each give one input, and those that each take one output.
    inputs: Sequence[Node]
    outputs: Sequence[Node]
    #: By its op's index and its slot, the least and the greatest number that a quantized value can hold.
    spans: Mapping[tuple[int, int], tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def of(cls, trace: Trace, input_count: int, output_count: int) -> Self:
        """Takes a trace with all values, which begins with the ops for its inputs and ends with its outputs'."""
        nodes = flow.nodes_of(trace, range(len(trace.ops)), range(input_count))
        return cls(trace, nodes, nodes[:input_count], nodes[-output_count:])

    @property
    def results(self) -> list[Value]:
        return [node.outputs[0] for node in self.outputs]

    @property
    def unit(self) -> float:
        return max(value.unit for value in self.results)


def pair(a: ModelRun, b: ModelRun, judge: Judge) -> Pairing:
    given = zip([*a.inputs, *a.outputs], [*b.inputs, *b.outputs], strict=True)
    return Pairing(a.nodes, b.nodes, judge, given=list(given))


def _ends(pairing: Pairing, run: ModelRun, is_one_program: bool) -> list[Node]:
    """Models that are written in different ways have only their outputs in common."""
    if is_one_program:
        return [node for node in run.nodes if node.is_data and parting.differs(pairing, node)]
    ends = [node for node in run.outputs if parting.differs(pairing, node)]
    if any(not node.makers for node in ends):  # The output has come through NumPy, where no op leads to it.
        ends += [node for node in run.nodes if pairing.is_direct(node) and parting.differs(pairing, node)]
    return ends


def _node_at(run: ModelRun, serial: int | None) -> Node | None:
    index = None if serial is None else query.processes(run.trace)[0].index_of_serial(serial)
    return next((node for node in run.nodes if node.index == index), None)


def _by_compiling(pairing: Pairing, runs: Sequence[ModelRun], found: Difference) -> Difference:
    """The ops of a compiled function are seen one by one, and only its results as the compiler makes them."""
    apart = [(x, y) for x, y in zip(runs[0].results, runs[1].results, strict=True) if x in pairing.gaps]
    for side, (run, op) in enumerate(zip(runs, (found.a, found.b), strict=True)):
        for event in query.events(run.trace, events.Mismatch):
            call = _node_at(run, event.call)
            if not (apart and op and call and call.index == op.index):
                continue
            own = _node_at(run, event.op) or call
            nodes = [pairing.partners.get(own, own)] * 2
            nodes[side] = own
            gap = pairing.gaps[apart[0][0]]
            message = f"in {'AB'[side]}, {event.describe(own.op.name)}; of the outputs, {gap.message}"
            return parting.difference("value", nodes[0], nodes[1], Gap(message, gap.amount), apart[0])
    return found


def first_difference(pairing: Pairing, a: ModelRun, b: ModelRun) -> Difference | None:
    has_same_ops = all(pairing.is_direct(node) for node in (*a.nodes, *b.nodes) if node.is_data)
    is_one_program = has_same_ops and a.unit == b.unit
    found = parting.first_difference(pairing, _ends(pairing, a, is_one_program), _ends(pairing, b, is_one_program))
    return found and _by_compiling(pairing, (a, b), found)
