"""What a stage gets in order to build its debug dataset."""

from collections.abc import Callable
from dataclasses import dataclass

from eagerdbg._tf.data import Dataset, Spec, datasets, rewrites
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.codec import stream_of
from eagerdbg._tf.data.streams import TEXT, GraphFunction, Specs, Stream, picked
from eagerdbg.data_mode.eager.debug_dataset import Chain, DebugDataset
from eagerdbg.data_mode.eager.function import PythonFunction
from eagerdbg.data_mode.pipeline.label import UNSEEN, StageLabel
from eagerdbg.trace import tags


@dataclass(frozen=True)
class DebugContext:
    call: Call
    label: StageLabel
    #: What TensorFlow has built, and the datasets that it has built that on.
    dataset: Dataset
    input_datasets: list[Dataset]
    inputs: list[DebugDataset]
    #: In the order in which TensorFlow traced them.
    functions: list[PythonFunction]
    plain: Stream

    @property
    def tagged_specs(self) -> Specs:
        return (*self.plain.specs, TEXT)

    def from_chains(self, make: Callable[..., Stream | Chain], **traits: bool) -> DebugDataset:
        """A debug dataset that `make` builds from a Chain for each input."""
        if any(function.seeded for function in self.functions):
            traits["restarts"] = True
        return DebugDataset(self.label, self.plain, self.inputs, make, **traits)

    def from_streams(self, make: Callable[..., Stream | Chain], **traits: bool) -> DebugDataset:
        """A debug dataset that `make` builds from a tagged Stream for each input."""
        labels = [debug.label for debug in self.inputs]
        return self.from_chains(lambda *chains: make(*map(Chain.stream, chains, labels)), **traits)

    def left_out(self) -> DebugDataset:
        """The input itself."""
        return self.from_chains(lambda chain: chain)

    def run_kernel(self, *inputs: Stream) -> Stream:
        """TensorFlow's own kernel, which takes the tag for one more part of the element."""
        return self.call.over(inputs, self.tagged_specs)

    def same_kernel(self) -> DebugDataset:
        """A debug dataset that runs TensorFlow's own kernel, unless the optimizer would remove that."""
        if rewrites.does_nothing(self.dataset):
            return self.left_out()
        return self.from_streams(self.run_kernel)


def with_tag(stream: Stream, tag: bytes) -> Stream:
    specs = (*stream.specs, TEXT)
    return stream.with_clean_errors().map(GraphFunction(picked, specs, (tuple(range(len(specs))),), extras=(tag,)))


def debug_dataset_of(dataset: Dataset) -> DebugDataset:
    """For a dataset that has none, one whose sources are unknown."""
    if (debug := datasets.debug_side(dataset)) is not None:
        return debug
    plain = stream_of(dataset)
    unknown = tags.unknown("from a dataset built outside debug mode")
    return DebugDataset(StageLabel(UNSEEN), plain, [], lambda: with_tag(plain, unknown))


def dataset_from(label: StageLabel, tagged: Stream, spec: Spec) -> Dataset:
    """A debugged dataset with the elements and the tags of a stream."""
    plain = tagged.pick(slice(-1))
    debug = DebugDataset(label, plain, [], lambda: tagged)
    return datasets.adopt(datasets.from_variant(plain.variant, spec), debug)
