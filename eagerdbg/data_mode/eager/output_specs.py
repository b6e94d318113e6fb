"""Gets a stage's function ready: by a silent trace if it allows one, else by a silent call on a real element."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import tensorflow as tf

from eagerdbg._python import muting
from eagerdbg._tf.data import Spec, Tensors, callbacks, callers, codec, seeds
from eagerdbg._tf.data.codec import Codec
from eagerdbg._tf.data.function_requests import FunctionRequest, Traced
from eagerdbg._tf.ops import pause
from eagerdbg.data_mode.eager import dispatch, divergence
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.findings import findings
from eagerdbg.data_mode.eager.frozen_names import Frozen
from eagerdbg.data_mode.eager.function import PythonFunction, run_for
from eagerdbg.data_mode.eager.mode import mode
from eagerdbg.data_mode.pipeline.label import StageLabel, add_note, name_of
from eagerdbg.data_mode.pipeline.stage import Stage, class_of
from eagerdbg.errors import UsageError
from eagerdbg.trace import tags

_STATED_SPEC = "_eagerdbg_output_spec"
_MAX_SAMPLES = 32

#: Turns an element into the arguments of a function.
Arguments = Callable[[Any], Any]
#: A stage's input, its element spec, and the way from an element to arguments.
SampleSource = tuple[DebugDataset, Spec, Arguments]


def spec_decorator(spec: Spec) -> Callable[[Any], Any]:
    spec = tuple(spec) if isinstance(spec, list) else spec
    if not all(isinstance(leaf, tf.TypeSpec) for leaf in codec.flatten(spec)):
        raise UsageError(f"output_spec takes a tf.TypeSpec, or a tuple or dict of them, not {spec!r}")

    def decorate(function: Any) -> Any:
        if not isinstance(function, FunctionType):  # A bound method takes no attributes.
            function = functools.partial(function)
        setattr(function, _STATED_SPEC, spec)
        return function

    return decorate


@contextlib.contextmanager
def _silently() -> Iterator[None]:
    # A warning that was merely muted would count as shown, and stay away from the real call.
    with muting.muted(), warnings.catch_warnings(action="ignore"):
        yield


def _is_failure(error: BaseException) -> bool:
    """Whether to carry on after this. `sys.exit` is left to the real call, where its reason gets printed."""
    return isinstance(error, SystemExit) or not dispatch.is_fatal(error)


def _samples(debug: DebugDataset) -> Iterator[tuple[int, bytes, Tensors]]:
    """The first elements of a pipeline, stepping over those that fail."""
    if debug.sample is not None:
        yield debug.sample
    pull = debug.sampling_chain().stream(debug.label).open()
    for index in range(_MAX_SAMPLES):
        try:
            *tensors, tag = dispatch.Pull(debug.labels).run(pull, hand_off=True)
        except tf.errors.OutOfRangeError:
            return
        except BaseException as error:
            if not _is_failure(error):
                raise
        else:
            yield index, callbacks.scalar(tag), tensors


class Preparation:
    """The answer to one request for a function."""

    def __init__(self, request: FunctionRequest, method: str | None, source: SampleSource | None) -> None:
        """There is no `method` for a function that belongs to no stage that we know."""
        self._request = request
        self._source = source
        self._stage_class = Stage if method is None else class_of(method)
        self._users = callers.users_function(request.function)
        self._label = StageLabel(method or request.method, None if self._users is None else name_of(self._users))
        self._frozen = Frozen(request.function)
        self.function = self._prepare()

    def _prepare(self) -> PythonFunction:
        request = self._request
        if self._users is None:
            return PythonFunction(self._label, self._users, self._frozen, request.trace(request.function))
        stated = getattr(request.function, _STATED_SPEC, None)
        randomness = divergence.PythonRandomness(request.function)
        try:
            with _silently(), self._frozen.without_symbolic_leftovers():
                traced = request.trace(request.function)
        except (Exception, SystemExit) as error:
            if mode.strict:
                raise
            failure = error
        else:
            return self._checked(PythonFunction(self._label, self._users, self._frozen, traced), randomness.drawn())
        function = self._untraced(stated, failure)
        self.answer_through_python(function)
        findings.untraceable(self._label, self._users, failure)
        return function

    def _checked(self, function: PythonFunction, random_module: str | None) -> PythonFunction:
        # A trace can set names that the function then reads, as when a helper makes its table on first use.
        self._frozen.take_values()
        function.frozen_randomness = random_module
        graph = function.graph_function
        hidden = [t for t in graph.captured_inputs if tf.is_symbolic_tensor(t)] if graph else []
        if any(all(tensor is not known for known in function.captured) for tensor in hidden):
            function.captured, function.compiled = hidden, True
            why = "it reaches a tensor of the enclosing tf.function through an object rather than by name"
            findings.not_debugged(self._label, self._users, why)
        if random_module and not function.comparable:
            findings.diverges(self._label, self._users, random_module)
        seeded = function.facts and function.facts.seeded_op
        if seeded and (mode.own_seed is None or seeded[1] != seeds.as_op_seed(mode.own_seed)):
            function.draw_as_traced()
        return function

    def _known_spec(self) -> Spec:
        request = self._request
        if self._stage_class.result_spec is not None:
            return self._stage_class.result_spec
        if request.gives_int64:
            return tf.TensorSpec([], tf.int64)
        return codec.without_sizes(request.input_spec[0]) if request.is_for_reduce else None

    def _untraced(self, stated: Any, failure: BaseException) -> PythonFunction:
        request = self._request
        spec = stated if stated is not None else self._known_spec()
        origin = None
        result = None
        key = getattr(self._users, "__code__", None), repr(request.input_spec)
        if spec is None and self._label.inner and key[0] is not None:
            spec = mode.inner_specs.get(key)
        if spec is None:
            if self._source is None or not tf.executing_eagerly():
                add_note(failure, "eagerdbg: to debug this function as it is, state its @eagerdbg.output_spec(...)")
                raise failure
            with _silently(), pause.paused():
                result = self._first_result(*self._source)
            if result is None:
                spec = self._guess()
                origin = "a guess, as the function gave no result for the first elements"
            else:
                spec = codec.without_sizes(codec.spec_of(result[2]))
                origin = "taken from the first element"
                spec = self._stage_class.spec_from_sample(request.input_spec, spec)
                if self._label.inner:
                    mode.inner_specs[key] = spec
        function = PythonFunction(self._label, self._users, self._frozen, Traced(request.input_spec, spec, None))
        function.spec_origin = origin
        if result is not None:
            function.sample = result[0], result[1], function.outputs.pack(result[2])
        return function

    def _first_result(self, debug: DebugDataset, spec: Spec, arguments_for: Arguments) -> tuple[int, bytes, Any] | None:
        found = None
        for index, tag, tensors in itertools.islice(_samples(debug), _MAX_SAMPLES):
            guesses = mode.guessed_specs
            arguments = arguments_for(Codec(spec).unpack(tensors))
            arguments = arguments if type(arguments) is tuple else (arguments,)
            try:
                result = run_for(
                    self._label, self._label.stage_call(index, tag), True, self._frozen.call, arguments, {}
                )
            except BaseException as error:
                # It will be raised in earnest, breakpoints and all, when the pipeline gets to this element.
                if not _is_failure(error):
                    raise
            else:
                found = index, tag, codec.as_returned(result)
                # An inner dataset that is empty for this element has only a guess for a spec.
                if guesses == mode.guessed_specs:
                    break
        return found

    def _guess(self) -> Spec:
        mode.guessed_specs += 1
        return self._stage_class.guessed_spec(self._request.input_spec)

    def answer_through_python(self, function: PythonFunction) -> None:
        """Answer the request with a graph that calls the function through py_function."""
        function.label.needs_debug_mode = True
        positions = itertools.count()
        follows_input = self._request.is_for_reduce

        def call(tensors: Tensors) -> Tensors:
            left = dispatch.current().left if follows_input else None
            index, tag = left or (next(positions), tags.unknown(f"{function.label.method} does not pass sources on"))
            return function(index, tag, tensors)[1]

        def graph(*arguments: Any) -> Any:
            element = arguments if type(function.inputs.spec) is tuple else arguments[0]
            tensors = [*function.inputs.pack_symbolic(element), *function.captured]
            body: callbacks.Callback = call
            if function.seeded:
                tensors.insert(0, callbacks.iterator_number())
                body = dispatch.after_iterator_number(body)
            body = dispatch.callback(function.label, body)
            return function.outputs.unpack(callbacks.call_in_graph(body, function.outputs.flat_specs, tensors))

        self._request.trace(tf.autograph.experimental.do_not_convert(graph))
