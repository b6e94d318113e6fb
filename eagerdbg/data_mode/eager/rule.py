"""What a rule gets to build the twin of one kind of stage."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from eagerdbg._tf.data import datasets
from eagerdbg._tf.data.recipes import Built
from eagerdbg._tf.data.streams import TEXT, GraphFunction, Specs, Stream
from eagerdbg.data_mode.eager.function import StageFunction
from eagerdbg.data_mode.eager.node import Chain, Node
from eagerdbg.data_mode.stages.stage import Stage
from eagerdbg.trace import tags


@dataclass(frozen=True)
class Context:
    built: Built
    stage: Stage
    inputs: list[Node]
    #: In the order in which TensorFlow traced them.
    functions: list[StageFunction]
    plain: Stream

    @property
    def tagged_specs(self) -> Specs:
        return (*self.plain.specs, TEXT)

    def chained(self, make: Callable[..., Stream | Chain], **traits: bool) -> Node:
        """A twin that `make` builds from a Chain for each input."""
        return Node(self.stage, self.plain.variant, self.plain.specs, self.inputs, make, **traits)

    def node(self, make: Callable[..., Stream | Chain], **traits: bool) -> Node:
        """A twin that `make` builds from a tagged Stream for each input."""
        stages = [node.stage for node in self.inputs]
        return self.chained(lambda *chains: make(*map(Chain.stream, chains, stages)), **traits)


#: Gives None to leave a stage as TensorFlow built it.
Rule = Callable[[Context], Node | None]


def _append(*tensors: Any) -> Any:
    return tensors


def with_tag(stream: Stream, tag: bytes) -> Stream:
    return stream.map(GraphFunction(_append, (*stream.specs, TEXT), extras=(tag,)))


def node_of(dataset: Any) -> Node:
    """A dataset's twin, or a stand-in for a dataset that has none."""
    if (node := datasets.twin_of(dataset)) is not None:
        return node
    plain = datasets.stream_of(dataset)
    unknown = tags.unknown("from a dataset built outside debug mode")
    return Node(Stage("dataset"), plain.variant, plain.specs, [], lambda: with_tag(plain, unknown))


def dataset_from(stage: Stage, tagged: Stream, spec: Any) -> Any:
    """A debugged dataset with the elements and the tags of a stream."""
    plain = tagged.pick(slice(-1))
    node = Node(stage, plain.variant, plain.specs, [], lambda: tagged)
    return datasets.adopt(datasets.from_variant(plain.variant, spec), node)
