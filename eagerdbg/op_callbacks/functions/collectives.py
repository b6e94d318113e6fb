"""Runs the collective ops of a strategy's replicas, each of which waits for the others."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from eagerdbg._tf.ops import kernels
from eagerdbg._tf.ops.function_defs import Node
from eagerdbg._tf.types import TfTensor

_NCCL_REDUCTIONS = {b"sum": "AddV2", b"prod": "Mul", b"min": "Minimum", b"max": "Maximum"}


def _reduced(node: Node, shares: Sequence[TfTensor]) -> list[TfTensor]:
    """NCCL's kernels work only in a graph, so plain ops do their arithmetic on the node's device."""
    attrs = node.named_attrs
    total = shares[0]
    for share in shares[1:]:
        (total,) = kernels.run(_NCCL_REDUCTIONS[attrs["reduction"]], [total, share], ("T", attrs["T"]), 1, node.device)
    return [kernels.new_object(total)]


def run_together(nodes: Sequence[Node], values: Sequence[TfTensor]) -> dict[Node, Future[list[TfTensor]]]:
    """`values` has the tensor in each slot. Gives each node's outputs, or its error."""

    def run(node: Node) -> list[TfTensor]:
        if node.type == "NcclAllReduce":
            return _reduced(node, [values[peer.inputs[0]] for peer in nodes])
        return kernels.run(node.type, [values[slot] for slot in node.inputs], node.attrs, 1, node.device)

    with ThreadPoolExecutor(len(nodes)) as threads:
        return {node: threads.submit(run, node) for node in nodes}
