"""What a rule gets to build the debug dataset of one kind of stage."""

from collections.abc import Callable
from dataclasses import dataclass

from eagerdbg._tf.data import Dataset, Spec, datasets
from eagerdbg._tf.data.recipes import Built
from eagerdbg._tf.data.streams import TEXT, GraphFunction, Specs, Stream, picked
from eagerdbg.data_mode.eager.debug_dataset import Chain, DebugDataset
from eagerdbg.data_mode.eager.function import StageFunction
from eagerdbg.data_mode.stages.stage import Stage
from eagerdbg.trace import tags


@dataclass(frozen=True)
class Context:
    built: Built
    stage: Stage
    inputs: list[DebugDataset]
    #: In the order in which TensorFlow traced them.
    functions: list[StageFunction]
    plain: Stream

    @property
    def tagged_specs(self) -> Specs:
        return (*self.plain.specs, TEXT)

    def from_chains(self, make: Callable[..., Stream | Chain], **traits: bool) -> DebugDataset:
        """A debug dataset that `make` builds from a Chain for each input."""
        if any(function.seeded for function in self.functions):
            traits["restarts"] = True
        return DebugDataset(self.stage, self.plain, self.inputs, make, **traits)

    def from_streams(self, make: Callable[..., Stream | Chain], **traits: bool) -> DebugDataset:
        """A debug dataset that `make` builds from a tagged Stream for each input."""
        stages = [debug.stage for debug in self.inputs]
        return self.from_chains(lambda *chains: make(*map(Chain.stream, chains, stages)), **traits)


#: Gives None to leave a stage as TensorFlow built it.
Rule = Callable[[Context], DebugDataset | None]


def with_tag(stream: Stream, tag: bytes) -> Stream:
    specs = (*stream.specs, TEXT)
    return stream.with_clean_errors().map(GraphFunction(picked, specs, (tuple(range(len(specs))),), extras=(tag,)))


def debug_dataset_of(dataset: Dataset) -> DebugDataset:
    """For a dataset that has none, one whose sources are unknown."""
    if (debug := datasets.debug_side(dataset)) is not None:
        return debug
    plain = datasets.stream_of(dataset)
    unknown = tags.unknown("from a dataset built outside debug mode")
    return DebugDataset(Stage("dataset"), plain, [], lambda: with_tag(plain, unknown))


def dataset_from(stage: Stage, tagged: Stream, spec: Spec) -> Dataset:
    """A debugged dataset with the elements and the tags of a stream."""
    plain = tagged.pick(slice(-1))
    debug = DebugDataset(stage, plain, [], lambda: tagged)
    return datasets.adopt(datasets.from_variant(plain.variant, spec), debug)
