"""What the tests of compiled pipelines share."""

import numpy as np
import pytest
import tensorflow as tf
from support import recorded, this_line

import eagerdbg
from eagerdbg.data_mode.compiled import sources
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.thread_state import StageCall
from eagerdbg.trace import tags

Dataset, AUTOTUNE = tf.data.Dataset, tf.data.AUTOTUNE
ROWS = np.arange(120, dtype=np.float32).reshape(40, 3) + np.float32(0.25)


def flat(element):
    return tf.nest.flatten(element, expand_composites=True)


def indices(tag):
    return [source.index for source in tags.sources(tag)]


def places(tag):
    return [(source.file, source.index) for source in tags.sources(tag)]


def rows_of(batch):
    """Each row of ROWS spells out its own index."""
    return [int(row[0] // 3) for row in batch]


def finding_for(dataset):
    element = next(each for each in dataset if not all(np.isfinite(part).all() for part in flat(each)))
    batch = sources.find(flat(element))

    def program():
        stream.show_element(StageCall(tags.OUTPUT, "", ("", 0), None, batch.replay()), batch.tensors)
        tf.reduce_sum(batch.tensors[0])

    return eagerdbg.why(recorded(program))


def write_records(name, texts):
    with tf.io.TFRecordWriter(name) as writer:
        for text in texts:
            writer.write(str(text).encode())
    return name


def root(x):
    return tf.sqrt(x)


ROOT_LINE = this_line() - 3


def parsed(file):
    return tf.data.TFRecordDataset(file).map(tf.strings.to_number)


def numbers(reader=parsed):
    files = [write_records("a.rec", range(1, 300)), write_records("b.rec", [*range(300, 500), -1, 500])]
    return Dataset.list_files(files).interleave(reader, 2)


def failure_of(dataset, in_graph=False):
    iterator = iter(dataset)
    pull = tf.function(lambda it: next(it)) if in_graph else next
    with pytest.raises(tf.errors.OpError) as raised:
        while True:
            pull(iterator)
    assert not isinstance(raised.value, tf.errors.OutOfRangeError)
    return sources.explain(raised.value)


def decode(file):
    return tf.io.decode_png(tf.io.read_file(file))


DECODE_LINE = this_line() - 3


def write_images(count):
    for n in range(count):
        tf.io.write_file(f"{n:02}.png", tf.io.encode_png(np.zeros((4, 4, 3), np.uint8)))


def example(**features):
    made = tf.train.Example()
    for key, numbers in features.items():
        made.features.feature[key].int64_list.value.extend(numbers)
    return made.SerializeToString()
