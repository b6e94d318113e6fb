"""Notes, while TensorFlow traces a function, what its nodes would have been as eager ops."""

import contextlib
import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import execute
from tensorflow.python.framework import func_graph, ops
from tensorflow.python.ops import gradients_util

from eagerdbg._python import frames
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf import requirements
from eagerdbg._tf.ops import gradients
from eagerdbg._tf.types import Attrs, Graph, Handle, Operation, TfTensor

__tracebackhide__ = True

#: Starts a scope that does not lie inside the caller's.
ABSOLUTE = "/"
#: The function whose frame parts the stack inside a traced function from that of its caller.
TRACER = "func_graph_from_py_func"
_AUTOGRAPHS_NAMES = re.compile(
    r"ag__|[fl]scope(_\d+)?|do_return(_\d+)?|retval_(\d+)?|(get|set)_state(_\d+)?|(if|else|loop)_(body|test)(_\d+)?"
)


#: The globals and the local variables of a frame.
Names = tuple[dict[str, Any], dict[str, Any]]


@dataclass(frozen=True)
class TracedPass:
    """One `tape.gradient` in a graph. Its tensors are given by name, and a captured variable by its handle."""

    targets: Sequence[str | None]
    sources: Sequence[str | Handle | None]
    gradients: Sequence[str | None]
    #: For each forward node, the gradients of its outputs.
    of_outputs: dict[str, list[str | None]]
    #: By its position, the indices of each sparse gradient. `gradients` has its rows.
    indices: dict[int, str | None] = field(default_factory=dict)


@dataclass
class Tracing:
    """What was seen of the tracing of one graph."""

    #: For each node, the name scope that eager execution would have had. A graph makes its own scopes unique.
    scopes: dict[str, str] = field(default_factory=dict)
    #: For each node of a gradient function, the node that it differentiates, which may be of another graph.
    forward: dict[str, Operation] = field(default_factory=dict)
    differentiated: set[str] = field(default_factory=set)
    passes: list[TracedPass] = field(default_factory=list)
    #: For each node, the names of the user's code that made it. Only if `keep_names` was on.
    names: dict[str, Names] = field(default_factory=dict)
    #: The nodes that a tape has seen, by the address of the attrs that it hands to their gradient functions.
    taped: dict[int, tuple[Attrs, Operation]] = field(default_factory=dict)


def seen(graph: Graph) -> Tracing | None:
    return getattr(graph, "_eagerdbg_tracing", None)


def _tracing(graph: Graph) -> Tracing:
    if seen(graph) is None:
        graph._eagerdbg_tracing = Tracing()
    return graph._eagerdbg_tracing


class _Thread(threading.local):
    differentiating: Operation | None = None
    of_outputs: dict[str, list[str | None]] | None = None

    def __init__(self) -> None:
        self.scopes: weakref.WeakKeyDictionary[Graph, list[str]] = weakref.WeakKeyDictionary()


_thread = _Thread()


def _open_scope(name: str | None, outer: str) -> list[str]:
    """`outer` is the graph's own scope around the new one."""
    stack = _thread.scopes.setdefault(ops.get_default_graph(), [""])
    # tf_keras spells out a layer's whole scope, with such parts as "while/" that only the graph has.
    if name and outer and name.startswith(f"{outer}/") and name.endswith("/"):
        stack.append(stack[-1] + name.removeprefix(f"{outer}/"))
    elif not name or name.endswith("/"):
        stack.append(ABSOLUTE + (name or ""))
    else:
        stack.append(f"{stack[-1]}{name}/")
    return stack


def _enter_scope(original: Callable[..., str], scope: Any) -> str:
    if tf.executing_eagerly():
        return original(scope)
    outer = tf.get_current_name_scope()
    entered = original(scope)
    stack = _open_scope(scope.name, outer)
    leave = scope._exit_fns.pop()
    scope._exit_fns.append(lambda *error: (stack.pop(), leave(*error)))
    return entered


@contextlib.contextmanager
def _also_eagerly(scope: Any, name: str | None) -> Iterator[str]:
    outer = tf.get_current_name_scope()
    with scope as entered:
        stack = _open_scope(name, outer)
        try:
            yield entered
        finally:
            stack.pop()


def _internal_scope(
    original: Callable[..., Any], name: Any, default_name: Any = None, values: Any = None, skip_on_eager: bool = True
) -> Any:
    scope = original(name, default_name, values, skip_on_eager)
    if skip_on_eager or tf.executing_eagerly():
        return scope
    return _also_eagerly(scope, default_name if name is None else name)


def _create_node(original: Callable[..., Operation], graph: Graph, *args: Any, **kwargs: Any) -> Operation:
    node = original(graph, *args, **kwargs)
    tracing = _tracing(graph)
    tracing.scopes[node.name] = _thread.scopes.get(graph, [""])[-1]
    if (forward := _thread.differentiating) is not None:
        tracing.forward[node.name] = forward
        _tracing(forward.graph).differentiated.add(forward.name)
    return node


def _differentiate(node: Operation | None, run: Callable[..., Any], *args: Any) -> Any:
    outer, _thread.differentiating = _thread.differentiating, node
    try:
        return run(*args)
    finally:
        _thread.differentiating = outer


def _name(tensor: Any) -> str | None:
    """None for anything that is not of the graph being traced."""
    tensor = getattr(tensor, "values", tensor)
    return tensor.name if tf.is_symbolic_tensor(tensor) and tensor.graph is ops.get_default_graph() else None


def _tape_node(original: Callable[..., None], op_type: str, inputs: Any, attrs: Attrs, outputs: Any) -> None:
    if attrs and outputs and tf.is_symbolic_tensor(first := outputs[0]):
        _tracing(first.graph).taped[id(attrs)] = attrs, first.op
    original(op_type, inputs, attrs, outputs)


def _tape_gradient(run: Callable[[], Any], attrs: Attrs, output_gradients: Sequence[TfTensor]) -> Any:
    if tf.executing_eagerly():
        return run()
    _, node = _tracing(ops.get_default_graph()).taped.get(id(attrs), (None, None))
    if node is not None and _thread.of_outputs is not None:
        _thread.of_outputs[node.name] = list(map(_name, output_gradients))
    return _differentiate(node, run)


def _graph_gradient(original: Callable[..., Any], scope: str, node: Operation, *rest: Any) -> Any:
    """As `tf.gradients` makes them, and so those of the body of a function, a `cond` or a loop."""
    return _differentiate(node, original, scope, node, *rest)


def _call_gradient(outputs: Any, backward_function: Callable[..., Any]) -> Callable[..., Any]:
    first: TfTensor = next(iter(tf.nest.flatten(outputs)), None)
    if not tf.is_symbolic_tensor(first):
        return backward_function
    return lambda *gradients: _differentiate(first.op, backward_function, *gradients)


def _tape_pass(run: Callable[[], Any], targets: Sequence[TfTensor], sources: Sequence[TfTensor]) -> Any:
    if tf.executing_eagerly():
        return run()
    outer = _thread.of_outputs
    of_outputs = _thread.of_outputs = {}
    try:
        found = run()
    finally:
        _thread.of_outputs = outer
    given = [source if isinstance(source, ops.EagerTensor) else _name(source) for source in sources]
    traced = TracedPass(list(map(_name, targets)), given, list(map(_name, found)), of_outputs)
    for position, gradient in enumerate(found):
        if isinstance(gradient, tf.IndexedSlices):
            traced.indices[position] = _name(gradient.indices)
    _tracing(ops.get_default_graph()).passes.append(traced)
    return found


def _install(patches: Patches) -> None:
    requirements.check(requirements.OP_STREAM)
    requirements.check(requirements.TRACED_FUNCTIONS)
    patches.wrap(ops.name_scope_v2, "__enter__", _enter_scope)
    patches.wrap(ops, "name_scope", _internal_scope)
    patches.wrap(func_graph.FuncGraph, "_create_op_internal", _create_node)
    patches.wrap(execute, "record_gradient", _tape_node)
    patches.wrap(gradients_util, "_MaybeCompile", _graph_gradient)
    gradients.around_gradient_functions(patches, _tape_gradient)
    gradients.around_backward_passes(patches, _tape_pass)
    gradients.wrap_backward_functions(patches, _call_gradient)


hooks = SharedPatches(_install)


def _create_node_with_names(original: Callable[..., Operation], graph: Graph, *args: Any, **kwargs: Any) -> Operation:
    node = original(graph, *args, **kwargs)
    for frame in frames.stack_from(sys._getframe()):
        if frame.f_code.co_name == TRACER:
            break
        if frames.is_users_code(frame.f_code.co_filename):
            own = {name: value for name, value in frame.f_locals.items() if not _AUTOGRAPHS_NAMES.fullmatch(name)}
            _tracing(graph).names[node.name] = frame.f_globals, own
            break
    return node


#: Lets a stop at a node show the variables around its line. That keeps them alive, so it is for debugging only.
keep_names = SharedPatches(
    lambda patches: patches.wrap(func_graph.FuncGraph, "_create_op_internal", _create_node_with_names)
)


def around_tracing(patches: Patches, around: Callable[[Callable[[], Graph]], Graph]) -> None:
    """Call `around(trace)` for each graph that is made from a Python function."""

    def trace(original: Callable[..., Graph], *args: Any, **kwargs: Any) -> Graph:
        return around(lambda: original(*args, **kwargs))

    patches.wrap(func_graph, "func_graph_from_py_func", trace)
