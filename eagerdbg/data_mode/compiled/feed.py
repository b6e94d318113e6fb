"""Gives the step of a fresh run, in place of its own batch, what its pipeline makes of saved records."""

import fnmatch
import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import Tensors, calls, iterators
from eagerdbg._tf.data.codec import Codec
from eagerdbg._tf.data.streams import Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled import edited, matching, saved, sources
from eagerdbg.data_mode.compiled.passage import Passage, is_gone
from eagerdbg.data_mode.compiled.pipelines import Pipeline, registry
from eagerdbg.data_mode.compiled.saved import Remade
from eagerdbg.data_mode.compiled.sources import Unknown
from eagerdbg.data_mode.pipeline.elements import Element
from eagerdbg.data_mode.pipeline.unseen import unseen


@dataclass(frozen=True)
class StepInput:
    #: The tensors that the step was given, with those of the pipeline exchanged.
    tensors: Tensors
    #: One for each replica.
    batches: list[Remade]


def _refusal(reason: Exception) -> Unknown:
    return Unknown(f"the saved records cannot be taken through this script's pipeline: {reason}")


def _components(pipeline: Pipeline, element: Element) -> Tensors:
    return matching.components(Codec(pipeline.spec).unpack(element.tensors))


class Feed:
    def __init__(self, data: saved.Data, patches: Patches) -> None:
        """Call it before the script starts. Where the data set is gone, the script's pipeline still gives a batch."""
        self._data = data
        #: The last pipeline whose iterator was given the saved records, with its batches.
        self._fed: tuple[Pipeline, list[Element]] | None = None
        #: Why the last pipeline was left to read its own files, though they are gone.
        self.refusal: Unknown | None = None
        self._gone = sorted(name for name in saved.record_files(data) if is_gone(name))
        sources.hooks.hold(patches)
        if self._gone:
            patches.set(registry, "stand_in", self._stand_in)
            iterators.when_no_file_matches(patches, self._gone_files)

    def _gone_files(self, pattern: str) -> list[str]:
        return [name for name in self._gone if fnmatch.fnmatch(os.path.normpath(name), os.path.normpath(pattern))]

    def _passage(self, pipeline: Pipeline) -> Passage:
        if self._data["pipelines"] > 1:
            raise edited.Misfit("the saved step took batches from several datasets")
        return Passage(self._data, pipeline.plain, saved.Reading(self._data).outlines())

    def _stand_in(self, pipeline: Pipeline) -> Stream | None:
        """Not for a dataset of other parts, such as the inputs alone: a layer might adapt to the one batch."""
        specs = calls.specs_of(pipeline.plain)
        try:
            if len(specs) != self._data["parts"]:
                raise edited.Misfit("its batches have other parts than the saved one, and the data set is not here")
            if not (made := self._passage(pipeline)()):
                raise edited.Misfit("it drops them all, and the data set is not here")
        except (edited.Misfit, edited.Raised) as reason:
            self.refusal = _refusal(reason)
            return None
        self._fed = pipeline, made
        streams = [Stream.once(element.tensors) for element in made]
        return functools.reduce(lambda first, second: first.concatenate(second, specs), streams)

    def _own(self, given: Tensors) -> tuple[Pipeline, list[Tensors]]:
        """The step's pipeline, and the tensors that it has given to each replica."""
        if self._fed is not None:
            pipeline, made = self._fed
            own = [_components(pipeline, element) for element in made]
            if replicas := sorted({replica for replica, _ in matching.places(given, own).values()}):
                return pipeline, [own[replica] for replica in replicas]
        found = sources.find(given)
        if isinstance(found, Unknown):
            raise edited.Misfit(found.why)
        pipeline = found.shares[0].logged.pipeline
        if any(share.logged.pipeline is not pipeline or share.rows for share in found.shares):
            raise edited.Misfit("the step takes a part of a batch, or batches from several datasets")
        own = [matching.components(share.logged.element) for share in found.shares]
        # The order of the log would mislead where an earlier batch has the same values.
        return pipeline, sorted(own, key=lambda tensors: min(matching.places(given, [tensors])))

    def to_step(self, tensors: Iterable[TfTensor]) -> "StepFeed | Unknown":
        """`tensors` are the flat eager ones that the script's step was given."""
        given = list(tensors)
        with unseen():
            try:
                pipeline, own = self._own(given)
                passage = self._passage(pipeline)
            except edited.Misfit as reason:
                return _refusal(reason)
            passage.set_variables()
        return StepFeed(pipeline, passage, given, own)


class StepFeed:
    def __init__(self, pipeline: Pipeline, passage: Passage, given: Tensors, own: Sequence[Tensors]) -> None:
        self.pipeline = pipeline
        self.passage = passage
        self._given = given
        self._replicas = len(own)
        self._places = matching.places(given, own)

    def inputs(self) -> list[StepInput] | Unknown:
        """There are several if the script's batches are now smaller, and none if it drops all the saved records."""
        with unseen():
            try:
                made = self.passage()
            except (edited.Misfit, edited.Raised) as reason:
                return _refusal(reason)
            steps = []
            for start in range(0, len(made), self._replicas):
                batches = [made[at % len(made)] for at in range(start, start + self._replicas)]
                parts = [_components(self.pipeline, batch) for batch in batches]
                swapped = {position: parts[replica][at] for position, (replica, at) in self._places.items()}
                given = [swapped.get(at, tensor) for at, tensor in enumerate(self._given)]
                steps.append(StepInput(given, list(map(Remade, batches))))
        return steps
