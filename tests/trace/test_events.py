"""Events come back as the typed values that were written."""

import contextlib
from pathlib import Path

import pytest

import eagerdbg
from eagerdbg.analysis import overview
from eagerdbg.trace import events, folders, query, tfrecord
from eagerdbg.trace.formats import index
from eagerdbg.trace.formats.writer import FileSetWriter


class LossScaleUp(events.Event, kind="loss_scale_up"):
    scale: float


class LossScaleDown(events.Event, kind="loss_scale_down"):
    scale: float


def trace_with(*written, run=None):
    """Each is an event, or a kind and a body."""
    folder = folders.new_run(Path("runs"))
    with contextlib.closing(FileSetWriter(folders.prefix_in(folder, None), "2.x", run or {"mode": "health"})) as writer:
        for each in written:
            writer.event(*((each.kind, each.body()) if isinstance(each, events.Event) else each))
    return eagerdbg.load(folder)


@pytest.mark.parametrize(
    "event",
    [
        events.Notice("text", stopped=True, step=3),
        events.StageBuilt(1, "batch", ("a.py", 2), "int64[]", None, (0,)),
        events.StageCounts(((1, 2, 3, 4, 0.5),)),
        events.ElementFailed(1, "map(f)", ("a.py", 2), None, "[]", "ValueError: no"),
        events.ElementReturned(7, ((1, 0), None), 0),
        events.Backward(9, ((8, 0),), ((1, 0, 8, -1),), (events.GradientSource("w", (0, 0), False, None),)),
        events.End(4, events.RunError("ValueError", "no", ("note",), ("a.py", 2), ())),
    ],
    ids=lambda event: event.kind,
)
def test_an_event_is_read_as_it_was_written(event):
    trace = trace_with(event)
    assert (query.events(trace, type(event)), trace.damage) == ([event], [])


def test_long_kinds_are_kept_apart_also_in_the_cache(monkeypatch):
    monkeypatch.setattr(index, "_CACHE_FROM_BYTES", 0)
    scanned = trace_with(LossScaleUp(2.0), LossScaleDown(0.5))
    assert len(list(scanned.path.glob("*.index"))) == 1
    for trace in (scanned, eagerdbg.load(scanned.path)):
        assert query.events(trace, LossScaleUp) == [LossScaleUp(2.0)]
        assert query.events(trace, LossScaleDown) == [LossScaleDown(0.5)]


def test_a_cache_with_kinds_of_eight_bytes_is_not_used(monkeypatch):
    monkeypatch.setattr(index, "_CACHE_FROM_BYTES", 0)
    with monkeypatch.context() as earlier:
        earlier.setattr(index, "_CACHE_VERSION", 1)
        earlier.setattr(index, "kind_code", lambda kind: 0)
        path = trace_with(events.Notice("kept")).path
    assert eagerdbg.load(path).notices == ["kept"]


@pytest.mark.parametrize(
    "body",
    [[], {"ops": 1}, {"ops": "1", "error": None}, {"ops": 1, "error": {"type": "E", "message": "", "place": ["a"]}}],
)
def test_a_body_that_does_not_fit_is_damage(body):
    trace = trace_with(("end", body))
    (path,) = trace.path.glob("*.graphs")
    assert query.events(trace, events.End) == query.events(trace, events.End) == []
    assert trace.damage == [str(tfrecord.Damage(path.name, 0, tfrecord.DamageKind.MALFORMED))]


def test_keys_that_came_later_or_are_unknown_do_no_harm():
    stop = "recording stopped in step 1, after 2 ops: the disk is full"
    error = {"type": "ValueError", "message": "no", "colour": "red"}
    trace = trace_with(("notice", {"text": stop}), ("notice", {"text": "other"}), ("end", {"ops": 0, "error": error}))
    assert [(gap.kind, gap.text) for gap in overview.gaps(trace)] == [("stopped", stop)]
    assert (overview.ending(trace), trace.damage) == (events.RunError("ValueError", "no"), [])


@pytest.mark.parametrize(
    "note",
    [
        "eagerdbg: element 3 failed in map(parse) at a.py:2\n  source: a.csv, line 4",
        "eagerdbg: an element failed in map(parse), before step 7: a.csv, line 4",
    ],
)
def test_fields_that_an_earlier_release_wrote_only_as_text_are_filled_in(note):
    stage = {"id": 1, "name": "map(parse)", "place": ["a.py", 2], "spec": "", "size": None, "inputs": []}
    failed = {"in": 1, "stage": "map(parse)", "place": ["a.py", 2], "index": 3, "tag": "[]", "error": "KeyError: 1"}
    end = {"ops": 0, "error": {"type": "KeyError", "message": "1", "notes": [note]}}
    trace = trace_with(("stage", stage), ("failed", failed), ("end", end))
    assert [built.method for built in query.events(trace, events.StageBuilt)] == ["map"]
    (read,) = query.events(trace, events.ElementFailed)
    assert (read.error_type, read.has_function) == ("KeyError", True)
    assert eagerdbg.why(trace).summary == "element 3 raised KeyError in map(parse)"


def test_the_settings_of_the_run_are_typed():
    trace = trace_with(run={"mode": "full", "steps": 5, "argv": ["train.py"]})
    assert query.run(trace) == events.Run(mode="full", steps=5, argv=("train.py",), tensorflow="2.x")
