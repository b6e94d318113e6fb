"""Runs the collective ops of a strategy's replicas, each of which waits for the others."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from eagerdbg._tf.ops import kernels
from eagerdbg._tf.ops.function_defs import Node
from eagerdbg._tf.types import TfTensor


def run_together(nodes: Sequence[Node], values: Sequence[TfTensor]) -> dict[Node, Future[list[TfTensor]]]:
    """`values` has the tensor in each slot. Gives each node's outputs, or its error."""

    def run(node: Node) -> list[TfTensor]:
        return kernels.run(node.type, [values[slot] for slot in node.inputs], node.attrs, 1, node.device)

    with ThreadPoolExecutor(len(nodes)) as threads:
        return {node: threads.submit(run, node) for node in nodes}
