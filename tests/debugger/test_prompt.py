import io
import signal
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import ROOT, ask, ending, fails_on_keras_3_5, in_terminal, python, write

import eagerdbg
from eagerdbg._python import console
from eagerdbg._python.patches import Patches, unwrapped
from eagerdbg.training.keras_fit import EveryFit

X = np.arange(1, 25, dtype="float32").reshape(12, 2) / 10


@pytest.fixture
def session(monkeypatch, capsys):
    """Trains for six steps with these commands at the prompt, and gives what was printed."""

    def train(commands, x=X, check=tf.identity, callbacks=(), **options):
        def loss(y, predicted):
            train.eager.append(tf.executing_eagerly())
            return tf.square(y - predicted)

        keras.utils.set_random_seed(0)
        train.model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, name="dense")])
        train.model.compile("sgd", loss, **options)
        train.eager = []
        monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{line}\n" for line in commands or ())))
        dataset = tf.data.Dataset.from_tensor_slices((x, X[:, :1])).map(lambda x, y: (check(tf.sqrt(x)), y)).batch(2)
        callbacks = [eagerdbg.keras.Prompt(), *callbacks] if commands is not None else []
        train.model.fit(dataset, shuffle=False, verbose=0, callbacks=callbacks)
        return capsys.readouterr()

    return train


def kept_steps():
    return sorted({op.step for run in Path("eagerdbg_dumps").iterdir() for op in eagerdbg.load(run).ops})


@pytest.mark.parametrize(
    "options", [{}, pytest.param({"steps_per_execution": 4}, marks=fails_on_keras_3_5("its loop takes the iterator"))]
)
def test_run_records_the_steps_it_pauses_after_and_trains_as_without_it(session, options):
    session(None, **options)
    expected = session.model.get_weights()
    out, err = session(["lt", "run", "run -t 3", "lt -t MatMul", "run -n", "pt MatMul_0", "ri"], **options)
    assert "step 0 has not run yet" in err and "step 3 is done" in err and "step 2 is done" not in err
    assert "step 4 is done (not recorded)" in err and "step 4 was not recorded" in err
    assert {line.split()[0] for line in out.splitlines() if "MatMul" in line} == {"3"}
    assert not any(session.eager) and kept_steps() == [0, 3]
    for ours, theirs in zip(session.model.get_weights(), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_run_f_stops_at_the_step_with_the_nan_and_shows_its_batch(session, debugging):
    x = X.copy()
    x[7, 1] = -1
    out, err = session(["run -f has_inf_or_nan", "run_info", "print_feed", "pf x[1]", "why", "c"], x)
    assert "step 3 is done" in err and "map/Sqrt_1:0" in err and kept_steps() == [3]
    assert "loss nan" in out and "x[1]  float32[2]" in out and "row 1: row 7 of from_tensor_slices" in out
    assert "found: map/Sqrt_1 made NaN in step 3" in out


def test_mistakes_keep_the_prompt_and_a_filter_that_never_passes_says_so(session):
    _, err = session(["run -t 0", "run -f has_nann", "run -n -f has_nan", "pf z", "rn", "run -f has_nan"])
    for message in ("from 1, not 0", "did you mean has_nan", "cannot go with -n", "it has x, y", "did you mean run"):
        assert message in err
    assert "no tensor passed has_nan" in err and kept_steps() == []


def test_exit_ends_the_program_and_leaves_the_model_unhooked(session):
    with pytest.raises(SystemExit):
        session(["run", "exit"])
    assert int(session.model.optimizer.iterations) == 1
    assert unwrapped(session.model.train_function) is session.model.train_function


def test_a_step_that_raises_can_be_looked_at_first(session, debugging, capsys):
    with pytest.raises(tf.errors.InvalidArgumentError, match="negative"):
        session(
            ["run -t 2", "why", "c"], X * (-1) ** (X > 0.4), check=lambda x: tf.debugging.check_numerics(x, "negative")
        )
    out, err = capsys.readouterr()
    assert "step 1 raised InvalidArgumentError" in err and "row 2 of from_tensor_slices" in out


def test_a_first_batch_that_raises_can_be_looked_at_too(session, debugging, capsys):
    with pytest.raises(tf.errors.InvalidArgumentError, match="negative"):
        session(["why", "c"], -X, check=lambda x: tf.debugging.check_numerics(x, "negative"))
    out, err = capsys.readouterr()
    assert "step 0 raised InvalidArgumentError" in err and "row 0 of from_tensor_slices" in out


def test_ctrl_c_comes_back_to_the_prompt_after_a_whole_step(session, monkeypatch):
    monkeypatch.setattr(console, "is_interactive", lambda: True)
    press = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: batch == 2 and signal.raise_signal(signal.SIGINT)
    )
    out, err = session(["run -f has_nan", "help ri", "run -t 50"], callbacks=[press])
    assert "step 2 is done" in err and kept_steps() == [2] and "run_info, ri: describe this step" in out
    assert "training has ended after 6 steps" in err and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_print_feed_takes_a_structure_or_a_part_of_it(monkeypatch, capsys):
    inputs = {name: keras.Input((1,), name=name) for name in "ab"}
    model = keras.Model(inputs, keras.layers.Dense(1)(inputs["a"] + inputs["b"]))
    model.compile("sgd", "mse")
    monkeypatch.setattr(sys, "stdin", io.StringIO("pf x\npf x['b'][1]\nexit\n"))
    with pytest.raises(SystemExit):
        model.fit({"a": X[:, :1], "b": X[:, 1:]}, X[:, 0], verbose=0, callbacks=[eagerdbg.keras.Prompt()])
    shown = [line.split()[0] for line in capsys.readouterr().out.splitlines() if "float32" in line]
    assert shown == ["x['a']", "x['b']", "x['b'][1]"]


def test_a_program_with_no_fit_is_told_so(capsys):
    EveryFit(patches := Patches(), eagerdbg.keras.Prompt)
    patches.undo()
    assert "did not call Keras's fit" in capsys.readouterr().err


def test_the_example_in_a_terminal():
    prompt = "eagerdbg> "
    session = in_terminal(ROOT / "examples/keras_prompt.py", "--prompt")
    session.expect(prompt)
    assert "paused before step 0" in session.before
    assert "x  float32[8, 1]" in ask(session, "print_feed", prompt)
    assert "step 5 is done" in ask(session, "run -f has_inf_or_nan", prompt)
    assert "row 43 of from_tensor_slices" in ask(session, "why", prompt)
    session.sendline("continue")
    assert ending(session)[0] == 0


def test_run_prompt_needs_no_change_to_the_script():
    source = """
        import keras, numpy as np
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(np.ones((8, 1)), np.ones(8), 2, 2, 0)
        print("trained", int(model.optimizer.iterations))
        """
    result = python("-m", "eagerdbg", "run", "--prompt", write("train.py", source), input="run -t 6\nri\npt MatMul_0\n")
    assert "step 5 is done, in epoch 2" in result.stdout and "trained 8" in result.stdout
