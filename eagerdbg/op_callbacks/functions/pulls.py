"""Takes an element from an iterator, for a node of a traced function."""

from collections.abc import Callable
from time import perf_counter

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.ops import kernels
from eagerdbg._tf.ops.function_defs import TracedFunction
from eagerdbg._tf.types import Attrs, Handle, TfTensor
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.op_callbacks.locations import Location

__tracebackhide__ = True

Pull = Callable[[], list[TfTensor]]


class _Pipelines:
    @staticmethod
    def pull(pull: Pull) -> tuple[list[TfTensor], bool]:
        """Debug mode takes this over. Gives the element, and whether the stream has been shown it."""
        return pull(), False


pipelines = _Pipelines()


def next_element(iterator: Handle, spec: Attrs, location: Location, observed: bool) -> list[TfTensor]:
    """Raises OutOfRangeError at the end, and the pipeline's error where an element fails."""
    count = len(spec[spec.index("output_types") + 1])
    started = perf_counter()

    def show(outputs: list[TfTensor], error: Exception | None) -> None:
        if observed:
            took = perf_counter() - started
            stream.publish(
                ExecutedOp("IteratorGetNext", [iterator], spec, outputs, (), error, took, location, None, None, {})
            )

    try:
        element, shown = pipelines.pull(
            lambda: kernels.run("IteratorGetNext", [iterator], spec, count, iterator.device)
        )
    except messages.OP_ERRORS as error:
        # An exception from a debugged stage has been laid to its element already, in a note.
        if not isinstance(error, tf.errors.OutOfRangeError) and not hasattr(error, "__notes__"):
            show([], error)
        raise
    if not shown:
        show(element, None)
    return element


def spec_of_arguments(function: TracedFunction, before: int, after: int) -> Attrs:
    """The attrs of an iterator over a function's arguments, but for the first and the last ones."""
    arguments = function.definition.signature.input_arg
    dtypes = [argument.type for argument in arguments[before : len(arguments) - after]]
    return "output_types", dtypes, "output_shapes", [None] * len(dtypes)
