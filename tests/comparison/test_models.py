"""`compare` names the layer at which two models part, and takes no rounding for a difference."""

import gc
import re
import tempfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers
from support import command, fails_on_keras_3_5, this_line, write

import eagerdbg
from eagerdbg.errors import UsageError

RANDOM = np.random.default_rng(0)
PICTURES = RANDOM.normal(size=(4, 8, 8, 3)).astype("float32")


def net(prefix="", dtype=None, epsilon=1e-3, activation="relu", padding="same", factor=1.0, extra=False):
    keras.utils.set_random_seed(0)
    x = picture = keras.Input((8, 8, 3))
    x = layers.Conv2D(6, 3, padding="same", activation="relu", name=f"{prefix}stem", dtype=dtype)(x)
    inner = layers.Conv2D(6, 3, padding="same", activation=activation, name=f"{prefix}inner", dtype=dtype)
    y = layers.BatchNormalization(epsilon=epsilon, name=f"{prefix}norm", dtype=dtype)(inner(x))
    y = layers.Rescaling(0.5, name="halve")(y) if extra else y
    x = layers.Conv2D(8, 3, padding=padding, name=f"{prefix}last", dtype=dtype)(layers.Add(dtype=dtype)([x, y]))
    x = layers.Dropout(0.5, dtype=dtype)(layers.GlobalAveragePooling2D(dtype=dtype)(x))
    inner.kernel.assign(inner.kernel.numpy() * factor)
    return keras.Model(picture, layers.Dense(4, "softmax", name=f"{prefix}head", dtype=dtype)(x))


def exported(model):
    folder = tempfile.mkdtemp(dir=".")
    model.export(folder)
    return folder


def converted(model, calibration=None, dtype=None):
    converter = tf.lite.TFLiteConverter.from_saved_model(exported(model))
    if calibration is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([row[None]] for row in calibration)
        converter.inference_input_type = converter.inference_output_type = dtype or tf.float32
    Path("model.tflite").write_bytes(converter.convert())
    return "model.tflite"


def layer_named(found):
    return next(layer for layer in found.first.layers if layer).name.rpartition("/")[2]


def assert_same(found):
    assert (found.first, found.incomplete) == (None, None)


@pytest.mark.parametrize(
    ("edit", "layer", "kind", "words"),
    [
        ({"epsilon": 1e-5}, "norm", "value", "0.001 against 1e-05"),
        ({"activation": "tanh"}, "inner", "value", "A runs Relu, and B Tanh"),
        ({"activation": None}, "inner", "missing", "only A has this op; after it"),
        ({"extra": True}, "halve", "extra", "only B has this op; after it"),
        ({"padding": "valid"}, "last", "type", "padding is SAME in A and VALID in B"),
        ({"factor": 1.01}, "inner", "value", "the weight inner/kernel differs"),
        ({"factor": 1.5, "dtype": "mixed_float16"}, "inner", "value", "the weight inner/kernel differs"),
    ],
)
def test_an_edit_is_found_although_every_layer_has_a_new_name(edit, layer, kind, words):
    found = eagerdbg.compare(net(), net("new_", **edit))
    assert (layer_named(found), found.first.kind) == (layer, kind)
    assert words in found.first.message


@pytest.mark.parametrize(
    "other",
    [
        lambda: net("new_"),
        lambda: net(dtype="mixed_float16"),
        lambda: net(dtype="mixed_bfloat16"),
        lambda: tf.function(net(), jit_compile=True),
        lambda: exported(net()),
        lambda: converted(net()),
        lambda: converted(net(), RANDOM.normal(size=(40, 8, 8, 3)).astype("float32"), tf.int8),
    ],
    ids=["renamed", "float16", "bfloat16", "xla", "saved_model", "tflite", "int8"],
)
def test_another_form_of_one_model_is_the_same(other):
    found = eagerdbg.compare(net(), other())
    assert_same(found)
    assert "random one with seed 0: float32[8, 8, 8, 3]" in found.notes[-1]


def test_the_size_of_a_difference_is_that_of_the_values():
    a, b = net(), net(activation="tanh")
    inner = [keras.Model(model.input, model.get_layer("inner").output)(PICTURES) for model in (a, b)]
    assert eagerdbg.compare(a, b, PICTURES).first.amount == pytest.approx(np.abs(inner[0] - inner[1]).max(), rel=1e-4)


def test_an_overflow_of_float16_is_no_rounding():
    found = eagerdbg.compare(net(factor=1e6), net(factor=1e6, dtype="mixed_float16"))
    assert (layer_named(found), found.first.amount) == ("inner", np.inf)


def test_a_stale_export_is_found_at_its_layer_through_fused_ops():
    assert layer_named(eagerdbg.compare(net(), exported(net(epsilon=0.1)))) == "norm"
    found = eagerdbg.compare(net(), converted(net(factor=1.1)))
    assert (layer_named(found), found.first.b.type) == ("inner", "CONV_2D")


def test_a_calibration_on_another_scale_is_found_at_the_input():
    found = eagerdbg.compare(net(), converted(net(), PICTURES / 20), PICTURES)
    assert (found.first.kind, found.first.b.type) == ("extra", "QUANTIZE")


def test_xla_is_found_at_the_line_that_it_computes_otherwise():
    def cancels(x):
        x, line = (x + 1e8) - 1e8, this_line()
        cancels.line = line
        return tf.reduce_sum(x * 2)

    found = eagerdbg.compare(cancels, tf.function(cancels, jit_compile=True, autograph=False), [1.0, 2.0, 3.0])
    assert (found.first.op.line, found.first.amount) == (cancels.line, 12)


def test_a_difference_that_the_output_hides_is_still_one():
    found = eagerdbg.compare(lambda x: tf.argmax(x * 2), lambda x: tf.argmax(x * 3), [1.0, 2.0])
    assert (found.first.op.type, found.notes) == ("Mul", ("The outputs are equal to the bit.",))


def test_two_ways_to_compute_one_thing_are_the_same_and_lead_to_the_next_difference():
    def by_hand(x, power=2.0):
        return (tf.exp(x) / tf.reduce_sum(tf.exp(x), -1, keepdims=True) * 1.0) ** power

    assert_same(eagerdbg.compare(lambda x: tf.nn.softmax(x) ** 2.0, by_hand, PICTURES))
    found = eagerdbg.compare(lambda x: tf.nn.softmax(x) ** 3.0, by_hand, PICTURES)
    assert (found.first.a.type, found.first.b.type) == ("Pow", "Pow")


def test_tolerances_take_the_place_of_the_dtype():
    assert eagerdbg.compare(net(), net(dtype="mixed_float16"), rtol=1e-6)
    assert_same(eagerdbg.compare(net(), net(factor=1.01), atol=0.5))


def test_chance_on_one_side_is_a_difference_and_on_both_is_no_answer():
    def noisy():
        generator = tf.random.Generator.from_non_deterministic_state()
        return lambda x: x + generator.normal(x.shape)

    found = eagerdbg.compare(lambda x: x + 0.0, noisy(), PICTURES)
    assert "B gives other values there at each run." in found.notes
    found = eagerdbg.compare(noisy(), noisy(), PICTURES)
    assert not found and "each model gives other values at each run" in found.incomplete


def test_both_sides_get_the_same_draws_and_the_program_keeps_its_own():
    np.random.seed(5)
    expected = np.random.get_state()[1].copy()
    assert_same(eagerdbg.compare(lambda x: tf.nn.dropout(x, 0.5), lambda x: tf.nn.dropout(x, 0.5), PICTURES))
    assert np.array_equal(np.random.get_state()[1], expected)


def test_nan_on_both_sides_is_not_called_the_same():
    assert "both models give NaN" in eagerdbg.compare(tf.math.log, tf.math.log, [-1.0]).incomplete


def two_towers():
    keras.utils.set_random_seed(0)
    given = {name: keras.Input((3,), name=name) for name in ("user", "item")}
    words = keras.Input((5,), name="words")
    meaning = layers.GlobalAveragePooling1D()(layers.Embedding(7, 3)(words))
    both = layers.Concatenate()([given["user"], 2 * given["item"], meaning])
    return keras.Model({**given, "words": words}, {"rating": layers.Dense(2)(both), "click": layers.Dense(2)(both)})


@pytest.mark.parametrize("export", [exported, converted])
def test_inputs_and_outputs_are_matched_by_name_and_ids_stay_in_their_table(export):
    found = eagerdbg.compare(export(two_towers()), two_towers())
    assert_same(found)
    assert "whole numbers from 0 to 6" in found.notes[-1]


_STEPS = [tf.tanh, tf.sin, tf.nn.softplus, lambda x: x * 1.5, lambda x: x @ np.tri(3, dtype="f"), lambda x: x - x / 3]


@settings(max_examples=12)
@given(st.lists(st.sampled_from(_STEPS), min_size=1, max_size=6), st.data())
def test_the_step_that_was_changed_is_the_one_that_is_named(steps, data):
    changed = data.draw(st.integers(0, len(steps) - 1))

    def model(edited):
        def call(x):
            for place, step in enumerate(steps):
                with tf.name_scope(f"{'new' if edited else 'old'}{place}"):
                    x = tf.cos(x) if edited and place == changed else step(x)
            return x

        return call

    found = eagerdbg.compare(model(False), model(True), PICTURES[0, 0])
    assert [layer.name for layer in found.first.layers] == [f"old{changed}", f"new{changed}"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (lambda: (net(), two_towers()), r"different inputs: A takes float32\[any, 8, 8, 3\], and B takes float32"),
        (lambda: (net(), net(), np.ones((2, 8, 8, 1))), r"the input is float64\[2, 8, 8, 1\], but the models take"),
        (lambda: (tf.exp, tf.exp), "neither model says what input it takes"),
        (lambda: (tf.exp, lambda x: (x, x), 1.0), "A gives 1, and B gives 2"),
        (lambda: (tf.exp, lambda x: x[3], [1.0]), "B raised InvalidArgumentError"),
        (lambda: (tf.exp, "gone.keras"), r"cannot use B \(gone.keras\): there is no such file"),
        (lambda: (tf.exp, write("model.tflite", "text")), "it is not a TFLite model"),
        (lambda: (tf.exp, write("model.onnx", "text")), "it is not a .keras file"),
    ],
)
def test_what_cannot_be_compared_is_refused_with_the_reason(arguments, reason):
    with pytest.raises(UsageError, match=reason):
        eagerdbg.compare(*arguments())


def test_no_code_that_came_with_a_file_is_run():
    keras.Sequential([keras.Input((2,)), layers.Lambda(lambda x: open("ran", "w").close() or x)]).save("lambda.keras")
    module = tf.Module()
    module.write = tf.function(lambda x: (tf.io.write_file("ran", ""), x)[1], [tf.TensorSpec([2])], autograph=False)
    tf.saved_model.save(module, "writes")
    Path("ran").unlink(missing_ok=True)
    for path, reason in ("lambda.keras", "does not load it in safe mode"), ("writes", "has the op WriteFile"):
        result = command("compare", path, path)
        assert result.status == 2 and reason in result.err
    assert not Path("ran").exists()


def test_the_command_takes_files_and_builders_and_names_the_line_of_the_layer(scripts_leave_nothing):
    write(
        "built.py",
        """
        import keras
        def build(slope=0.1):
            return keras.Sequential([
                keras.Input((3,)),
                keras.layers.Dense(5, name="dense"),
                keras.layers.LeakyReLU(slope, name="leaky"),
            ])
        def steeper():
            print("built")
            return build(0.3)
        """,
    )
    np.save("row.npy", [1.0, -2.0, 3.0])
    result = command("compare", "built.py:build", "built.py:steeper", "--input", "row.npy", "--json")
    found = result.json["first"]["b"]
    assert (result.status, Path(found["file"]).name, found["line"]) == (1, "built.py", 6)
    assert found["layer"]["name"].endswith("leaky")
    net().save("net.keras")
    assert command("compare", "net.keras", "net.keras").out.startswith("same: ")
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    assert "is not an array" in command("compare", "net.keras", "net.keras", "--input", "objects.npy").err


def test_the_recorded_values_go_with_the_result(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found = eagerdbg.compare(tf.exp, tf.sin, [0.0])
    assert [tensor.value().tolist() for tensor in found.first.tensors] == [[1], [0]]
    del found
    gc.collect()
    assert list(tmp_path.iterdir()) == []


def scaled(relu=None, last=1.0):
    """It gives its input, plus `last` times what its middle layer gives."""
    x = given = keras.Input((16,))
    x = layers.Dense(16, kernel_initializer=keras.initializers.Identity(9.0), name="first")(x)
    x = layers.ReLU(relu, name="middle")(x)
    x = layers.Dense(16, kernel_initializer=keras.initializers.Identity(last), name="last")(x)
    return keras.Model(given, layers.Add()([given, x]))


def test_clipping_is_named_and_is_no_answer_for_an_input_that_was_made_up():
    """Each row of the calibration has a sum near 0, which random rows have not."""
    model = keras.Sequential([keras.Input((16,)), layers.Dense(8, kernel_initializer="ones", name="total")])
    rows = np.random.default_rng(1).normal(size=(60, 16)).astype("float32")
    path = converted(model, rows - 0.8 * rows.mean(1, keepdims=True))
    found = eagerdbg.compare(model, path, rows[:8])
    assert layer_named(found) == "total" and "B is calibrated for" in found.notes[0]
    found = eagerdbg.compare(model, path)
    assert found.first is None and "/total, and clips values" in found.incomplete


def test_a_fused_activation_is_not_taken_for_clipping():
    rows = np.random.default_rng(1).normal(size=(60, 16)).astype("float32")
    found = eagerdbg.compare(scaled(), converted(scaled(6.0), rows))
    assert found.first is not None and not any("calibrated" in note for note in found.notes)


@fails_on_keras_3_5("its export adds a number to the name of each layer")
def test_a_layer_that_is_far_apart_is_pointed_out_where_rounding_hides_it_in_the_outputs():
    rows = np.random.default_rng(1).normal(size=(60, 16)).astype("float32")
    found = eagerdbg.compare(scaled(last=1e-3), converted(scaled(6.0, 1e-3), rows), rows[:8])
    assert found.first is None and re.search("far apart after the layer (first|middle) ", str(found.notes))
    assert len(eagerdbg.compare(scaled(last=1e-3), converted(scaled(last=1e-3), rows), rows[:8]).notes) == 1
