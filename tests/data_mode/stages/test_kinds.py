"""The table of stages is whole, and can be used without debug mode's runner."""

import tensorflow as tf

from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import construction
from eagerdbg._tf.data.builders import Kind
from eagerdbg.data_mode.eager import builder
from eagerdbg.data_mode.stages import starts
from eagerdbg.data_mode.stages.kinds import PASSAGES, Passage


def test_every_kind_has_a_passage_and_every_passage_a_rule():
    assert set(PASSAGES) == set(Kind)
    assert len(Kind) == len(Kind.__members__)
    assert set(PASSAGES.values()) - set(builder._RULES) == set()


class Notebook:
    def __init__(self):
        self.stages = []

    def active(self):
        return True

    def build(self, kind, arguments, construct):
        self.stages.append(construct())
        return self.stages[-1].dataset


def test_a_listener_learns_how_sources_pass_a_pipeline_that_stays_compiled(tmp_path):
    file = tmp_path / "a.txt"
    file.touch()
    patches, listener = Patches(), Notebook()
    construction.install(patches, listener)
    try:
        dataset = tf.data.Dataset.from_tensor_slices(([7], [str(file)]))
        dataset = dataset.map(lambda label, _: tf.is_symbolic_tensor(label)).shuffle(2).batch(2)
    finally:
        patches.undo()
    assert [PASSAGES[built.kind] for built in listener.stages] == [
        Passage.STARTS_POSITIONS,
        Passage.MAY_REARRANGE_ROWS,
        Passage.PASSES_ON,
        Passage.GATHERS_ROWS,
    ]
    assert starts.sources_of(listener.stages[0]) == ("row", 1)
    assert [batch.tolist() for batch in dataset.as_numpy_iterator()] == [[True]]
