"""Calls the function of one stage on real elements."""

import contextlib
import functools
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from time import perf_counter
from typing import Any, TypeVar

import tensorflow as tf

from eagerdbg._python import muting
from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, callbacks, graphs
from eagerdbg._tf.data.codec import Codec
from eagerdbg._tf.data.function_requests import Traced
from eagerdbg._tf.data.streams import GraphFunction, Specs
from eagerdbg._tf.ops import function_defs, functions, pause
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.eager import dispatch, divergence, seeded_draws
from eagerdbg.data_mode.eager.findings import findings
from eagerdbg.data_mode.eager.frozen_names import Frozen
from eagerdbg.data_mode.pipeline import culprits, rows
from eagerdbg.data_mode.pipeline.elements import Element
from eagerdbg.data_mode.pipeline.label import StageLabel, running
from eagerdbg.data_mode.pipeline.unseen import unseen
from eagerdbg.errors import OutputSpecError
from eagerdbg.experiment import trial
from eagerdbg.graphs import contents
from eagerdbg.graphs.schedule import Schedule
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.functions import planned_draws
from eagerdbg.op_callbacks.thread_state import StageCall, this_thread
from eagerdbg.trace import tags
from eagerdbg.trace.events import Proof

__tracebackhide__ = True

T = TypeVar("T")


def next_op_seed() -> int | None:
    """Inside a stage's function, number random ops as a trace does.

    Eager ops would draw on the program's own sequence of seeds, and cache a new kernel for each element.
    """
    if this_thread.stage_call is None:
        return None
    running.unseeded_ops += 1
    return running.unseeded_ops - 1


def outer_tag() -> bytes | None:
    """While a stage's function builds a dataset, the tag of the element that it builds it for."""
    stage_call = this_thread.stage_call
    return None if stage_call is None else stage_call.tag


def run_for(label: StageLabel, stage_call: StageCall, users: bool, action: Callable[..., T], *arguments: Any) -> T:
    """Run code on behalf of one element. Only the user's code has its ops recorded."""
    _eagerdbg_stage_root = True  # The frames above this one say nothing of where an op was written.
    outer = this_thread.stage_call, pause.state.paused, running.unseeded_ops, running.call
    running.call = label, sys._getframe()
    running.unseeded_ops = 0
    this_thread.stage_call = stage_call
    pause.state.paused = not users or pause.state.aside or muting.is_muted()
    started = perf_counter()
    try:
        return action(*arguments)
    finally:
        this_thread.stage_call, pause.state.paused, running.unseeded_ops, running.call = outer
        label.spent(perf_counter() - started)


def after_call(stage_call: StageCall, tag: bytes, inputs: Sequence[TfTensor], outputs: Sequence[TfTensor]) -> bytes:
    """The tag of a call's result, which leads to the call if a recording has it."""
    if stream.listeners and not (muting.is_muted() or pause.state.aside):
        stream.stage_returned(stage_call, inputs, outputs)
    return tags.through_call(tag, stage_call.id) if stage_call.written else tag


def _needs_graph(error: Exception) -> bool:
    """Whether code that TensorFlow has traced fails only because it runs eagerly."""
    # `len(x)`, and a constant from a branch of `if` or `tf.cond`, are tensors in a trace and plain numbers here.
    if isinstance(error, AttributeError) and type(error.obj) in (bool, int, float):
        return hasattr(tf.Tensor, error.name or "")
    return functions.is_graph_only_error(error) or messages.is_about_set_shape(error)


class PythonFunction:
    def __init__(self, label: StageLabel, users: Any, frozen: Frozen, traced: Traced) -> None:
        """`users` is the user's own callable inside the stage's function, or None. `traced` may lack its graph."""
        self.label = label
        self.users = users
        self.inputs = Codec(traced.input_spec)
        self.outputs = Codec(traced.output_spec)
        self.graph_function = traced.graph_function
        #: The tensors of an enclosing tf.function that follow the element in each call.
        self.captured = [] if tf.executing_eagerly() else frozen.captured()
        #: The module whose random numbers tracing has frozen.
        self.frozen_randomness: str | None = None
        #: Where the spec came from, if not from a trace.
        self.spec_origin: str | None = None
        #: If the spec came from a sample element: that element's position and tag, and what the function gave.
        self.sample: tuple[int, bytes, Tensors] | None = None
        #: Whether to call the traced graph, because the Python code cannot run eagerly.
        self.compiled = False
        self._frozen = frozen
        self._calls = 0
        #: The tag and the tensors of the last element that has gone well.
        self._last_good: tuple[bytes, Tensors] | None = None
        self._comparing = not label.inner and users is not None
        self._draws: Schedule | None = None
        self._inner_name: Hashable | None = None

    @property
    def seeded(self) -> bool:
        """Whether its random ops are given the draws of its graph."""
        return self._draws is not None

    @property
    def last_input(self) -> Tensors | None:
        return None if self._last_good is None else self._last_good[1]

    def draw_as_traced(self) -> None:
        """For a function with seeded random ops. Warns if their draws cannot be worked out."""
        atomic = functions.atomic_of(self.graph_function)
        self._draws = planned_draws.schedule_of_draws(function_defs.Library(atomic)[function_defs.name_of(atomic)])
        self._inner_name = seeded_draws.inner_name(self.label.place)
        if self._draws is None:
            findings.seeded(self.label, self.users)

    def in_graph(self, body: callbacks.Callback, outputs: Specs) -> GraphFunction:
        """What a dataset op is given to run `body`, which calls this function."""
        if self.seeded:
            body = seeded_draws.at_new_place(body)
        return dispatch.python(self.label, body, outputs, self.captured, seeded=self.seeded)

    @functools.cached_property
    def facts(self) -> contents.Facts | None:
        return None if self.graph_function is None else contents.Facts(self.graph_function)

    @functools.cached_property
    def keeps_rows(self) -> bool:
        return self.graph_function is not None and rows.keeps_rows(self.graph_function, len(self.inputs.flat_specs))

    @functools.cached_property
    def comparable(self) -> bool:
        nested = any(isinstance(leaf, tf.data.DatasetSpec) for leaf in tf.nest.flatten(self.outputs.spec))
        return self._comparing and not nested and not self.captured and bool(self.facts and self.facts.repeatable)

    def _captured_by_graph(self, real: dict[int, Any]) -> Tensors:
        return [real.get(id(tensor), tensor) for tensor in self.graph_function.captured_inputs]

    def _run_graph(self, tensors: Tensors, real: dict[int, Any]) -> Any:
        return self.outputs.unpack(graphs.call(self.graph_function, tensors, self._captured_by_graph(real)))

    @contextlib.contextmanager
    def _drawing(self, tensors: Tensors, real: dict[int, Any]) -> Iterator[None]:
        if self._draws is None:
            yield
            return
        inputs = [*tensors, *self._captured_by_graph(real)]
        with seeded_draws.planned(self._draws, inputs, self.label.id, self._inner_name) as call:
            yield
        if call.pending or not call.follows_graph:
            findings.seeded(self.label, self.users)

    def result(self, stage_call: StageCall, tensors: Tensors, arguments: tuple[Any, ...] | None = None) -> Any:
        """What the function returns for an element's flat tensors, which are followed by the captured ones."""
        count = len(self.inputs.flat_specs)
        real = dict(zip(map(id, self.captured), tensors[count:], strict=True)) if self.captured else {}
        users = self.users is not None
        self.label.calls += 1
        try:
            if not self.compiled:
                try:
                    arguments = arguments or self.inputs.arguments(tensors[:count])
                    with self._drawing(tensors[:count], real):
                        return run_for(self.label, stage_call, users, self._frozen.call, arguments, real)
                except Exception as error:
                    if self.graph_function is None or not _needs_graph(error):
                        raise
                    self.compiled = True
                    findings.not_debugged(self.label, self.users, f"it needs a graph ({error})")
            if self.seeded:
                findings.seeded(self.label, self.users)
            return run_for(self.label, stage_call, users, self._run_graph, tensors[:count], real)
        except Exception as error:
            if not dispatch.is_fatal(error):
                proof = self._narrowed(Element(stage_call.tag, tensors[:count]), real)
                self.label.blame(error, stage_call.index, stage_call.tag, proof=proof)
            raise

    def _narrowed(self, given: Element, real: dict[int, Any]) -> Proof | None:
        """Which rows or files of an element that has failed are to blame. The trials run the graph, and not Python."""
        if self.facts is None or not self.facts.repeatable or len(set(tags.sources(given.tag))) < 2:
            return None

        def run(tensors: Tensors) -> None:
            graphs.call(self.graph_function, tensors, self._captured_by_graph(real))

        healthy = [Element(self._last_good[0], self._last_good[1][: len(given.tensors)])] if self._last_good else []
        with unseen():
            error = trial.error_of(run, given.tensors)
            return None if error is None else culprits.of_error(run, error, [(given, healthy)])

    def misfit(self, error: OutputSpecError, stage_call: StageCall) -> OutputSpecError:
        hint = [f"the spec was {self.spec_origin}; @eagerdbg.output_spec(...) states it"] if self.spec_origin else []
        self.label.blame(error, stage_call.index, stage_call.tag, *hint)
        return error

    def __call__(self, index: int | None, tag: bytes, tensors: Tensors) -> tuple[bytes, Tensors]:
        stage_call = self.label.stage_call(index, tag)
        result = self.result(stage_call, tensors)
        try:
            outputs = self.outputs.pack(result)
        except OutputSpecError as error:
            raise self.misfit(error, stage_call) from None
        self._calls += 1
        self._last_good = tag, tensors
        # Calls 1, 2, 4, 8... catch a function that diverges at all, at no cost to speak of.
        due = not self._calls & (self._calls - 1) or self.frozen_randomness or findings.collector is not None
        if due and self._comparing and self.comparable and not muting.is_muted():
            self._compare(tensors, outputs)
        if tags.has_rows(tag) and not self.keeps_rows:
            tag = tags.mixed(tag)
        return after_call(stage_call, tag, tensors, outputs), outputs

    def _compare(self, tensors: Tensors, outputs: Tensors) -> None:
        try:
            same = divergence.same_values(self.outputs.unpack(outputs), self._run_graph(tensors, {}))
        except tf.errors.OpError:
            same = False
        if not same:
            self._comparing = False
            findings.diverges(self.label, self.users, self.frozen_randomness)
