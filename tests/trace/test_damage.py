"""Whatever happened to the files, reading gives what is left or a clear error."""

import json
import shutil
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import assert_command_agrees, assert_command_refuses, command, recorded, status_of_why

import eagerdbg
from eagerdbg.trace import health, protos, tfrecord
from eagerdbg.trace.formats import index

KINDS = st.sampled_from(["ours", "tfdbg"])
SUFFIXES = st.sampled_from(["execution", "graphs", "stack_frames", "source_files", "metadata"])


def squares(count=6):
    return [tf.square(float(n)) for n in range(count)]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    tf.debugging.experimental.enable_dump_debug_info(str(folder / "tfdbg"), "FULL_TENSOR", -1)
    squares(), tf.function(tf.exp)(1.0)
    tf.debugging.experimental.disable_dump_debug_info()
    return {"ours": recorded(squares, dump_dir=folder, mode="full").path, "tfdbg": folder / "tfdbg"}


def copy_of(run, suffix):
    shutil.rmtree("a copy é", ignore_errors=True)
    return next(Path(shutil.copytree(run, "a copy é")).glob(f"*.{suffix}"))


def assert_commands_answer(folder, kind):
    for name in ("lt", "info", "ls"):
        assert_command_agrees([name], folder, lambda trace: 0)
    assert_command_agrees(["why"], folder, status_of_why)
    if kind == "ours":
        assert_command_agrees(["lp"], folder, lambda trace: 0)
    else:
        assert_command_refuses(["lp"], folder, "TensorFlow's dumps do not say how long ops took")
    names = [op.name for op in eagerdbg.load(folder).ops]
    for words in ["pt", "Square_3"], ["li", "-r", "Square_5"]:
        if words[-1] in names:
            assert_command_agrees(words, folder, lambda trace: 0)
        else:
            assert_command_refuses(words, folder, f"no op is named {words[-1]}")


def test_a_trace_cut_at_any_byte_opens_up_to_the_cut_and_says_so(originals):
    path = copy_of(originals["ours"], "execution")
    whole, starts = path.read_bytes(), [offset for offset, _ in tfrecord.Scanner(path)]
    for length in [*range(starts[1] + 20), *range(starts[1] + 20, len(whole), 37)]:
        path.write_bytes(whole[:length])
        trace = eagerdbg.load(path.parent)
        assert [op.outputs[0].value() for op in trace.ops] == [
            n * n for n in range(sum(s <= length for s in starts[1:]))
        ]
        assert ["cut short" in text for text in trace.damage] == [True] * (length not in starts)


@pytest.mark.parametrize("into_record", [0, 9, 40])
def test_a_bad_checksum_is_named_and_costs_one_op(originals, into_record):
    path = copy_of(originals["ours"], "execution")
    data, offset = bytearray(path.read_bytes()), [offset for offset, _ in tfrecord.Scanner(path)][2]
    data[offset + into_record] ^= 1
    path.write_bytes(data)
    result = command("lt", path.parent, "--json")
    assert [tensor["health"]["max"] for tensor in result.json] == [0, 1, 9, 16, 25]
    assert f"{path.name} has a bad checksum at offset {offset}" in result.err


def test_a_false_length_allocates_nothing(originals):
    path = copy_of(originals["ours"], "execution")
    path.write_bytes(path.read_bytes() + tfrecord.header(1 << 40) + struct.pack("<Q", 1 << 33) * 9)
    tracemalloc.start()
    try:
        assert len(eagerdbg.load(path.parent).ops) == 6
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@given(KINDS, SUFFIXES, st.randoms(use_true_random=False))
def test_a_changed_byte_is_reported_once_and_costs_only_its_record(originals, kind, suffix, random):
    path = copy_of(originals[kind], suffix)
    times = [op.time for op in eagerdbg.load(path.parent).ops]
    values = [0, 1, 4, 9, 16, 25]
    data, records = bytearray(path.read_bytes()), list(tfrecord.Scanner(path).events())
    changed = random.randrange(len(data))
    offset, event = [record for record in records if record[0] <= changed][-1]
    data[changed] ^= random.randrange(1, 256)
    path.write_bytes(data)
    trace = eagerdbg.load(path.parent)
    assert trace.damage == [f"{path.name} has a bad checksum at offset {offset}; that record was skipped"]
    if suffix == "execution":
        lost = times.index(event.wall_time)
        del times[lost], values[lost : lost + 1]
    assert [op.time for op in trace.ops] == times
    assert eagerdbg.why(trace).status == "unknown"
    if kind == "ours" and suffix != "graphs":  # That file says how to read the outputs.
        assert [tensor["health"]["max"] for tensor in command("lt", path.parent, "--json").json] == values
    assert_commands_answer(path.parent, kind)


@given(KINDS, SUFFIXES, st.randoms(use_true_random=False))
def test_nonsense_under_a_good_checksum_leaves_each_command_an_answer(originals, kind, suffix, random):
    path = copy_of(originals[kind], suffix)
    records = [bytearray(data) for _, data in tfrecord.Scanner(path)]
    record = random.choice(records)
    for _ in range(3):
        record[random.randrange(len(record))] = random.randrange(256)
    path.write_bytes(b"".join(tfrecord.frame(bytes(each)) for each in records))
    assert_commands_answer(path.parent, kind)


def test_a_newer_format_says_to_upgrade(originals):
    path = copy_of(originals["ours"], "metadata")
    event = protos.DebugEvent(event_body=json.dumps({"format": 99}))
    path.write_bytes(tfrecord.frame(event.SerializeToString()))
    result = command("lt", path.parent)
    assert result.status == 2 and "format 99" in result.err and "upgrade" in result.err


def test_the_index_is_a_cache_that_follows_a_growing_run(monkeypatch):
    monkeypatch.setattr(index, "_CACHE_FROM_BYTES", 0)
    maxima = lambda: [op.outputs[0].health.max for op in eagerdbg.load().ops]  # noqa: E731
    with eagerdbg.record() as run:
        squares(2)
        assert maxima() == maxima() == [0, 1]
        squares(3)
        assert maxima() == [0, 1, 0, 1, 4]
    (cache,) = run.path.glob("*.index")
    for spoil in (lambda: cache.write_bytes(cache.read_bytes()[:-200] + bytes(200)), cache.unlink):
        spoil()
        assert maxima() == [0, 1, 0, 1, 4]
    cache.unlink()
    cache.mkdir()  # Like a read-only folder, this makes writing it fail, even for root.
    assert maxima() == [0, 1, 0, 1, 4]


@given(
    arrays.arrays(st.sampled_from(["f2", "f4", "f8", "i1", "i8", "u8", "?"]), st.integers(0, 30)),
    st.sampled_from([1, 9000]),
)
def test_health_agrees_with_numpy(values, repeats):
    array = np.repeat(values, repeats)
    found, finite = health.health_of(array), array[np.isfinite(array)]
    assert (found.nan_count, found.inf_count) == (np.isnan(array).sum(), np.isinf(array).sum())
    assert (found.zero_count, found.negative_count) == ((finite == 0).sum(), (finite < 0).sum())
    if finite.size:
        assert (found.min, found.max) == (finite.min(), finite.max())
        scale = max(abs(found.min), abs(found.max)) or 1
        assert found.mean / scale == pytest.approx(
            (finite.astype(np.float64) / scale).mean(), abs=1e-3 if scale > 1e-30 else 1
        )
