"""Which graphs run without `--trust`."""

import re

import keras
import pytest
import tensorflow as tf
import tf_keras
from google.protobuf import text_format
from tensorflow.python.framework import op_def_registry

from eagerdbg._tf.ops import harmless_ops, harms
from eagerdbg.graphs import saving


def library(body, name="inner"):
    text = f'function {{ signature {{ name: "{name}" }} {body} }}'
    return text_format.Parse(text, tf.compat.v1.GraphDef().library)


def node(op_type, attr="", value=""):
    attrs = f'attr {{ key: "{attr}" value {{ {value} }} }}' if attr else ""
    return f'node_def {{ name: "node" op: "{op_type}" {attrs} }}'


@pytest.mark.parametrize(
    ("body", "harm"),
    [
        (node("OpOfALaterRelease"), "the op OpOfALaterRelease, which is not known"),
        (node("ImmutableConst"), "the op ImmutableConst, which is not known"),
        (node("Copy"), "the op Copy, which is not known"),
        (node("MatMul", "cache_file", 's: "a"'), "the op MatMul, which has cache_file='a'"),
        (node("Identity", "_kernel", 's: "other"'), "the op Identity, which has _kernel='other'"),
        (node("PrintV2", "output_stream", 's: "file://a"'), "the op PrintV2, which has output_stream"),
        (node("VarHandleOp", "allowed_devices", 'list { s: "/job:a" }'), "the op VarHandleOp, which has allowed_dev"),
        (node("PartitionedCall", "f", 'func { name: "WriteFile" }'), "the op PartitionedCall, which calls WriteFile"),
        (node("Case", "branches", 'list { func { name: "elsewhere" } }'), "the op Case, which calls elsewhere"),
        (node("ParseTensor", "out_type", "type: DT_RESOURCE"), "the op ParseTensor, which makes up the handle"),
        ('attr { key: "forward_function_name" value { s: "WriteFile" } }', "the function inner, which has forward_"),
    ],
)
def test_what_is_not_known_to_be_harmless_is_named(body, harm):
    (found,) = harms.harms_in(library(body))
    assert found.startswith(harm)


def test_a_function_cannot_pass_an_op_off_as_its_own():
    assert next(harms.harms_in(library(node("WriteFile"), "WriteFile"))).endswith("has the name of an op")


def test_no_listed_op_takes_a_path_or_an_address():
    suspect = re.compile(r"file|path|dir$|url|uri$|address|prefix|source|target|device$")
    for op_type, free in harmless_ops.FREE_TEXT.items():
        if signature := op_def_registry.get(op_type):
            inputs = {argument.name for argument in signature.input_arg if argument.type == tf.string}
            assert list(filter(suspect.search, free | inputs)) == [], op_type


def test_loading_takes_devices_and_addresses_out_of_a_node():
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True, device_filters=["/job:worker"])
    config.graph_options.rewrite_options.custom_optimizers.add(name="plugin")
    call = tf.compat.v1.NodeDef(device="/job:worker")
    call.attr["config_proto"].s = config.SerializeToString()
    saving.detach(call)
    expected = tf.compat.v1.ConfigProto(allow_soft_placement=True, graph_options={"rewrite_options": {}})
    assert (call.device, tf.compat.v1.ConfigProto.FromString(call.attr["config_proto"].s)) == ("", expected)


def harms_of(function, *specs):
    traced = tf.function(function).get_concrete_function(*specs)
    traced.add_to_graph()
    return list(harms.harms_in(saving.library_with(traced.name.decode())))


@pytest.mark.parametrize("family", [keras, tf_keras])
def test_an_ordinary_step_is_harmless(family):
    layers = family.layers
    stack = [layers.Embedding(9, 4, mask_zero=True), layers.LSTM(4, return_sequences=True), layers.GRU(4, dropout=0.1)]
    model = family.Sequential([family.Input((3,)), *stack, layers.BatchNormalization(), layers.Dense(2)])
    writer = tf.summary.create_file_writer("logs")
    solve = tf.function(lambda x: tf.linalg.cholesky(tf.einsum("ab,ac->bc", x, x)), jit_compile=True)

    def step(x):
        with tf.GradientTape() as tape, writer.as_default():
            loss = tf.reduce_sum(tf.linalg.svd(solve(model(x, training=True)), compute_uv=False))
            tf.summary.scalar("loss", loss, 0)
            tf.print(loss)
        return tape.gradient(loss, model.trainable_weights)

    assert harms_of(step, tf.TensorSpec((2, 3))) == []


def test_an_ordinary_map_function_is_harmless():
    words = keras.layers.TextVectorization(vocabulary=["a", "b"], ngrams=2)

    def parse(record):
        features = {"image": tf.io.FixedLenFeature((), tf.string), "text": tf.io.RaggedFeature(tf.string)}
        parsed = tf.io.parse_single_example(record, features)
        image = tf.image.resize(tf.io.decode_image(parsed["image"], 3, expand_animations=False), (8, 8))
        image = tf.image.random_jpeg_quality(tf.image.random_crop(image, (4, 4, 3)), 50, 90)
        return image, words(parsed["text"])

    assert harms_of(parse, tf.TensorSpec((), tf.string)) == []
