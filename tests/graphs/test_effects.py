"""The table of effects agrees with TensorFlow's registry of ops."""

import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from eagerdbg._tf.ops import functions
from eagerdbg._tf.ops.function_defs import Library, name_of
from eagerdbg.graphs import contents, effects, signatures
from eagerdbg.graphs.effects import Effect
from eagerdbg.graphs.schedule import Schedule

SIGNATURES = {name: op_def_registry.get(name) for name in dir(tf.raw_ops) if op_def_registry.get(name)}


def listed_as(effect):
    return [signature for name, signature in SIGNATURES.items() if effects.listed(name) is effect]


@pytest.mark.parametrize("effect", [Effect.READS_VARIABLE, Effect.WRITES_VARIABLE, Effect.PULLS])
def test_an_op_on_a_variable_or_an_iterator_takes_a_handle(effect):
    assert listed_as(effect)
    for signature in listed_as(effect):
        assert tf.resource.as_datatype_enum in [argument.type for argument in signature.input_arg], signature.name


def test_a_random_op_has_seeds_and_every_stateful_op_with_seeds_is_known_to_have_state():
    assert all("seed2" in [attr.name for attr in signature.attr] for signature in listed_as(Effect.RANDOM))
    for name, signature in SIGNATURES.items():
        if signature.is_stateful and "seed2" in [attr.name for attr in signature.attr] and "Cudnn" not in name:
            assert signatures.effect_of(name) in (Effect.RANDOM, Effect.OTHER), name


@pytest.mark.parametrize(("dropout", "effect"), [(0.0, Effect.PURE), (0.5, Effect.RANDOM)])
def test_cudnns_ops_draw_only_for_dropout(dropout, effect):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.raw_ops.CudnnRNN(input=x, input_h=x, input_c=x, params=x[0, 0], dropout=dropout).output
        return tape.gradient(y, x)

    atomic = functions.atomic_of(tf.function(gradient).get_concrete_function(tf.ones([1, 1, 1])))
    nodes = Schedule(Library(atomic)[name_of(atomic)]).nodes
    assert [planned.effect for planned in nodes if "Cudnn" in planned.node.type] == [effect] * 2


def test_every_op_that_an_optimizer_or_a_variable_updates_with_writes():
    starts = "ResourceApply", "ResourceSparseApply", "ResourceScatter", "AssignAddVariable", "AssignVariable"
    names = [name for name in SIGNATURES if name.startswith(starts) and "Xla" not in name]
    assert len(names) > 30 and all(map(effects.writes_variable, names))
    assert not any(map(effects.writes_variable, ["ResourceGather", "StatefulPartitionedCall", "ScatterNd"]))


@pytest.mark.parametrize(
    ("body", "is_pure", "is_repeatable", "has_effects"),
    [
        (lambda x, weight: tf.cond(x > 0, lambda: x, lambda: -x), True, True, False),
        (lambda x, weight: tf.random.stateless_uniform([], [1, 2]), True, True, False),
        (lambda x, weight: x * weight, False, True, False),
        (lambda x, weight: tf.io.read_file("a"), False, True, False),
        (lambda x, weight: tf.random.uniform([]), False, False, False),
        (lambda x, weight: tf.cond(x > 0, lambda: weight.assign_add(x), lambda: x), False, False, True),
        (lambda x, weight: tf.numpy_function(abs, [x], tf.float32, stateful=False), False, False, True),
        (lambda x, weight: (tf.print(x), x)[1], False, False, True),
    ],
)
def test_what_a_function_does_follows_from_its_ops(body, is_pure, is_repeatable, has_effects):
    weight = tf.Variable(1.0)
    function = tf.function(body, autograph=False).get_concrete_function(tf.ones([]), weight)
    found = contents.is_pure(function), contents.is_repeatable(function), contents.has_effects(function)
    assert found == (is_pure, is_repeatable, has_effects)
