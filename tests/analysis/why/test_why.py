import contextlib
import inspect
import os
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import command, recorded, this_line, untraceable
from tensorflow.python.debug.wrappers.dumping_wrapper import DumpingDebugWrapperSession

import eagerdbg
from analysis.why import programs

Dataset = tf.data.Dataset
pytestmark = pytest.mark.usefixtures("debugging")


def why(program, **options):
    keras.utils.set_random_seed(0)
    with contextlib.suppress(tf.errors.InvalidArgumentError):
        recorded(program, **options)
    return eagerdbg.why(eagerdbg.load())


@pytest.mark.parametrize("name", programs.FAULTY)
def test_the_fault_is_named_by_its_line(name):
    lines, first = inspect.getsourcelines(programs.FAULTY[name])
    ((line, op_type),) = [
        (n, found[1]) for n, text in enumerate(lines, first) if (found := re.search(r"# <- (\w+)", text))
    ]
    finding = why(programs.FAULTY[name])
    assert (finding.status, finding.origin.type, finding.file) == ("found", op_type, programs.__file__)
    assert finding.origin.line in range(line - 2 * lines[line - first].lstrip().startswith(")"), line + 1)
    assert finding.path[0] == finding.origin and finding.cause
    shown = command("why")
    assert shown.status == 1 and len(shown.out.splitlines()) <= 24
    assert command("why", "--json").json["line"] == finding.origin.line


@pytest.mark.parametrize("name", programs.HEALTHY)
def test_a_healthy_program_is_clean(name):
    finding = why(programs.HEALTHY[name])
    assert finding.status == "clean", finding
    assert command("why").status == 0


def test_a_nan_from_a_map_function_is_followed_across_shuffle_and_batch():
    finding = why(programs.in_a_map_function)
    assert [op.type for op in finding.path] == ["RealDiv", "AddV2", "IteratorGetNext", "Sum"]
    assert ([source.index for source in finding.sources], len(finding.batch)) == ([5], 4)
    assert finding.batch[finding.rows[0]].index == 5


@pytest.mark.parametrize(
    "stage", [lambda d: d, lambda d: d.map(lambda x, y: (x, y)), lambda d: d.map(lambda x, y: (x * 2, y))]
)
def test_a_nan_in_a_csv_file_is_named_by_file_and_line_through_fit(stage):
    Path("data.csv").write_text("x,y\n1,1\n2,2\nnan,3\n4,4\n5,5\n6,6\n")

    def program():
        rows = stage(tf.data.experimental.CsvDataset("data.csv", [0.0, 0.0], header=True)).shuffle(6).batch(3)
        model = keras.Sequential([keras.Input(()), keras.layers.Reshape((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(rows.repeat(), steps_per_epoch=2, verbose=0, shuffle=False)

    finding = why(program)
    assert (finding.status, [str(source) for source in finding.sources]) == ("found", ["data.csv, line 4"])
    assert "already in the input" in finding.cause and finding.damage.variable


def test_a_nan_in_the_arrays_given_to_fit_is_named_by_its_row():
    model, y = keras.Sequential([keras.layers.Dense(1)]), np.float32([1, 1, 1, 1, 1, np.nan, 1, 1])
    model.compile("sgd", "mse")
    finding = why(lambda: model.fit(programs.X, y, batch_size=4, verbose=0))
    assert (finding.status, [str(source) for source in finding.sources]) == ("found", ["row 5 of y"])


@untraceable
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_that_numpy_made_in_a_map_function_names_the_stage():
    dataset, line = Dataset.range(4).map(lambda n: np.sqrt(2.0 - n.numpy())).batch(2), this_line()
    finding = why(lambda: [tf.reduce_sum(batch) for batch in dataset])
    assert (finding.status, finding.line, [source.index for source in finding.sources]) == ("found", line, [3])


@pytest.mark.parametrize(("reorder", "rows"), [(lambda x: x, (1,)), (lambda x: tf.reverse(x, [0]), ())])
def test_the_row_at_fault_is_told_only_while_rows_are_in_order(reorder, rows):
    batches = Dataset.from_tensor_slices([1.0, 1, 1, 1, 0, 1]).batch(3)
    finding = why(lambda: [tf.reduce_sum(tf.math.log(reorder(batch))) for batch in batches])
    assert (finding.rows, [source.index for source in finding.batch]) == (rows, [3, 4, 5])


@pytest.mark.parametrize("use", [tf.math.log, lambda x: tf.debugging.check_numerics(tf.math.log(x), "")])
def test_a_batch_that_lost_track_of_its_rows_is_not_at_fault_as_a_whole(use):
    batches = Dataset.from_tensor_slices([1.0, 0, 1]).batch(3).map(tf.sort)
    for program in (lambda: [use(batch) for batch in batches], lambda: [tf.abs(each) for each in batches.map(use)]):
        finding = why(program)
        assert (finding.status, finding.sources, [source.index for source in finding.batch]) == ("found", (), [0, 1, 2])
        assert finding.suspects == finding.batch and not finding.proved
        assert "element none could be singled out; suspects: row 0" in command("why").out


@pytest.mark.parametrize(
    "mix",
    [
        lambda x: tf.roll(x, 1, 0),
        lambda x: tf.reverse(x, [0]),
        lambda x: x[::-1],
        lambda x: tf.gather(x, [2, 3, 1, 0]),
        lambda x: tf.constant(x.numpy()[::-1]),
        lambda x: tf.concat([x[1:], x[:1]], 0),
        lambda x: tf.linalg.matmul(tf.eye(4)[::-1], x),
    ],
)
def test_a_recording_names_no_row_where_an_op_on_the_way_may_have_moved_it(mix):
    batches = Dataset.from_tensor_slices([[1.0], [0.0], [2.0], [3.0]]).batch(4)
    finding = why(lambda: [tf.reduce_sum((x + 1) / mix(x)) for x in batches])
    assert (finding.origin.type, finding.sources, len(finding.suspects)) == ("RealDiv", (), 4)
    finding = why(lambda: [tf.reduce_sum((x + 1) / tf.nn.relu(x)) for x in batches])
    assert ([source.index for source in finding.sources], finding.proved) == ([1], False)


def test_an_error_that_was_caught_is_not_blamed_for_a_later_one():
    def program():
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            tf.strings.to_number(tf.constant("x"))
        tf.debugging.assert_equal(1, 2)

    assert why(program).summary == "the run ended on InvalidArgumentError, raised outside any op"


def test_the_cause_of_an_error_in_a_keras_layer_is_the_layers_own_message():
    class Picky(keras.layers.Layer):
        def call(self, x):
            if tf.executing_eagerly():
                raise ValueError("too short")
            return x

    layer = Picky()
    with pytest.raises(ValueError), eagerdbg.record():
        list(Dataset.range(2).map(lambda x: layer(x)))
    assert "Picky.call(). too short Arguments" in command("why").out


def test_an_op_that_raised_is_shown_with_its_inputs_and_their_lines():
    why(programs.shapes_that_do_not_fit)
    assert re.search(r"float32\[8, 4\].*from Abs_0 at .*programs.py:\d+\n.*from Square_0", command("why").out)


@pytest.mark.parametrize(
    ("options", "flag"),
    [({"functions": "opaque"}, "--functions traced"), ({"op_type": "Add"}, "--op-type"), ({"mode": "ops"}, "--mode")],
)
def test_an_origin_in_unobserved_code_is_unknown_with_the_flag_that_would_show_it(options, flag):
    finding = why(programs.inside_a_compiled_function, **options)
    assert finding.status == "unknown" and flag in finding.fix


def test_a_pipeline_outside_debug_mode_and_skipped_steps_are_unknown():
    eagerdbg.disable_debug_mode()
    assert "debug mode" in why(programs.in_a_map_function).fix
    assert why(lambda: tf.exp(1.0), steps=2).status == "unknown"


def test_starting_from_a_tensor():
    trace = recorded(programs.discarded_infinity)
    assert eagerdbg.why(trace, "RealDiv_0").origin.type == "RealDiv"
    assert command("why", "--tensor", "Sum_0:0").out == "clean: Sum_0:0 is finite\n"


@pytest.mark.parametrize("mode", ["CURT_HEALTH", "FULL_HEALTH", "FULL_TENSOR"])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_it_works_on_tensorflows_dumps(mode, wrap):
    tf.debugging.experimental.enable_dump_debug_info(os.path.abspath("stock"), mode, -1)
    try:
        tf.reduce_sum(wrap(lambda x: tf.sqrt(x - 2) * 3)(tf.abs([1.0]))), (line := this_line())
    finally:
        tf.debugging.experimental.disable_dump_debug_info()
    finding = eagerdbg.why("stock")
    assert (finding.status, finding.origin.type, finding.line) == ("found", "Sqrt", line)


def test_a_nan_that_a_session_fetched_mattered():
    with tf.Graph().as_default():
        fed = tf.compat.v1.placeholder(tf.float32, [2])
        total = tf.reduce_sum(tf.sqrt(fed))
        with DumpingDebugWrapperSession(tf.compat.v1.Session(), "v1") as session:
            session.run(total, {fed: [1, -1]})
    finding = eagerdbg.why("v1")
    assert (finding.summary, finding.damage.name) == ("Sqrt made NaN in step 0", "Sum:0")


def notes(loss_of):
    finding = why(lambda: programs.gradient(loss_of, [0.4, 0.7]))
    assert finding.status == "clean"
    assert all(note.message in command("info").out for note in finding.notes)
    return [(note.kind, note.message) for note in finding.notes]


@pytest.mark.parametrize(
    ("loss_of", "kind", "words"),
    [
        (lambda x: tf.reduce_sum(x * 1e-9), "vanishing", "1e-09"),
        (lambda x: tf.reduce_sum(x * 1e9), "exploding", "1e+09"),
        (lambda x: tf.reduce_sum(tf.nn.relu(x - 5) + x), "dead_relu", "100%"),
        (lambda x: tf.reduce_sum(tf.round(x * 2)), "no_gradient", "Round_0"),
        (lambda x: tf.cast(tf.argmax(x), tf.float32) * 2, "no_gradient", "ArgMax_0"),
        (lambda x: tf.reduce_sum(tf.stop_gradient(x * 2)), "no_gradient", "StopGradient_0"),
        (lambda x: tf.reduce_sum(tf.exp(x).numpy()), "no_gradient", "ends at Exp_0"),
        (lambda x: tf.exp(1.0), "no_gradient", "nothing read it"),
    ],
)
def test_gradient_health(loss_of, kind, words):
    ((found_kind, message),) = notes(loss_of)
    assert found_kind == kind and words in message


def test_sound_gradients_get_no_note():
    assert notes(lambda x: tf.reduce_sum(tf.nn.relu(x) ** 2)) == []


@pytest.mark.parametrize("origin", ["ReadFile", "CheckNumerics", "FunctionCall"])
def test_an_op_that_raises_on_tensorflows_slow_path_is_the_origin(origin):
    check = tf.function(lambda x: tf.debugging.check_numerics(x, "")).get_concrete_function(tf.TensorSpec([]))
    options = {"functions": "opaque"} if origin == "FunctionCall" else {}
    with pytest.raises(tf.errors.OpError), eagerdbg.record(**options) as run:
        tf.io.read_file("missing.png") if origin == "ReadFile" else check(tf.constant(float("inf")))
    assert eagerdbg.why(run.path).origin.type == origin


@pytest.mark.parametrize("related", [True, False])
def test_a_caught_error_is_blamed_only_for_an_exception_that_was_raised_from_it(related):
    with pytest.raises(KeyError), eagerdbg.record() as run:
        try:
            tf.io.read_file("missing.png")
        except tf.errors.NotFoundError:
            if related:
                raise KeyError("no such image") from None
        raise KeyError("something else")
    assert (eagerdbg.why(run.path).origin is not None) == related


def test_an_elements_error_is_found_under_a_compiled_consumer(debugging):
    dataset = tf.data.Dataset.from_tensor_slices(["1", "x"]).map(lambda text: tf.strings.to_number(text))
    consume = tf.function(lambda iterator: next(iterator) + next(iterator))
    with pytest.raises(tf.errors.InvalidArgumentError), eagerdbg.record(functions="opaque") as run:
        consume(iter(dataset))
    finding = eagerdbg.why(run.path)
    assert (finding.origin.type, finding.sources[0].index) == ("StringToNumber", 1)


def test_the_value_shown_for_a_nan_is_a_nan_and_not_an_infinity_before_it():
    with eagerdbg.record():
        tf.reduce_mean(tf.math.log([0.0, -1.0]))
    assert "at [1]: Log(-1.0) = nan" in command("why").out
