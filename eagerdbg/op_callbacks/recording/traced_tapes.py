"""Notes a tape that finds no gradient at all while it is traced. An optimizer raises on that, so no op will show it."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from eagerdbg._python import frames
from eagerdbg._python.patches import Patches
from eagerdbg._tf.ops import gradients, tensors, tracing
from eagerdbg._tf.types import Operation, TfTensor
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.trace import events, lineage
from eagerdbg.trace.walk import walk

__tracebackhide__ = True

#: A tape sees calls and loops in another way. Every loss has some of these.
_ARITHMETIC = frozenset("AddV2 Conv2D Log MatMul Mean Mul Pow RealDiv Square SquaredDifference Sub Sum".split())


def _value_inputs(node: Operation) -> list[Operation]:
    return [] if node.type in lineage.VALUE_FREE else [tensor.op for tensor in node.inputs]


def _ancestors(targets: Sequence[TfTensor]) -> set[Operation]:
    ends = [target.op for target in targets if tf.is_symbolic_tensor(target)]
    return set(walk(ends, _value_inputs))


def _cuts_gradient(node: Operation) -> bool:
    return lineage.cuts_gradient(node.type, [output.dtype.name for output in node.outputs])


def _cut(targets: Sequence[TfTensor], sources: Sequence[TfTensor]) -> Operation | None:
    """The first node between the variables and the loss that has no gradient, or else that no tape has seen."""
    graph = tf.compat.v1.get_default_graph()
    wanted = set(map(id, sources))
    reached = {inner.op for outer, inner in graph.captures if id(outer) in wanted}
    on_the_way = _ancestors(targets)
    taped = {node for _, node in (tracing.seen(graph) or tracing.Tracing()).taped.values()}
    untaped = []
    for node in graph.get_operations():
        if node.type in lineage.VALUE_FREE or not any(tensor.op in reached for tensor in node.inputs):
            continue
        if node.type == "AssignVariableOp":
            if node.inputs[0].op in on_the_way and node.inputs[0].op not in reached:
                return node
        elif not _cuts_gradient(node):
            reached.add(node)
            if node in on_the_way and node not in taped and node.type in _ARITHMETIC:
                untaped.append(node)
        elif node in on_the_way:
            return node
    return untaped[0] if untaped and tracing.seen(graph) else None


@stream.shielded
def _note(recorder: Recorder, targets: Sequence[TfTensor], sources: Sequence[TfTensor]) -> None:
    variables = [source for source in sources if type(source) is tensors.EagerTensor and source.dtype == tf.resource]
    if not variables:
        return
    cut = _cut(targets, variables)
    place = frames.user_line()
    stack = list(cut.traceback or ())[::-1] if cut else []
    if (position := frames.pick_user(frame.filename for frame in stack)) is not None:
        place = stack[position].filename, stack[position].lineno
    op_type = cut.type if cut and _cuts_gradient(cut) else None
    recorder.on_event(events.NoGradients(len(variables), op_type, place))


def install(recorder: Recorder, patches: Patches) -> None:
    def backward_pass(
        run: Callable[[], Sequence[TfTensor]], targets: Sequence[TfTensor], sources: Sequence[TfTensor]
    ) -> Sequence[TfTensor]:
        found = run()
        if tf.inside_function() and all(each is None for each in found):
            _note(recorder, targets, sources)
        return found

    gradients.around_backward_passes(patches, backward_pass)
