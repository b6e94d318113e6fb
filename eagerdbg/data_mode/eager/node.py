"""The debug twin of a dataset: the same elements as flat tensors, each followed by its tag."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import tensorflow as tf

from eagerdbg._tf.data import callbacks, streams
from eagerdbg._tf.data.streams import TEXT, Specs, Stream
from eagerdbg._tf.ops import pause
from eagerdbg.data_mode.eager import pulling, undebugged
from eagerdbg.data_mode.stages.stage import Stage, blame_of, building_line, on_behalf_of
from eagerdbg.op_callbacks import stream, thread_state
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace import tags

__tracebackhide__ = True

T = TypeVar("T")
#: Python work on one element: from its position, tag and tensors to the new tag and tensors.
Step = Callable[[int, bytes, list[Any]], tuple[bytes, list[Any]]]
_NESTED = tags.unknown("from a nested dataset")


@dataclass(frozen=True)
class Chain:
    """A tagged stream with Python steps still to be applied. Steps in a row share one py_function."""

    base: Stream
    steps: tuple[Step, ...] = ()
    #: Of the tensors after the last step, without the tag.
    specs: Specs = ()

    def then(self, step: Step, specs: Specs) -> "Chain":
        return Chain(self.base, (*self.steps, step), specs)

    def stream(self, stage: Stage, tagged: bool = True) -> Stream:
        steps = self.steps
        if not steps:
            return self.base

        def run(tensors: list[Any]) -> list[Any]:
            index, element, given = int(callbacks.scalar(tensors[0])), tensors[1:-1], tensors[-1]
            tag = first = callbacks.scalar(given)
            for step in steps:
                tag, element = step(index, tag, element)
            return [*element, given if tag is first else tf.constant(tag)] if tagged else element

        return self.base.numbered().map(pulling.python(stage, run, (*self.specs, TEXT) if tagged else self.specs))


def _report_pull(stage: Stage) -> None:
    if stream.listeners and not (stage.inner or pause.state.aside):
        stream.pulling(stage)


def _report_output(stage: Stage, index: int | None, tag: bytes, tensors: list[Any]) -> None:
    if stream.listeners:
        stream.show_element(thread_state.StageCall(tags.OUTPUT, "", stage.place, index, tag), tensors)


def _leaving(stage: Stage) -> Step:
    def leave(index: int, tag: bytes, tensors: list[Any]) -> tuple[bytes, list[Any]]:
        pull = pulling.current()
        pull.left = index, tag
        stage.delivered += 1
        if pull is pulling.COMPILED:
            _report_pull(stage)
            _report_output(stage, index, tag, tensors)
        return tag, tensors

    return leave


class Node:
    def __init__(
        self,
        stage: Stage,
        plain: Any,
        specs: Specs,
        inputs: Sequence["Node"],
        make: Callable[..., Stream | Chain],
        *,
        hand_off: bool = False,
        buffers: bool = False,
    ) -> None:
        """`make` builds this stage on a Chain for each input.

        `hand_off` says that its kernel calls Python on another thread. `buffers` says that it only holds back or
        reorders elements, so that a search for a sample element may go around it.
        """
        self.stage, self.plain, self.specs, self.inputs = stage, plain, specs, inputs
        self.hand_off: bool = hand_off or any(node.hand_off for node in inputs)
        self.stages: frozenset[Stage] = frozenset({stage}).union(*(node.stages for node in inputs))
        #: The position, tag and tensors of one element, if one is at hand.
        self.sample: tuple[int, bytes, list[Any]] | None = None
        self._make, self._buffers = make, buffers
        self._chain: Chain | None = None
        self._runnable: Any = None

    def _made(self, chains: Sequence[Chain]) -> Chain:
        with pause.paused(), streams.beside(self.plain):
            made = self._make(*chains)
        return made if isinstance(made, Chain) else Chain(made, specs=made.specs[:-1])

    @property
    def chain(self) -> Chain:
        if self._chain is None:
            self._chain = self._made([node.chain for node in self.inputs])
        return self._chain

    def build(self) -> None:
        """Build the twin now, in the graph that the dataset is being built in."""
        self._chain = self.chain

    def observe(self, step: Step) -> None:
        """Add a step that sees each element. Only stages built after this are affected."""
        self._chain = self.chain.then(step, self.chain.specs)

    def sampling_chain(self) -> Chain:
        """A copy of the pipeline that can be pulled from without advancing a shuffle or half filling a cache."""
        chains = [node.sampling_chain() for node in self.inputs]
        return chains[0] if self._buffers else self._made(chains)

    def walk(self) -> Iterator["Node"]:
        """This node and all upstream of it, each once, sources first."""
        seen: set[Node] = set()
        pending = [(self, False)]
        while pending:
            node, expanded = pending.pop()
            if expanded:
                yield node
            elif node not in seen:
                seen.add(node)
                pending += [(node, True), *((each, False) for each in reversed(node.inputs))]

    def runnable(self) -> Any:
        if self._runnable is None:
            with pause.paused(), streams.beside(self.plain):
                leaving = self.chain.then(_leaving(self.stage), self.specs)
                self._runnable = leaving.stream(self.stage, tagged=False).sequential().variant
        return self._runnable

    def opened(self, dataset: Any) -> None:
        undebugged.warn_of_earlier_functions(dataset)
        _report_pull(self.stage)

    def next(self, pull: Callable[[], list[Any]]) -> list[Any]:
        call = pulling.Pull(self.stages)
        _report_pull(self.stage)
        paused, pause.state.paused = pause.state.paused, True
        try:
            with pulling.keep_hooks() or contextlib.nullcontext():
                tensors = call.run(pull, self.hand_off)
        except tf.errors.OpError as error:
            if not isinstance(error, tf.errors.OutOfRangeError) and blame_of(error) is None:
                self.stage.blame_upstream(error)
            raise
        finally:
            pause.state.paused = paused
        if not paused:
            this_thread.delivered = index, tag = call.left or (None, _NESTED)
            _report_output(self.stage, index, tag, tensors)
        return tensors

    def consume(self, action: Callable[[], T]) -> T:
        if not tf.executing_eagerly():
            return action()
        _report_pull(self.stage)
        with pulling.keep_hooks() or contextlib.nullcontext():
            return pulling.Pull(self.stages).run(on_behalf_of(building_line())(action), hand_off=True)
