"""Runs the graph of each tf.function op by op, where a listener wants to see the program as TensorFlow traced it."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from eagerdbg._python import notices, signals
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf.ops import executors, functions, gradients, kernels, tracing
from eagerdbg._tf.ops.function_defs import AtomicFunction, Library, name_of
from eagerdbg._tf.types import ConcreteFunction, Graph, TfTensor
from eagerdbg.graphs import copies
from eagerdbg.graphs.effects import Effect
from eagerdbg.graphs.schedule import Schedule
from eagerdbg.op_callbacks import origins, stream
from eagerdbg.op_callbacks.functions import checked_call, python_body, python_stops
from eagerdbg.op_callbacks.functions.checked_call import CheckedCall
from eagerdbg.op_callbacks.functions.invocation import Invocation
from eagerdbg.op_callbacks.functions.random_ops import RandomStreams
from eagerdbg.op_callbacks.functions.rehearsal import Variables
from eagerdbg.op_callbacks.functions.runner import OpFailed, Runner, Tensors
from eagerdbg.trace.settings import Functions

__tracebackhide__ = True

#: TensorFlow's own way to run a function on flat tensors.
Original = Callable[..., Tensors | None]


class _Thread(threading.local):
    #: The function that this thread ran last, until a tape has taken note of that run.
    last_call: Invocation | None = None
    #: The run whose gradient a tape is asking for.
    differentiating: Invocation | None = None


class _Watch:
    """The time since our hooks went in, in which each call of a function has passed them."""

    def __init__(self) -> None:
        self._seeding: object = None
        self._graphs: weakref.WeakSet[Graph] = weakref.WeakSet()

    def begin(self, patches: Patches) -> None:
        self._seeding = kernels.seeding()
        self._graphs.clear()
        tracing.around_tracing(patches, self._trace)

    def _trace(self, trace: Callable[[], Graph]) -> Graph:
        graph = trace()
        self._graphs.add(graph)
        return graph

    def has_counted_all_calls(self, function: AtomicFunction) -> bool:
        """Whether its random kernels were made in that time: by its tracing, or by `tf.random.set_seed`."""
        return function.graph in self._graphs or kernels.seeding() is not self._seeding


_thread = _Thread()
_watch = _Watch()


class FunctionState:
    """What we keep with one of the runtime's functions."""

    def __init__(self) -> None:
        self._schedule: Schedule | None = None
        self._random = RandomStreams()
        self._copy: tuple[copies.SeededCopy, Schedule, RandomStreams] | None = None
        #: Whether its seeded ops have drawn without their kernels in the compiled function.
        self.has_own_draws = False
        self.diverted = False
        self.said_to_stay_compiled = False

    @staticmethod
    def of(function: AtomicFunction) -> "FunctionState":
        kept = functions.notes_kept_with(function)
        state: FunctionState = kept.get("traced") or kept.setdefault("traced", FunctionState())
        if state._random.seeding is not kernels.seeding():
            state._random, state._copy, state.has_own_draws = RandomStreams(), None, False
        return state

    @property
    def random(self) -> RandomStreams:
        return self._random

    def schedule(self, function: AtomicFunction) -> Schedule:
        self._schedule = self._schedule or Schedule(Library(function)[name_of(function)])
        return self._schedule

    def seeded_copy(self, schedule: Schedule) -> tuple[Schedule, RandomStreams]:
        if self._copy is None:
            copy = copies.SeededCopy(schedule.function, schedule.random_ops)
            self._copy = copy, Schedule(copy.function), RandomStreams()
            self._copy[1].name = schedule.name
        return self._copy[1:]


def _why_not(schedule: Schedule, inputs: Tensors) -> str | None:
    """Why its nodes cannot be run one by one."""
    if functions.has_special_inputs(inputs):
        return "its tensors are spread over several devices"
    if Effect.GRAPH_ONLY in schedule.effects:
        return f"its {next(schedule.all_nodes(Effect.GRAPH_ONLY)).node.type} op works only inside a graph"
    if len({node.device for node in schedule.lone_collectives}) > 1:
        return f"its {schedule.lone_collectives[0].type} ops have to run at the same time"
    if any(called.function.xla and not called.can_be_rehearsed for called in schedule.all_called):
        return "XLA compiles ops of it that have effects"
    return None


def _for_real(runner: Runner, call: Invocation, inputs: Tensors) -> Tensors:
    """For a function that has effects which cannot be held back, its ops are the program's own."""
    try:
        results = runner.run(call, inputs)
    except OpFailed as failure:
        op = failure.op
        error = failure.error
    else:
        outputs = list(map(kernels.new_object, results))
        for result, output in zip(results, outputs, strict=True):
            origins.carry_over(result, output)
        return outputs
    if runner.observed:
        checked_call.show_failure(op)
    raise error


def _has_lasting_seeds(schedule: Schedule) -> bool:
    return any(node.is_seeded for node in schedule.lasting_random_ops)


def _can_run_twice(schedule: Schedule, inputs: Tensors) -> bool:
    """Whether a call can be rehearsed op by op, and then be run compiled on the same data and draws."""
    seeded = {node.is_seeded for node in schedule.lasting_random_ops}
    on_host = all("CPU" in handle.device for handle in filter(kernels.is_handle, inputs))
    return schedule.can_be_rehearsed and len(seeded) < 2 and (on_host or Effect.PULLS not in schedule.effects)


def _would_draw_otherwise(function: AtomicFunction, state: FunctionState, inputs: Tensors) -> bool:
    """Whether its ops alone would give the program its draws, with no way to know where the generators stand."""
    schedule = state.schedule(function)
    if state.has_own_draws or not _has_lasting_seeds(schedule) or _can_run_twice(schedule, inputs):
        return False
    if not _watch.has_counted_all_calls(function):
        return True
    return state.random.unseen_calls > 0 and not schedule.draws_alike_in_each_call


def _say_that_it_stays_compiled(schedule: Schedule, state: FunctionState, obstacle: str) -> None:
    text = f"{schedule.name} stays compiled, and its ops are not seen, as {obstacle}"
    stream.notice_once(text)
    if not state.said_to_stay_compiled:
        state.said_to_stay_compiled = True
        notices.notice(text)


def _not_compiled(schedule: Schedule) -> str:
    effect = next(schedule.all_nodes(Effect.OTHER), None)
    cause = f"its {effect.node.type} op" if effect else "what it takes or draws"
    return (
        f"{schedule.name} ran op by op and not compiled, as {cause} cannot be repeated. "
        "Its rounding can differ, and a NaN that only compiling makes would not show."
    )


def _op_by_op(original: Original, function: AtomicFunction, inputs: Tensors, observed: bool) -> Tensors | None:
    # No signal handler runs in the middle of a compiled function. A debugger that stops there needs its own, though.
    may_stop = any(listener.stops for listener in stream.listeners)
    run = _run_nodes if may_stop else _run_nodes_undisturbed
    with executors.synchronous():
        return run(original, function, inputs, observed)


def _run_nodes(original: Original, function: AtomicFunction, inputs: Tensors, observed: bool) -> Tensors | None:
    state = FunctionState.of(function)
    schedule = state.schedule(function)
    seeded = _has_lasting_seeds(schedule)
    checked = observed and not state.has_own_draws and _can_run_twice(schedule, inputs)
    if seeded and not _watch.has_counted_all_calls(function):
        state.random.guessed = True

    def compiled(given: Tensors) -> Tensors:
        if schedule.function.name == name_of(function):
            return original(function, *given) or []
        with functions.decorating_errors(function):
            return kernels.call_function(schedule.function.name, given, len(schedule.body.results))

    random = state.random
    if checked and schedule.lasting_random_ops and not seeded:
        schedule, random = state.seeded_copy(schedule)
    runner = Runner(Variables(), random, checked_call.call_nested, observed=observed)
    forward, _thread.differentiating = _thread.differentiating, None
    call = Invocation(schedule, stream.locator.here(), forward=forward, xla=schedule.function.xla)
    if checked:
        outputs = CheckedCall(runner, call, inputs, compiled).run()
    else:
        if seeded:
            _keep_own_draws(function, state)
        if observed and schedule.has_unchecked_floats:
            stream.notice_once(_not_compiled(schedule))
        outputs = _for_real(runner, call, inputs)
    _thread.last_call = None if gradients.no_tape_is_recording() else call
    return functions.as_outputs_of(function, outputs)


_run_nodes_undisturbed = signals.undisturbed(_run_nodes)


def _keep_own_draws(function: AtomicFunction, state: FunctionState) -> None:
    """The compiled kernels have fallen behind, and would draw the same numbers over again."""
    state.has_own_draws = True
    if not state.diverted:
        state.diverted = True
        functions.divert_for_good(function, _while_diverted)


def _while_diverted(run: Original, function: AtomicFunction, *inputs: TfTensor) -> Tensors | None:
    if not tf.executing_eagerly() or not FunctionState.of(function).has_own_draws or _is_wanted():
        return run(*inputs)
    return _op_by_op(functions.call_atomic, function, list(inputs), observed=False)


def _is_wanted() -> bool:
    return python_body.wanted_functions() is Functions.TRACED


@stream.shielded
def _examined(function: AtomicFunction, state: FunctionState, inputs: Tensors) -> tuple[Schedule, str | None]:
    schedule = state.schedule(function)
    if _would_draw_otherwise(function, state, inputs):
        return schedule, "it cannot be run twice, and may have drawn seeded random numbers while it was not watched"
    return schedule, _why_not(schedule, inputs)


def _can_run_op_by_op(function: AtomicFunction, state: FunctionState, inputs: Tensors) -> bool:
    """A graph that we fail to read stays compiled."""
    examined = _examined(function, state, inputs)
    if examined is None:
        return False
    schedule, obstacle = examined
    python_stops.leave_for_python_body(function, schedule)
    if obstacle is not None:
        _say_that_it_stays_compiled(schedule, state, obstacle)
    return obstacle is None


def _execute(original: Original, function: AtomicFunction, *given: TfTensor) -> Tensors | None:
    if not tf.executing_eagerly():
        return original(function, *given)
    _thread.last_call = None
    state = FunctionState.of(function)
    inputs = list(given)
    expected = len(function.cached_definition.signature.input_arg)
    is_plain = len(inputs) == expected and not any(map(tf.is_symbolic_tensor, inputs))
    if is_plain and _is_wanted() and _can_run_op_by_op(function, state, inputs):
        return _op_by_op(original, function, inputs, observed=True)
    state.random.unseen_calls += 1
    return original(function, *given)


def run_observed(function: ConcreteFunction, inputs: Tensors) -> Tensors:
    """Run a traced function on flat tensors op by op, whatever the listeners would want done with one."""
    atomic = functions.atomic_of(function)
    given = [*inputs, *function.captured_inputs]
    schedule = FunctionState.of(atomic).schedule(atomic)
    if not _has_lasting_seeds(schedule):
        return _op_by_op(functions.call_atomic, atomic, given, observed=True) or []
    # Where its kernels stand is not known, so a compiled call would draw other numbers, and be no check.
    runner = Runner(Variables(), RandomStreams(), checked_call.call_nested)
    with executors.synchronous():
        return _for_real(runner, Invocation(schedule, stream.locator.here()), given)


def _linked(outputs: Any, backward_function: Callable[..., Any]) -> Callable[..., Any]:
    """The backward function of a call that a tape has just seen."""
    call, _thread.last_call = _thread.last_call, None
    if call is None or not tf.executing_eagerly():
        return backward_function

    def backward(*gradients: TfTensor) -> Any:
        _thread.differentiating = call
        try:
            return backward_function(*gradients)
        finally:
            _thread.differentiating = None

    return backward


def _install(patches: Patches) -> None:
    tracing.hooks.hold(patches)
    _watch.begin(patches)
    python_stops.install(patches)
    functions.around_executions(patches, _execute)
    gradients.wrap_backward_functions(patches, _linked)


hooks = SharedPatches(_install)
