"""What a guarded run leaves in the dump directory, and where it goes when that is full."""

import errno
import os
import stat
import tempfile
from pathlib import Path

import pytest
from support import command
from support_guard import Loop, X, Y, fault_of, guarding, small_model, spoiled

import eagerdbg
from eagerdbg.replay import writer
from eagerdbg.trace import folders


def with_enable_guard():
    with guarding():
        Loop().run()


def with_the_callback():
    small_model().fit(X, Y, batch_size=4, verbose=0, callbacks=[eagerdbg.keras.Guard()])


def with_a_guarded_step():
    loop = Loop()
    loop.step = eagerdbg.guard(loop.step)
    loop.run()
    del loop.step


@pytest.mark.parametrize("train", [with_enable_guard, with_the_callback, with_a_guarded_step])
def test_after_a_healthy_run_no_command_shows_the_fault_of_the_run_before(train):
    faulty = fault_of(lambda: Loop().run(spoiled(-1))).trace_path
    train()
    train()
    assert command("why")[:2] == (0, "clean: the guard found no fault in 12 steps\n")
    assert command("report", "--json").json["status"] == "clean"
    assert "Sqrt" not in Path("report.html").read_text()
    assert command("diagnose").status == 0
    assert (len(os.listdir("eagerdbg_dumps")), command("why", faulty).status) == (2, 1)


def test_a_guarded_run_that_has_not_ended_or_has_not_trained_is_not_clean():
    os.mkdir("eagerdbg_dumps")
    with guarding():
        Loop().run()
        assert "still going or was killed" in eagerdbg.why().cause
    with guarding():
        pass
    assert command("why")[:1] == (3,)
    with pytest.raises(KeyboardInterrupt), guarding():
        Loop().run()
        raise KeyboardInterrupt
    assert (command("why").status, "interrupted" in eagerdbg.why().cause) == (3, True)


@pytest.mark.parametrize("on_fault", ["raise", "skip"])
def test_a_run_with_a_fault_leaves_only_the_folder_of_that_fault(on_fault):
    os.mkdir("eagerdbg_dumps")
    try:
        with guarding(on_fault=on_fault):
            Loop().run(spoiled(-1))
    except eagerdbg.NonFiniteError:
        assert on_fault == "raise"
    assert (len(os.listdir("eagerdbg_dumps")), eagerdbg.why().origin.type) == (1, "Sqrt")


def disk_is_full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_the_notice_of_a_skipped_step_names_the_file_that_was_not_saved(monkeypatch, capsys):
    monkeypatch.setattr(writer, "save", disk_is_full)
    with guarding(on_fault="skip"):
        Loop().run(spoiled(-1))
    notice = capsys.readouterr().err.splitlines()[0]
    assert notice.endswith("step.zip was not saved: No space left on device") and "saved in" not in notice


def test_the_folder_that_stands_in_for_a_full_one_is_private(monkeypatch, tmp_path):
    shared, new_run = tmp_path / "shared", folders.new_run
    shared.mkdir(0o777)
    monkeypatch.setattr(tempfile, "tempdir", str(shared))
    monkeypatch.setattr(
        folders, "new_run", lambda at, *rest: (new_run if shared in at.parents else disk_is_full)(at, *rest)
    )
    path = fault_of(lambda: Loop().run(spoiled(-1))).trace_path
    assert (path / "step.zip").exists() and path.parent.parent == shared
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
