"""What debug mode runs in place of a dataset: the same elements as flat tensors, each followed by its tag."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import tensorflow as tf

from eagerdbg._tf.data import Dataset, Spec, Tensors, Variant, callbacks, options, streams
from eagerdbg._tf.data.rewrites import DEFAULT, Rewrites
from eagerdbg._tf.data.streams import TEXT, Specs, Stream
from eagerdbg._tf.ops import pause
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.eager import dispatch, examination
from eagerdbg.data_mode.eager.findings import findings
from eagerdbg.data_mode.eager.mode import mode
from eagerdbg.data_mode.pipeline.label import StageLabel, blame_of, building_line, on_behalf_of
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.op_callbacks import stream, thread_state
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace import tags
from eagerdbg.trace.check_report import Fault

if TYPE_CHECKING:
    from eagerdbg.data_mode.eager.function import PythonFunction

__tracebackhide__ = True

T = TypeVar("T")
#: Python work on one element: from its position, tag and tensors to the new tag and tensors.
Step = Callable[[int, bytes, Tensors], tuple[bytes, Tensors]]
_NESTED = tags.unknown("from a nested dataset")
_CHECKPOINTED = "its iterator has to keep the state that TensorFlow's own pipeline has in a checkpoint"
_ENDS_EARLY = (
    "with debug mode off it ends early, in silence, if an element fails while a shuffle before it fills its buffer "
    "for a later pass or a second input, or in the last of some windows. Put ignore_errors before that stage."
)
_NO_FUSION = Rewrites(shuffle_and_repeat_fusion=False, map_and_batch_fusion=False)


def untag(tensors: Tensors, count: int) -> tuple[int, bytes, Tensors]:
    """Takes the position and the tag from around the `count` tensors of an element. Captured ones follow the tag."""
    position, *rest = tensors
    tag = rest.pop(count)
    return int(callbacks.scalar(position)), callbacks.scalar(tag), rest


@dataclass(frozen=True)
class Chain:
    """A tagged stream with Python steps still to be applied. Steps in a row share one py_function."""

    base: Stream
    steps: tuple[Step, ...] = ()
    #: Of the tensors after the last step, without the tag.
    specs: Specs = ()
    #: If the base ends in a shuffle, this gives it fused with a repeat of that many passes.
    repeated: Callable[[TfTensor], Stream] | None = None
    #: Whether a step has seeded random ops.
    seeded: bool = False

    def then(self, step: Step, specs: Specs, seeded: bool = False) -> "Chain":
        return Chain(self.base, (*self.steps, step), specs, self.repeated, self.seeded or seeded)

    def stream(self, label: StageLabel, tagged: bool = True, captured: Sequence[TfTensor] = ()) -> Stream:
        """The first step gets the `captured` tensors after the element's."""
        steps = self.steps
        count = len(self.base.specs) - 1
        if not steps:
            return self.base

        def run(tensors: Tensors) -> Tensors:
            index, first, element = untag(tensors, count)
            tag = first
            for step in steps:
                tag, element = step(index, tag, element)
            return [*element, tensors[count + 1] if tag is first else tf.constant(tag)] if tagged else element

        specs = (*self.specs, TEXT) if tagged else self.specs
        return self.base.numbered().map(dispatch.python(label, run, specs, captured, seeded=self.seeded))


@dataclass(frozen=True)
class Caveat:
    """Why a stage may give other elements than with the mode off, `after` a failure in one of some stages."""

    label: StageLabel
    after: frozenset[StageLabel]
    cause: str


def _report_pull(label: StageLabel) -> None:
    if stream.listeners and not (label.inner or pause.state.aside):
        stream.pulling(label)


def _report_output(label: StageLabel, index: int | None, tag: bytes, tensors: Tensors) -> None:
    if stream.listeners:
        leaving = thread_state.StageCall(tags.OUTPUT, "", label.place, index, tag, pipeline=label.id)
        stream.show_element(leaving, tensors)


def _leaving(last: "DebugDataset") -> Step:
    label = last.label
    # A callback that held a dataset would keep it from ever being freed.
    reference = weakref.ref(last)

    def leave(index: int, tag: bytes, tensors: Tensors) -> tuple[bytes, Tensors]:
        pull = dispatch.current()
        pull.left, pull.left_from = (index, tag), label
        label.delivered += 1
        if index == 0 and stream.listeners and (debug := reference()) is not None:
            examination.first_element(debug, tensors)
        if pull is dispatch.COMPILED:
            _report_pull(label)
            _report_output(label, index, tag, tensors)
        return tag, tensors

    return leave


class DebugDataset:
    def __init__(
        self,
        label: StageLabel,
        plain: Stream,
        inputs: Sequence["DebugDataset"],
        make: Callable[..., Stream | Chain],
        *,
        hand_off: bool = False,
        buffers: bool = False,
        rewritten: bool = False,
        restarts: bool = False,
    ) -> None:
        """`make` builds this stage on a Chain for each input.

        `hand_off` says that its kernel calls Python on another thread. `buffers` says that it only holds back or
        reorders elements, so that a search for a sample element may go around it. `rewritten` says that `make` first
        takes the Rewrites that are on. `restarts` says that its kernel's state is lost when the optimizer copies it,
        so that each dataset that is iterated has its own.
        """
        self.label = label
        self.plain = plain.variant
        self.specs = plain.specs
        self.inputs = inputs
        #: The stage that it runs, with its functions and its spec. Not for a dataset of a class that we do not know.
        self.stage: Stage | None = None
        self.functions: list[PythonFunction] = []
        self.element_spec: Spec = None
        self.hand_off: bool = hand_off or any(debug.hand_off for debug in inputs)
        self.labels: frozenset[StageLabel] = frozenset({label}).union(*(debug.labels for debug in inputs))
        #: Those whose failures come out of this dataset.
        self.failing_stages: frozenset[StageLabel] = frozenset({label}).union(
            *(debug.failing_stages for debug in inputs)
        )
        #: The position, tag and tensors of one element, if one is at hand.
        self.sample: tuple[int, bytes, Tensors] | None = None
        #: The user's, for when it is this dataset that is iterated.
        self.options = options.UNSET
        self.rewrites = DEFAULT
        #: The stages here and upstream that act otherwise than with the mode off once a stage before them has failed.
        self.caveats: frozenset[Caveat] = frozenset().union(*(debug.caveats for debug in inputs))
        self._make = make
        self._buffers = buffers
        self._rewritten = rewritten
        self._has_rewritten: bool = rewritten or any(debug._has_rewritten for debug in inputs)
        self._restarts: bool = restarts or any(debug._restarts for debug in inputs)
        self._chains: dict[Rewrites, Chain] = {}
        self._observers: list[Step] = []
        self._failing: set[StageLabel] = set()

    def _made(self, chains: Sequence[Chain], rewrites: Rewrites) -> Chain:
        with pause.paused(), streams.beside(self.plain):
            made = self._make(rewrites, *chains) if self._rewritten else self._make(*chains)
        return made if isinstance(made, Chain) else Chain(made, specs=made.specs[:-1])

    def chain_under(self, rewrites: Rewrites, anew: bool = False) -> Chain:
        """`anew` builds the stages that restart again, with all that follow them."""
        rewrites = rewrites if self._has_rewritten else DEFAULT
        anew = anew and self._restarts
        chain = self._chains.get(rewrites)
        if chain is None or anew:
            chain = self._made([debug.chain_under(rewrites, anew) for debug in self.inputs], rewrites)
            self._chains.setdefault(rewrites, chain)
        for step in self._observers:
            chain = chain.then(step, chain.specs)
        return chain

    @property
    def chain(self) -> Chain:
        return self.chain_under(DEFAULT)

    def observe(self, step: Step) -> None:
        """Add a step that sees each element. Only stages built after this are affected."""
        self._observers.append(step)

    def errors_that_end_a_zip(self, after_an_end: bool) -> list["DebugDataset"]:
        """See `Stage.errors_that_end_a_zip`."""
        return [] if self.stage is None else self.stage.errors_that_end_a_zip(self, after_an_end)

    def with_early_end_caveat(self) -> "DebugDataset":
        """For a stage whose kernel takes an error that comes with the end-of-sequence flag for the end."""
        for source in self.inputs:
            for debug in source.errors_that_end_a_zip(after_an_end=False):
                self.caveats |= {Caveat(self.label, debug.failing_stages, _ENDS_EARLY)}
        return self

    def sampling_chain(self) -> Chain:
        """A copy of the pipeline that can be pulled from without advancing a shuffle or half filling a cache."""
        chains = [debug.sampling_chain() for debug in self.inputs]
        return chains[0] if self._buffers else self._made(chains, _NO_FUSION)

    def walk(self) -> Iterator["DebugDataset"]:
        """This dataset and all upstream of it, each once, sources first."""
        seen: set[DebugDataset] = set()
        pending = [(self, False)]
        while pending:
            debug, expanded = pending.pop()
            if expanded:
                yield debug
            elif debug not in seen:
                seen.add(debug)
                pending += [(debug, True), *((source, False) for source in reversed(debug.inputs))]

    @functools.cached_property
    def runnable(self) -> Variant:
        with pause.paused(), streams.beside(self.plain):
            leaving = self.chain_under(self.rewrites, anew=True).then(_leaving(self), self.specs)
            elements = leaving.stream(self.label, tagged=False)
            if tf.is_symbolic_tensor(self.plain):
                # Only the plain pipeline shows which variables the functions use.
                elements = elements.ordered_like(self.plain)
            return elements.sequential(self.options).variant

    @property
    def has_been_opened(self) -> bool:
        return "runnable" in vars(self)

    def take_options(self, users: tf.data.Options) -> None:
        self.options = options.serialized(users)
        self.rewrites = Rewrites.asked_by(users)

    @property
    def needs_debug_mode(self) -> bool:
        return any(label.needs_debug_mode for label in self.labels)

    def went_plain(self) -> None:
        findings.not_debugged(self.label, None, _CHECKPOINTED)

    def checkpointed(self) -> None:
        findings.checkpointed(self.label)

    def serialized(self) -> None:
        if any(label.function for label in self.labels):
            findings.serialized(self.label)

    def _after(self, call: dispatch.Pull) -> None:
        self._failing |= call.failing
        if findings.collector is not None and call.hidden:
            for error in filter(None, [call.raised, *call.hidden]):
                findings.collector.failed(Fault.ERROR, error, self.label)

    def _warn_of_caveats(self) -> None:
        for caveat in self.caveats:
            if not self._failing.isdisjoint(caveat.after):
                findings.differs_after_error(caveat.label, caveat.cause)
        self._failing.clear()

    def opened(self, dataset: Dataset) -> None:
        findings.built_earlier(dataset, in_part=True)
        _report_pull(self.label)

    def next(self, pull: Callable[[], Tensors], is_plain: bool = False) -> Tensors:
        call = dispatch.Pull(self.labels, self.rewrites)
        _report_pull(self.label)
        paused, pause.state.paused = pause.state.paused, True
        try:
            with mode.missing_hooks() or contextlib.nullcontext():
                tensors = call.run(pull, self.hand_off)
        except tf.errors.OpError as error:
            if not isinstance(error, tf.errors.OutOfRangeError) and blame_of(error) is None:
                self.label.blame_upstream(error)
            raise
        finally:
            pause.state.paused = paused
            if call.failing:
                self._after(call)
        if self._failing:
            self._warn_of_caveats()
        if not paused:
            this_thread.delivered = index, tag = call.left or (
                None,
                tags.unknown(_CHECKPOINTED) if is_plain else _NESTED,
            )
            _report_output(self.label, index, tag, tensors)
        return tensors

    def consume(self, action: Callable[[], T]) -> T:
        if not tf.executing_eagerly():
            return action()
        _report_pull(self.label)
        with mode.missing_hooks() or contextlib.nullcontext():
            return dispatch.Pull(self.labels, self.rewrites).run(on_behalf_of(building_line())(action), hand_off=True)
