"""Finds the damaged files of a dataset that `Dataset.save` wrote."""

import os

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data.streams import TEXT, Stream


def _first_error(shard: str, compression: str) -> Exception | None:
    records = tf.raw_ops.TFRecordDataset(filenames=shard, compression_type=compression, buffer_size=1 << 18)
    pull = Stream(records, (TEXT,)).batch(64).open()
    try:
        while True:
            pull()
    except tf.errors.OutOfRangeError:
        return None
    except messages.OP_ERRORS as error:
        return error


def damaged_shards(folder: str, error: Exception) -> list[str]:
    """The files in a folder that `error` may have come from.

    They are TFRecord files, whose reader gives the same error if it is about a record.
    """
    shards = []
    for root, _, names in tf.io.gfile.walk(folder):
        shards += [os.path.join(root, name) for name in names if name.endswith("snapshot")]
    if len(shards) == 1:
        return shards
    damaged = []
    for shard in sorted(shards):
        for compression in ("", "GZIP"):
            again = _first_error(shard, compression)
            if again is not None and messages.text_of(again).partition(": ")[0] in messages.text_of(error):
                damaged.append(shard)
                break
    return damaged
