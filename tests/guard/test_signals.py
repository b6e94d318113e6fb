"""No handler and no other thread sees the variables of a step that the guard runs again."""

import signal
import sys
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import command, write
from support_guard import Loop, X, Y, guarding, small_model, spoiled, weights_of

import eagerdbg
from eagerdbg.guard.search import held_signals
from eagerdbg.guard.step import replayable


@pytest.fixture
def in_each_replayed_step(monkeypatch):
    """Takes a function, which is given the count of the steps that have run again."""

    def install(action):
        run, count = replayable.run_compiled, [0]

        def run_compiled(*arguments):
            count[0] += 1
            action(count[0])
            return run(*arguments)

        monkeypatch.setattr(replayable, "run_compiled", run_compiled)

    return install


@pytest.fixture
def on_sigterm():
    before = signal.getsignal(signal.SIGTERM)
    yield lambda handler: signal.signal(signal.SIGTERM, lambda *_: handler())
    signal.signal(signal.SIGTERM, before)


def sigterm_at(wanted):
    return lambda count: count == wanted and signal.raise_signal(signal.SIGTERM)


# Eight steps run again to find the faulty one. Then come the trials of its rows.
@pytest.mark.parametrize("moment", [1, 8, 11])
@pytest.mark.parametrize("on_fault", ["raise", "skip"])
def test_a_handler_saves_the_weights_from_before_the_faulty_step(
    moment, on_fault, in_each_replayed_step, on_sigterm, capsys
):
    loop = Loop()

    def preempted():
        tf.train.Checkpoint(scale=loop.scale, kernel=loop.kernel).write("preempted")
        sys.exit(0)

    on_sigterm(preempted)
    in_each_replayed_step(sigterm_at(moment))
    with pytest.raises(SystemExit), guarding(on_fault=on_fault):
        loop.run(spoiled(-1))
    restored = Loop()
    tf.train.Checkpoint(scale=restored.scale, kernel=restored.kernel).read("preempted")
    assert restored.weights == Loop().run(X[:28]).weights
    assert "training went non-finite in step 7; that step has been undone" in capsys.readouterr().err


def test_a_long_search_is_broken_off_and_the_handler_sees_the_real_state(
    in_each_replayed_step, on_sigterm, monkeypatch, capsys
):
    monkeypatch.setattr(held_signals, "LONGEST_WAIT_SECONDS", 0)
    model, seen, replayed = small_model(), [], []

    def preempted():
        seen.append(int(model.optimizer.iterations))
        raise TimeoutError("preempted")

    on_sigterm(preempted)
    in_each_replayed_step(lambda count: (replayed.append(count), sigterm_at(3)(count)))
    with pytest.raises(TimeoutError, match="preempted"), guarding():
        model.fit(spoiled(-1), Y, batch_size=4, shuffle=False, verbose=0)
    assert (seen, replayed, int(model.optimizer.iterations)) == ([8], [1, 2, 3], 8)
    assert "training went wrong by step 7, and the variables are as it left them" in capsys.readouterr().err


@pytest.mark.parametrize("wait", [0, 60])
def test_the_search_goes_on_after_a_handler_that_returns(wait, in_each_replayed_step, on_sigterm, monkeypatch):
    monkeypatch.setattr(held_signals, "LONGEST_WAIT_SECONDS", wait)
    loop, calls = Loop(), []
    on_sigterm(lambda: calls.append(loop.temperature.assign(2.0)))
    in_each_replayed_step(sigterm_at(3))
    with pytest.raises(eagerdbg.NonFiniteError) as caught, guarding():
        loop.run(spoiled(-1))
    assert (caught.value.step, caught.value.finding.origin.type, len(calls)) == (7, "Sqrt", 1)
    assert (loop.weights, float(loop.temperature)) == (Loop().run(X[:28]).weights, 2.0)


def test_ctrl_c_during_a_search_leaves_the_real_state(in_each_replayed_step):
    model = small_model()
    in_each_replayed_step(lambda count: count == 5 and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt), guarding():
        model.fit(spoiled(-1), Y, batch_size=4, shuffle=False, verbose=0)
    assert int(model.optimizer.iterations) == 8


@pytest.mark.parametrize("options", [{}, {"steps_per_execution": 4}, {"jit_compile": True}])
@pytest.mark.parametrize("value", [-1, 0], ids=["loss", "gradient"])
def test_another_thread_never_sees_an_earlier_step(options, value, in_each_replayed_step):
    def build():
        return small_model(keras, keras.layers.BatchNormalization, optimizer="adam", **options)

    model, seen = build(), []

    def look_from_another_thread(_):
        thread = threading.Thread(target=lambda: seen.append(int(model.optimizer.iterations)))
        thread.start()
        thread.join()

    in_each_replayed_step(look_from_another_thread)
    with guarding(on_fault="skip"):
        model.fit(spoiled(value), Y, batch_size=4, shuffle=False, verbose=0)
    assert len(seen) > 8 and min(seen) >= 7
    without = build()
    without.fit(np.delete(X, np.s_[28:32], 0), np.delete(Y, np.s_[28:32], 0), batch_size=4, shuffle=False, verbose=0)
    assert weights_of(model) == weights_of(without)


def test_a_job_preempted_at_its_fault_does_not_exit_as_a_success(in_each_replayed_step, on_sigterm, monkeypatch):
    for name in "argv", "path", "excepthook":
        monkeypatch.setattr(sys, name, getattr(sys, name))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(sys, "path", [".", *sys.path])
    on_sigterm(sys.exit)
    in_each_replayed_step(sigterm_at(2))
    write("train.py", "from support_guard import Loop, spoiled\nLoop().run(spoiled(-1))")
    with pytest.raises(SystemExit) as caught:
        command("run", "--guard", "train.py")
    assert caught.value.code == 1
    result = command("why")
    assert (result.status, result.out.splitlines()[0]) == (
        3,
        "unknown: the guard met a fault in step 7, and this folder has no trace of it",
    )
