"""Which functions keep the rows of a batch in place. Each verdict is checked by running the function."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import IS_KERAS_3_5

from eagerdbg.data_mode.pipeline import rows

# All axes have one length, so that no shape gives a moved axis away.
NUMBERS = np.random.default_rng(0).uniform(0, 3, (3, 3, 3)).astype(np.float32)
TABLE = np.arange(9, dtype=np.float32).reshape(3, 3)
FEATURES = {
    "sparse": tf.io.VarLenFeature(tf.int64),
    "other_sparse": tf.io.VarLenFeature(tf.int64),
    "ragged": tf.io.RaggedFeature(tf.int64),
    "other_ragged": tf.io.RaggedFeature(tf.int64),
    "dense": tf.io.FixedLenFeature([], tf.int64),
}


def record(*numbers):
    """The other features have as many values in the batch, in rows of other lengths."""
    example = tf.train.Example()
    for name in FEATURES:
        given = numbers[:1] if name == "dense" else [1, 1] if name.startswith("other") else numbers
        example.features.feature[name].int64_list.value.extend(given)
    return example.SerializeToString()


#: A batch, and another first row for it.
BATCHES = {
    "numbers": (NUMBERS, (NUMBERS[0] * 7) % 3),
    "texts": (np.array(["a b", "c c a", "b"]), "d a"),
    "records": (np.array([record(1, 2, 3), record(4), record(5, 6)], object), record(7, 8, 9)),
}


def parsed(use):
    return "records", lambda records: use(tf.io.parse_example(records, FEATURES))


def vectorized(**options):
    return lambda texts: keras.layers.TextVectorization(vocabulary=list("abcd"), **options)(texts)


def with_words(change):
    def function(texts):
        words = tf.strings.split(texts)
        return tf.strings.to_hash_bucket_fast(change(words).to_tensor(shape=[None, 4]), 1000)

    return function


KEEP = {
    "pad": ("numbers", lambda x: tf.pad(x, [[0, 0], [1, 1], [0, 2]])),
    "mirror": ("numbers", lambda x: tf.pad(x, [[0, 0], [1, 1], [0, 0]], "REFLECT")),
    "tile": ("numbers", lambda x: tf.tile(x, [1, 2, 1])),
    "transpose": ("numbers", lambda x: tf.transpose(x, [0, 2, 1])),
    "softmax": ("numbers", tf.nn.softmax),
    "cumsum": ("numbers", lambda x: tf.cumsum(x, 1)),
    "columns": ("numbers", lambda x: tf.gather(x, [2, 0], axis=-1)),
    "lookup": ("numbers", lambda x: tf.gather(TABLE, tf.cast(x, tf.int32))),
    "split": ("numbers", lambda x: tf.split(x, 3, -1)[1]),
    "split_by_sizes": ("numbers", lambda x: tf.split(x, [1, 2], 1)[1]),
    "unstack": ("numbers", lambda x: tf.unstack(x, axis=1)[2]),
    "flatten": ("numbers", lambda x: tf.reshape(x, [tf.shape(x)[0], -1])),
    "gray": ("numbers", lambda x: tf.image.rgb_to_grayscale(x[:, None])),
    "dense_feature": parsed(lambda f: f["dense"]),
    "sparse_feature": parsed(lambda f: tf.sparse.to_dense(tf.cast(f["sparse"], tf.float32))),
    "ragged_feature": parsed(lambda f: (f["ragged"] * 2).to_tensor()),
    "words": ("texts", with_words(tf.strings.upper)),
    "tokens": ("texts", vectorized(output_sequence_length=4)),
    "bag_of_words": ("texts", vectorized(output_mode="multi_hot")),
    "word_counts": ("texts", vectorized(output_mode="count")),
}
MOVE = {
    "pad": ("numbers", lambda x: tf.pad(x, [[1, 0], [0, 0], [0, 0]])),
    "tile": ("numbers", lambda x: tf.tile(x, [2, 1, 1])),
    "transpose": ("numbers", lambda x: tf.transpose(x, [1, 0, 2])),
    "softmax": ("numbers", lambda x: tf.nn.softmax(x[:, 0, 0])),
    "softmax_over_rows": ("numbers", lambda x: tf.nn.softmax(x, 0)),
    "cumsum": ("numbers", tf.cumsum),
    "rows": ("numbers", lambda x: tf.gather(x, [2, 0, 1])),
    "rows_by_value": ("numbers", lambda x: tf.gather(x, tf.cast(x[:, 1, 0], tf.int32))),
    "lookup_in_columns": ("numbers", lambda x: tf.gather(TABLE, tf.cast(x[:, 0], tf.int32), axis=1)),
    "split": ("numbers", lambda x: tf.split(x, 3)[1]),
    "unstack": ("numbers", lambda x: tf.unstack(x, 3)[1]),
    "flatten": ("numbers", lambda x: tf.reshape(x, [tf.shape(x)[1] * 3, -1])),
    "flat_sparse_values": parsed(lambda f: f["sparse"].values),
    "flat_ragged_values": parsed(lambda f: f["ragged"].values),
    "another_sparse_partition": parsed(lambda f: tf.sparse.to_dense(f["other_sparse"].with_values(f["sparse"].values))),
    "another_ragged_partition": parsed(lambda f: f["other_ragged"].with_values(f["ragged"].values).to_tensor()),
    "rows_of_words_reversed": ("texts", with_words(lambda words: words[::-1])),
    "words_reversed": ("texts", with_words(lambda words: words.with_values(words.values[::-1]))),
    "words_cut_anew": (
        "texts",
        with_words(lambda words: tf.RaggedTensor.from_row_lengths(words.values, words.row_lengths()[::-1])),
    ),
    "texts_reversed": ("texts", lambda texts: vectorized(output_sequence_length=4)(texts[::-1])),
}


def verdicts(kind, function):
    """Ours, and whether a change to the first row really shows in the first row alone."""
    batch, other_row = BATCHES[kind]
    changed = batch.copy()
    changed[0] = other_row
    spec = tf.TensorSpec([None, *batch.shape[1:]], tf.constant(batch).dtype)
    traced = tf.function(function, autograph=False).get_concrete_function(spec)
    before, after = (traced(tf.constant(each)).numpy() for each in (batch, changed))
    differing = [row for row in range(len(before)) if not np.array_equal(before[row], after[row])]
    return rows.keeps_rows(traced, 1), len(before) == len(batch) and differing == [0]


@pytest.mark.parametrize("name", KEEP)
def test_a_function_that_works_row_by_row_keeps_the_sources(name):
    if IS_KERAS_3_5 and name in ("tokens", "bag_of_words", "word_counts"):
        pytest.skip("its TextVectorization has ops that are not known to keep rows")
    assert verdicts(*KEEP[name]) == (True, True)


@pytest.mark.parametrize("name", MOVE)
def test_a_function_that_moves_or_mixes_rows_loses_them(name):
    assert verdicts(*MOVE[name]) == (False, False)
