"""The history of a guarded run, and what is read from it."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tf_keras
from hypothesis import given, settings
from hypothesis import strategies as st
from support import command
from support_guard import Loop, X, Y, fault_of, guarding, small_model, spoiled

import eagerdbg
from eagerdbg.guard.history import run_record, step_log
from eagerdbg.trace import history, thinning
from eagerdbg.trace.history import Block, History

GOLDEN = Path(__file__).parent / "golden"
INPUTS = np.random.default_rng(0).normal(size=(640, 4)).astype("float32")
TARGETS = INPUTS @ np.arange(1, 5, dtype="float32")[:, None] + 0.1 * INPUTS[::-1, :1]


def curve(name):
    rows = command("history", name, "--json").json
    return [row["step"] for row in rows], [row["value"] for row in rows]


def problems():
    return [(problem.kind, problem.step) for problem in eagerdbg.diagnose(eagerdbg.load()).problems]


def regress(rate, epochs, library=keras):
    """Twenty steps to the epoch. `rate` is a schedule of the optimizer's, or a function of the epoch."""
    library.utils.set_random_seed(0)
    is_schedule = isinstance(rate, library.optimizers.schedules.LearningRateSchedule)
    model = library.Sequential([library.Input((4,)), library.layers.Dense(1)])
    model.compile(library.optimizers.SGD(rate if is_schedule else 0.01), "mse")
    callbacks = [] if is_schedule else [library.callbacks.LearningRateScheduler(lambda epoch, _: rate(epoch))]
    model.fit(INPUTS, TARGETS, 32, epochs, verbose=0, callbacks=callbacks)


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_fit_leaves_each_steps_own_loss_and_not_the_mean_of_its_epoch(library):
    plain = small_model(library)
    expected = []
    for x, y in zip(np.split(X, 12), np.split(Y, 12), strict=True):
        expected.append(np.mean(np.square(plain(x) - y)))
        plain.train_on_batch(x, y)
    with guarding():
        model = small_model(library, metrics=["mae"])
        model.fit(X, Y, 4, shuffle=False, verbose=0)
    steps, losses = curve("loss")
    assert steps == list(range(12))
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    np.testing.assert_allclose(curve("mean loss")[1][-1], np.mean(expected), rtol=1e-4)
    np.testing.assert_allclose(curve("learning_rate")[1], 0.01)
    np.testing.assert_allclose(curve("kernel")[1][-1], np.abs(model.layers[-1].get_weights()[0]).max())
    assert all(len(curve(name)[0]) == 12 for name in ("mae", "seconds", "memory"))
    assert (command("diagnose").status, command("status", "--json").json["state"]) == (0, "ended")


@pytest.mark.parametrize("compiled", [True, False])
def test_a_custom_loop_leaves_its_loss_and_its_settings(compiled):
    with guarding():
        loop = Loop(compiled=compiled)
        first = loop.run(X[:8], Y[:8]).losses
        loop.temperature.assign(2.0)
        losses = first + loop.run(X[:8], Y[:8]).losses
    np.testing.assert_allclose(curve("loss")[1], losses, rtol=1e-6)
    assert curve("temperature") == ([0, 1, 2, 3], [1, 1, 2, 2])
    unknown = command("history", "accuracy")
    assert unknown.status == 2 and "it has seconds, wait, memory, temperature, loss" in unknown.err


def test_a_nan_is_dated_from_the_step_in_which_the_rate_jumped():
    finding = fault_of(lambda: regress(lambda epoch: 0.01 if epoch < 5 else 1.3, 40)).finding
    assert finding.summary.startswith("the weights diverged from step 100,")
    assert finding.cause.startswith("learning_rate went from 0.01 to 1.3 in step 100")
    assert finding.sources == ()
    assert problems()[0] == ("setting_changed", 100)
    assert command("status", "--json").json["state"] == "failed"


@pytest.mark.parametrize("library", [keras, tf_keras])
@pytest.mark.parametrize("in_step", [False, True])
def test_so_is_a_loss_that_stays_finite(library, in_step, capsys):
    schedule = library.optimizers.schedules.PiecewiseConstantDecay([99], [0.01, 1.02])
    with guarding():
        regress(schedule if in_step else lambda epoch: 0.01 if epoch < 5 else 1.02, 9, library)
    assert problems() == [("setting_changed", 100)]
    assert "setting_changed" in capsys.readouterr().err


def test_a_rate_that_was_too_high_all_along_is_no_change():
    with guarding():
        regress(lambda epoch: 1.02, 5)
    assert [kind for kind, _ in problems()] == ["diverging"]


HEALTHY = {
    "a warm-up in stairs": lambda epoch: min(0.0001 * 4**epoch, 0.1),
    "cycles": lambda epoch: [0.3, 0.03, 0.001][epoch % 3],
    "restarts": keras.optimizers.schedules.CosineDecayRestarts(0.3, 45, t_mul=1.0),
    "a decay": lambda epoch: 0.1 * 0.1 ** (epoch // 3),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_schedule_is_no_problem(name, capsys):
    with guarding():
        regress(HEALTHY[name], 10)
    assert problems() == [] and capsys.readouterr().err.splitlines() == ["eagerdbg: guarded 200 steps"]


def test_each_of_the_guards_folders_leads_to_a_report_with_every_skip():
    rows = [5, 9, 17, 21, 29, 33, 41]
    with guarding(on_fault="skip"):
        Loop().run(spoiled(-1, *rows))
    folders = sorted(Path("eagerdbg_dumps").iterdir())
    assert len(folders) == 5
    for folder in folders[0], folders[-1]:
        assert command("report", folder).status == 0
        marked = re.findall(r'<tr class="skip"><td>(\d+)<', Path("report.html").read_text())
        assert marked == [str(row // 4) for row in rows]
        assert command("status", folder, "--json").json["skipped"] == 7


def test_a_report_without_values_draws_no_loss():
    with guarding():
        Loop().run()
    for flags, has_loss in ([], True), (["--no-values"], False):
        command("report", *flags)
        page = Path("report.html").read_text()
        assert ('aria-label="loss' in page, 'aria-label="memory' in page) == (has_loss, True)


def test_a_long_history_stays_within_its_size(monkeypatch):
    monkeypatch.setattr(run_record, "MOST_BYTES", 20_000)
    with guarding():
        loop = Loop()
        for _ in range(100):
            loop.run()
    assert (eagerdbg.load().path / history.FILE).stat().st_size <= 20_000
    assert curve("loss")[0][-3:] == [1197, 1198, 1199]


@settings(max_examples=15)
@given(st.integers(0, 49_999), st.integers(1, 49_999), st.sampled_from([1e3, np.nan, -50]))
def test_thinning_keeps_a_spike_and_both_sides_of_a_change(spike, change, value):
    steps = np.arange(50_000.0)
    loss = np.random.default_rng(0).random(len(steps))
    loss[spike] = value
    columns = {"step": steps, "time": steps, "loss": loss, "setting:rate": np.where(steps < change, 0.1, 0.11)}
    whole = History([Block(0, columns)])
    for _ in range(2):
        Path("thin").write_text("".join(thinning.lines(whole, 40_000)))
        whole = History.read(Path("thin"))
    assert Path("thin").stat().st_size < 40_000
    assert {spike, change - 1, change, 49_999} <= set(next(whole.curves()).steps.tolist())


def test_a_history_of_format_1_is_read_and_a_cut_or_later_one_is_told_apart():
    folder = GOLDEN / "history_format_1"
    assert [row["step"] for row in command("history", "loss", folder, "--json").json] == list(range(30))
    found = command("diagnose", folder, "--json").json["problems"]
    assert [(problem["kind"], problem["step"]) for problem in found] == [("setting_changed", 15)]
    assert command("status", folder, "--json").json["state"] == "ended"
    text = (folder / history.FILE).read_text()
    Path("cut").write_text(text + '{"series":0,"col')
    assert History.read(Path("cut")).damaged == 0
    Path("later").write_text(json.dumps({"format": 2}) + "\n" + text)
    with pytest.raises(eagerdbg.errors.TraceError, match="history format 2; upgrade"):
        History.read(Path("later"))


def test_the_steps_that_a_resumed_run_passes_over_leave_nothing_in_the_log(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(step_log, "time", clock)
    now = 0
    log = step_log.StepLog(run_record.RunRecord(None))
    key = Loop
    log.series(key)
    size = sum(map(sys.getsizeof, vars(log).values()))
    while now < 1000:
        now += 1
        series = log.series(key)
    assert sum(map(sys.getsizeof, vars(log).values())) == size
    now += 2
    log.rows.append((log.stamp(series, 1000), {}, None, 1))
    log.write()
    assert [seconds for seconds, _, _ in log.recent] == [2]
