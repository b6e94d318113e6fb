"""No false "found", and no false "clean"."""

import contextlib
import importlib
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import command, recorded, write

import eagerdbg
from eagerdbg.analysis.why import damage
from eagerdbg.errors import EagerdbgError
from eagerdbg.trace import tail

X = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
pytestmark = pytest.mark.filterwarnings("ignore::eagerdbg.RecordingWarning")


def why(program, **options):
    with contextlib.suppress(KeyboardInterrupt, KeyError, tf.errors.OpError), eagerdbg.record(**options) as run:
        program()
    return eagerdbg.why(run.path)


def masked_softmax(between=lambda: None):
    """Healthy, though a log makes -inf in it."""
    mask = tf.math.log(tf.constant([1.0, 0]))
    between()
    return tf.nn.softmax(mask)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("between", "options"),
    [
        (interrupt, {}),
        (lambda: None, {"op_type": "Log"}),
        (lambda: None, {"name": "Log"}),
    ],
)
def test_a_value_whose_user_was_not_recorded_is_not_a_fault(between, options):
    finding = why(lambda: masked_softmax(between), **options)
    assert (finding.status, command("why").status) == ("unknown", 3)
    assert "`why --tensor Log_0:0` follows it" in finding.notes[0].message


@pytest.mark.parametrize("ending", [KeyboardInterrupt(), SystemExit(1)])
def test_a_run_that_was_ended_early_is_not_clean(ending):
    with pytest.raises(type(ending)), eagerdbg.record():
        tf.exp(1.0)
        raise ending
    assert eagerdbg.why().status == eagerdbg.why(tensor="Exp_0").status == "unknown"
    assert [command(name).status for name in ("why", "diagnose")] == [3, 3]
    assert "Could not tell" in command("diagnose").out


def test_a_result_of_an_earlier_turn_counts_in_an_interrupted_run():
    assert why(lambda: ([tf.sqrt(-1.0) for _ in range(3)], interrupt())).summary == "Sqrt_0 made NaN in step 0"


def copy_without(suffix, run):
    copy = shutil.copytree(run, "copy")
    Path(copy, f"tfdbg_events.main.{suffix}").write_bytes(b"")
    return copy


@pytest.mark.parametrize(("suffix", "words"), [("execution", "its files hold only 0"), ("graphs", "lost the records")])
def test_a_trace_that_lost_a_whole_file_is_not_clean(suffix, words):
    finding = eagerdbg.why(copy_without(suffix, recorded(lambda: tf.Variable(1.0).assign(tf.sqrt(-1.0))).path))
    assert finding.status == "unknown" and words in finding.cause


@pytest.mark.parametrize("program", [lambda: tf.exp(1.0), lambda: tf.math.log([0.0])])
def test_a_killed_run_is_neither_clean_nor_at_fault(program, monkeypatch):
    with eagerdbg.record() as run:
        program()
        shutil.copytree(run.path, "killed")
    monkeypatch.setattr(tail, "_process_is_gone", lambda run: True)
    finding = eagerdbg.why("killed")
    assert finding.status == "unknown" and "the end of the run, which was killed after" in finding.cause


def test_a_run_in_which_no_op_ran_is_not_clean():
    assert why(lambda: np.sqrt(4)).status == "unknown"


def test_keras_on_another_backend_is_not_clean(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    finding = why(lambda: tf.exp(1.0))
    assert (finding.status, finding.cause) == (
        "unknown",
        "not observed: Keras runs on jax, whose ops eagerdbg cannot see",
    )


@pytest.mark.parametrize("functions", ["traced", "op_by_op"])
@pytest.mark.parametrize(("returned", "status"), [(0, "clean"), (1, "found")])
def test_only_what_a_function_returns_or_prints_is_a_result(functions, returned, status):
    @tf.function
    def function(x):
        return (tf.exp(x), tf.sqrt(x))[returned]

    @tf.function
    def printing(x):
        tf.print("root", tf.sqrt(x))

    assert why(lambda: function(tf.constant(-1.0)), functions=functions).status == status
    assert why(lambda: printing(tf.constant(-1.0)), functions=functions).status == "found"


def test_a_nan_that_argmax_makes_into_a_class_is_found():
    assert why(lambda: tf.argmax(tf.sqrt([-1.0, 1]))).origin.type == "Sqrt"


def test_a_sampler_that_rejects_nan_proposals_is_clean():
    def chain():
        here = tf.constant(1.0)
        for there in tf.constant([-1.0, 2.0]):
            with tf.GradientTape() as tape:
                tape.watch(there)
                density = tf.math.log(there)
            there += 0.1 * tape.gradient(density, there)
            here = tf.where(tf.math.log(there) > tf.math.log(here), there, here)

    assert why(chain).status == "clean"


@pytest.mark.parametrize(("ending", "status"), [("tf.where(tf.math.is_nan(root), 0.0, root)", "clean"), ("x", "found")])
def test_a_librarys_by_product_is_harmless_if_the_library_deals_with_the_nan(ending, status, monkeypatch):
    Path("site-packages").mkdir()
    source = f"import tensorflow as tf\ndef step(x):\n    root = tf.sqrt(x)\n    tf.exp(root)\n    return {ending}\n"
    write("site-packages/sampler.py", source)
    monkeypatch.syspath_prepend("site-packages")
    monkeypatch.delitem(sys.modules, "sampler", raising=False)
    assert why(lambda: importlib.import_module("sampler").step(tf.constant(-1.0))).status == status


@pytest.mark.parametrize("options", [{"op_type": "Add"}, {"steps": range(1)}, {"max_bytes": 2000}])
def test_an_error_in_what_was_not_recorded_is_named_with_no_claim_about_ops(options):
    with pytest.raises(tf.errors.InvalidArgumentError), eagerdbg.record(**options) as run:
        [tf.add(1.0, 1) for _ in range(200)], run.next_step(), tf.strings.to_number("oops")
    finding = eagerdbg.why(run.path)
    assert (finding.status, finding.summary) == ("found", "the run ended on InvalidArgumentError")
    assert "oops" in finding.cause and "an op that was not recorded may have raised it" in finding.notes[0].message


def test_an_exception_is_noted_beside_the_nan_that_came_before_it():
    finding = why(lambda: (tf.Variable(1.0).assign(tf.sqrt(-1.0)), {}["size"]))
    assert (finding.origin.type, finding.notes[0].message) == ("Sqrt", "the run ended on KeyError")


def recall(y, p):
    return tf.reduce_sum(y * p) / tf.reduce_sum(y)


def fit_with_recall(x):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", metrics=[recall])
    return why(lambda: model.fit(x, np.zeros((16, 1)), batch_size=8, shuffle=False, verbose=0), functions="traced")


def test_a_nan_in_a_metric_does_not_hide_the_one_in_the_weights():
    finding = fit_with_recall(np.where(np.arange(16)[:, None] == 12, np.nan, X))
    assert (str(*finding.sources), finding.damage.variable.split("/")[-1]) == ("row 12 of x", "kernel")
    assert [note.message for note in finding.notes] == ["before that, NaN from RealDiv_0 reached a metric in step 0"]


def test_a_nan_in_a_metric_alone_says_that_the_weights_are_whole():
    finding = fit_with_recall(X)
    assert finding.origin.type == "RealDiv" and "only a metric" in finding.notes[0].message


@pytest.mark.parametrize(("harm", "origin"), [("weight", "SqrtGrad"), ("loss", "Log")])
def test_weights_and_the_loss_outrank_a_sum_that_the_program_keeps(harm, origin):
    def program():
        total, weight = tf.Variable(0.0), tf.Variable(0.0)
        total.assign_add(tf.constant(0.0) / 0)
        with tf.GradientTape() as tape:
            loss = tf.sqrt(weight) if harm == "weight" else tf.math.log(weight - 1)
        weight.assign_sub(tape.gradient(loss, weight))

    assert why(program).origin.type == origin


def train_scaled(steps, sound_steps=0):
    weight = keras.Variable(0.0)
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())
    for step in range(steps):
        with tf.GradientTape() as tape:
            loss = optimizer.scale_loss(tf.sqrt(weight * 0 + float(step < sound_steps)))
        optimizer.apply(tape.gradient(loss, [weight]), [weight])


@pytest.mark.parametrize(
    ("sound", "words"), [(0, "every update was skipped (5)"), (2, "the last 3 updates were skipped")]
)
def test_updates_that_loss_scaling_keeps_skipping_are_found(sound, words):
    finding = why(lambda: train_scaled(5, sound))
    assert (finding.status, finding.origin.type) == ("found", "SqrtGrad") and finding.summary.startswith(words)


def branches(x):
    x = tf.constant(x)
    tf.Variable(tf.where(x > 0, tf.sqrt(x), tf.math.log(x)))


@pytest.mark.parametrize("mode", ["health", "full"])
@pytest.mark.parametrize("x", [[-2.0, 4.0], [-2.0, -1.0], -2.0])
def test_the_branch_that_was_selected_is_followed(x, mode):
    finding = why(lambda: branches(x), mode=mode)
    assert (finding.summary, finding.notes) == ("Log_0 made NaN in step 0", ())


def test_a_selection_is_followed_through_another():
    def program():
        x = tf.constant([-2.0, -1, 4])
        inner = tf.where(x < -1, tf.sqrt(x), tf.math.log(x))
        tf.where(x < -1, 0.0, inner * 2)

    assert why(program).origin.type == "Log"


def test_both_branches_are_named_where_the_trace_cannot_tell(monkeypatch):
    monkeypatch.setattr("eagerdbg.op_callbacks.recording.op_record.MAX_EVIDENCE_BYTES", 0)
    finding = why(lambda: branches([-2.0, 4.0]))
    assert finding.summary == "Sqrt_0 made NaN in step 0, or else Log_0 did"
    assert "cannot tell which it selected" in finding.notes[0].message


def test_a_bug_of_ours_is_reported_as_ours(monkeypatch):
    trace = recorded(lambda: tf.exp(1.0))
    monkeypatch.setattr(damage, "in_variables", None)
    with pytest.raises(EagerdbgError, match=r"a bug in eagerdbg, .*TypeError.* at root_cause\.py:\d+") as caught:
        eagerdbg.why(trace)
    assert type(caught.value) is EagerdbgError
