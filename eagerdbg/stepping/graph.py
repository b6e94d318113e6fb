"""Steps through the nodes of a v1 graph, feeding each the values of those before it."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python import notices
from eagerdbg._tf.ops import graph_units
from eagerdbg._tf.types import Graph, Operation, Session, TfTensor
from eagerdbg.errors import UnknownNameError, UsageError
from eagerdbg.stepping import python_ops
from eagerdbg.stepping.outcomes import FINISHED, PAUSED, Name, Outcome, one_value

__tracebackhide__ = True


def _flat(value: Any) -> list[Any]:
    """A variable is a composite whose part is its handle, but as a fetch it stands for its value."""
    leaves = tf.nest.flatten(value)
    return [p for leaf in leaves for p in tf.nest.flatten(leaf, expand_composites=not isinstance(leaf, tf.Variable))]


def _graph_of(evals: Sequence[Any], session: Session) -> Graph:
    if session is not None:
        return session.graph
    return next((each.graph for each in _flat(evals) if hasattr(each, "graph")), tf.compat.v1.get_default_graph())


class GraphSession:
    #: Once it cannot go on, the reason.
    ended: str | None = None

    def __init__(
        self, evals: Sequence[Any], feed_dict: Mapping[Any, Any], breakpoints: Any, session: Session, paused: bool
    ) -> None:
        session = session or tf.compat.v1.get_default_session()
        self._graph = _graph_of(evals, session)
        self._evals = evals
        self._known: dict[str, Any] = {}
        for key, value in feed_dict.items():
            sparse = isinstance(key, tf.SparseTensor)
            for part, given in zip(_flat(key), value if sparse else [value], strict=True):
                self._feed(self._element(part), given)
        wanted = [self._element(each) for each in _flat(evals)]
        ops = [getattr(each, "op", each) for each in wanted if each.name not in self._known]
        self._units = collections.deque(graph_units.units(ops, self._known, python_ops.resolve))
        marked = [self._element(each) for each in _flat([] if breakpoints is None else breakpoints)]
        self._breakpoints = {getattr(each, "op", each) for each in marked}
        for op in self._breakpoints.difference(*self._units):
            notices.notice(f"the breakpoint on {op.name} will not be hit, as nothing asked for has to run that node")
        #: Whether the session has paused before the next unit, so that a breakpoint on it has had its turn.
        self._paused = paused
        self._own = session is None
        self._session = session or tf.compat.v1.Session(graph=self._graph)

    def _element(self, given: Any) -> TfTensor | Operation:
        try:
            element = self._graph.as_graph_element(given)
        except KeyError:
            raise UnknownNameError(f"the graph has no node or tensor named {given}") from None
        except (TypeError, ValueError, AttributeError) as error:
            raise UsageError(f"{given!r} is not a node, a tensor or a name of the graph being run: {error}") from None
        if isinstance(element, tf.Tensor) and element.name not in self._known:
            return python_ops.resolve(element)
        return element

    def _feed(self, tensor: TfTensor, given: Any) -> None:
        if not isinstance(tensor, tf.Tensor):
            raise UsageError(f"feed_dict takes tensors, and {tensor.name} is a node; its output is {tensor.name}:0")
        value = np.asarray(given, tensor.dtype.as_numpy_dtype)
        if not tensor.shape.is_compatible_with(value.shape):
            raise UsageError(f"{tensor.name} has shape {tensor.shape}, and cannot be fed a value of {value.shape}")
        self._known[tensor.name] = value[()]

    def advance(self, one_op: bool) -> Outcome:
        try:
            while self._units:
                if not (one_op or self._paused) and self._breakpoints.intersection(self._units[0]):
                    self._paused = True
                    return PAUSED, None
                unit = self._units.popleft()
                self._paused = one_op
                self._known |= graph_units.run(self._session, unit, self._known, python_ops.resolve)
                if one_op and self._units:
                    return PAUSED, one_value([self._known.get(tensor.name) for tensor in unit[-1].outputs])
            results = tf.nest.map_structure(self._result, list(self._evals))
        except BaseException as error:
            self._finish(f"it raised {type(error).__name__}")
            raise
        self._finish("it is done")
        return FINISHED, results

    def _finish(self, why: str) -> None:
        self.ended = why
        self._units.clear()
        self.close()

    def _result(self, fetch: Any) -> Any:
        if isinstance(fetch, tf.SparseTensor):
            return tf.compat.v1.SparseTensorValue(*map(self._result, _flat(fetch)))
        if len(parts := _flat(fetch)) > 1:
            feeds = {part: self._result(part) for part in parts}
            return self._session.run(fetch, feeds)
        element = self._element(fetch)
        if not isinstance(element, tf.Tensor):
            return None
        # What has no value by now is a variable of the old kind, which is read without running anything else.
        return self._known[element.name] if element.name in self._known else self._session.run(element)

    def value(self, of: Any) -> Any:
        if isinstance(of, str):
            variables = self._graph.get_collection(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES)
            of = next((variable for variable in variables if variable.name in (of, f"{of}:0")), of)
        if isinstance(of, tf.Variable) and not (self._own and self.ended):
            return self._session.run(of)
        element = self._element(of)
        outputs = [element] if isinstance(element, tf.Tensor) else map(python_ops.resolve, element.outputs)
        return one_value([self._known.get(tensor.name) for tensor in outputs])

    def queue(self) -> list[Name]:
        return [Name(op.name) for unit in self._units for op in unit]

    def close(self) -> None:
        if self._own:
            self._session.close()
