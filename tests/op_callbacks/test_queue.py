"""The native core appends ops by way of a mapped queue and a thread. `.ci/sanitize` runs these too."""

import errno
import os
import resource
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import python, write
from support_cores import skip_unless_built, using
from tensorflow.python.debug.lib import debug_events_reader

import eagerdbg
from eagerdbg.op_callbacks import cores
from eagerdbg.trace import queued, tfrecord
from eagerdbg.trace.formats import index
from eagerdbg.trace.formats.writer import FileSetWriter
from eagerdbg.trace.tfrecord import DamageKind, Scanner

FILE, QUEUE = Path("run.execution"), Path("run.execution.queue")
CAPACITY = 300_000
#: The start of a program that does without TensorFlow.
WRITER = f"""
import os, signal
from pathlib import Path
from eagerdbg._native import core
from eagerdbg.trace import tfrecord
from eagerdbg.trace.formats.writer import FileSetWriter

writer = FileSetWriter(Path("run"), "2.x", {{}})
writer.queue_ops(core.Queue, {CAPACITY})

def append(numbers):
    for n in numbers:
        writer.append("execution", tfrecord.frame(b"%d," % n * (1 + n % 97)))
"""


def content(n):
    return b"%d," % n * (1 + n % 97)


def new_writer(prefix=Path("run"), capacity=CAPACITY):
    writer = FileSetWriter(prefix, "2.x", {})
    writer.queue_ops(cores.NativeCore().queue, capacity)
    return writer


def append(writer, numbers):
    for n in numbers:
        writer.append("execution", tfrecord.frame(content(n)))


def scan(file=FILE):
    scanner = Scanner(file)
    return [data for _, data in scanner], [each.kind for each in scanner.damage]


def started(program):
    return subprocess.Popen([sys.executable, "-c", WRITER + textwrap.dedent(program)], stderr=subprocess.DEVNULL)


@pytest.fixture(autouse=True)
def _where_files_are_mapped():
    skip_unless_built()
    writer = new_writer()
    append(writer, range(1000))
    is_queued = QUEUE.exists()
    writer.close()
    for file in Path().glob("run.*"):
        file.unlink()
    if not is_queued:
        kind = subprocess.run(["stat", "-f", "-c", "%T", "."], capture_output=True, text=True, check=False).stdout
        assert kind.strip() not in ("ext2/ext3", "tmpfs")
        pytest.skip("this file system is not mapped")


@settings(max_examples=60)
@given(
    st.sampled_from([0, 1000, 4099, CAPACITY]),
    st.lists(st.tuples(st.sampled_from([0, 1, 483, 2000, 149_984, 200_000]), st.integers(1, 20), st.booleans())),
)
def test_the_file_reads_and_ends_up_as_if_each_record_had_been_written(capacity, rows):
    random, records = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory(dir=".") as folder:
        writer, file = new_writer(Path(folder, "run"), capacity), Path(folder, FILE)
        append(writer, range(1000))
        records += map(content, range(1000))
        for size, count, in_pieces in rows[:8]:
            for _ in range(count):
                records.append(random.bytes(size))
                framed = tfrecord.frame(records[-1])
                if in_pieces:
                    writer.append_pieces("execution", [framed[:5], framed[5:]])
                else:
                    writer.append("execution", framed)
        assert scan(file) == (records, [])
        writer.close()
        assert file.read_bytes() == b"".join(map(tfrecord.frame, records))
        assert not Path(folder, QUEUE).exists()


def test_the_file_catches_up_while_the_program_does_something_else():
    writer = new_writer()
    append(writer, range(1000))
    whole, deadline = b"".join(tfrecord.frame(content(n)) for n in range(1000)), time.monotonic() + 60
    while FILE.read_bytes() != whole and time.monotonic() < deadline:
        time.sleep(0.01)
    assert (FILE.read_bytes(), QUEUE.stat().st_size) == (whole, 4096 + CAPACITY)
    writer.close()


def test_a_reader_that_follows_the_writer_sees_each_record_once_and_no_damage():
    process = started("append(range(150_000)); writer.close()")
    scanner, seen, is_running = Scanner(FILE), [], True
    while is_running:
        is_running = process.poll() is None
        seen += [data for _, data in scanner] if FILE.exists() else []
    # Until there is a queue, a record can be seen in part.
    assert [each for each in scanner.damage if each.kind is not DamageKind.CUT] == []
    assert seen == list(map(content, range(150_000)))


@pytest.mark.parametrize("count", [1000, 5000, 5300])
def test_a_killed_writer_loses_nothing(count):
    assert started(f"append(range({count})); os.kill(os.getpid(), signal.SIGKILL)").wait() == -signal.SIGKILL
    # However far the thread had come.
    whole = sum(len(tfrecord.frame(content(n))) for n in range(count))
    os.truncate(FILE, min(FILE.stat().st_size, whole - 50_001))
    assert scan() == (list(map(content, range(count))), [])


def test_a_queue_that_does_not_join_its_file_is_not_read():
    started("append(range(5000)); os.kill(os.getpid(), signal.SIGKILL)").wait()
    os.truncate(FILE, len(tfrecord.frame(content(0))) + 5)
    assert scan() == ([content(0)], [DamageKind.CUT])


def test_a_file_that_cannot_grow_gives_an_error_and_loses_no_record_that_was_taken():
    writer, before, taken = new_writer(), resource.getrlimit(resource.RLIMIT_FSIZE), []
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, before[1]))
    try:
        with pytest.raises(OSError) as caught:
            for n in range(5000):
                append(writer, [n])
                taken.append(content(n))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        writer.close()
    assert (caught.value.errno, FILE.stat().st_size) == (errno.EFBIG, 400_000)
    assert scan() == (taken, [])


def test_without_room_for_a_queue_each_record_is_written():
    writer, before = new_writer(capacity=10_000_000), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5_000_000, before[1]))
    try:
        append(writer, range(5000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (QUEUE.exists(), FILE.stat().st_size) == (False, sum(len(content(n)) + 16 for n in range(5000)))
    writer.close()


@pytest.mark.parametrize("first", ["", "import faulthandler; faulthandler.enable()"])
def test_a_queue_that_somebody_empties_gives_an_error_and_does_not_end_the_program(first):
    program = f"""
        {first}
        append(range(5000))
        writer.queue.flush()
        os.truncate("run.execution.queue", 0)
        try:
            append(range(5000, 9000))
        except OSError:
            writer.close()
            raise SystemExit(7)
    """
    assert started(program).wait() == 7
    assert scan() == (list(map(content, range(5000))), [])


def test_the_thread_takes_no_signal_and_ends_with_the_writer():
    tasks = Path("/proc/self/task")
    earlier, writer = set(tasks.iterdir()), new_writer()
    append(writer, range(1000))
    (thread,) = set(tasks.iterdir()) - earlier
    blocked = int((thread / "status").read_text().split("SigBlk:")[1].split()[0], 16)
    assert all(blocked >> (number - 1) & 1 for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM))
    writer.close()
    deadline = time.monotonic() + 60
    while thread.exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not thread.exists()


@pytest.mark.parametrize("fault", ["own[0]", "os.kill(os.getpid(), signal.SIGBUS)"])
def test_a_bus_error_of_the_programs_own_still_ends_it(fault):
    program = f"""
        import mmap, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGBUS, signal.SIG_DFL)
        append(range(5000))
        file = open("own", "w+b")
        file.truncate(4096)
        own = mmap.mmap(file.fileno(), 4096)
        file.truncate(0)
        {fault}
    """
    assert started(program).wait() == -signal.SIGBUS


def test_a_forked_child_leaves_the_file_to_its_parent():
    program = """
        append(range(5000))
        reading, writing = os.pipe()
        if os.fork() == 0:
            os.read(reading, 1)
            writer.close()
            os._exit(0)
        append(range(5000, 6000))
        os.write(writing, b"x")
        os.wait()
        append(range(6000, 7000))
        writer.close()
    """
    assert started(program).wait() == 0
    assert scan() == (list(map(content, range(7000))), [])


def test_a_run_is_read_while_it_goes_on_and_by_tensorflow_when_it_has_ended(monkeypatch):
    monkeypatch.setattr(index, "_CACHE_FROM_BYTES", 0)
    x, seen = tf.range(5000.0), []
    with using("native"), eagerdbg.record(mode="full") as run:
        for count in 40, 1, 1:
            for _ in range(count):
                x = tf.negative(x)
            trace = eagerdbg.load(run.path)
            seen.append((len(trace.ops), trace.damage, trace.ops[-1].outputs[0].value()[1]))
        assert list(run.path.glob("*.queue"))
    assert seen == [(40, [], 1), (41, [], -1), (42, [], 1)]
    assert not list(run.path.glob("*.queue"))
    with debug_events_reader.DebugDataReader(str(run.path)) as reader:
        reader.update()
        assert [reader.execution_to_tensor_values(each)[0][1] for each in reader.executions()] == [-1, 1] * 21


def test_a_worker_that_never_stops_its_recording_leaves_all_ops_for_tensorflow():
    script = """
        import multiprocessing, eagerdbg, tensorflow as tf

        def work():
            eagerdbg.record("worker").start()
            for n in range(3000):
                tf.square(n)

        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """
    assert python(write("forks.py", script)).returncode == 0
    (file,) = Path("worker").glob("*/*.execution")
    assert sum(1 for _ in tf.data.TFRecordDataset(str(file))) == 3000


def test_a_disk_that_fails_after_the_last_op_costs_one_warning_and_no_op():
    x = tf.range(5000.0)
    warns = pytest.warns(eagerdbg.RecordingWarning, match="No space left")
    with using("native"), warns as caught, eagerdbg.record(mode="full") as run, open("/dev/full", "wb") as full:
        for n in range(40):
            if n == 39:
                (file,) = run.path.glob("*.execution")
                while file.stat().st_size < queued.size_of(file):
                    time.sleep(0.01)
                os.dup2(full.fileno(), run._recorder.writer._files["execution"])
            tf.negative(x)
    trace = eagerdbg.load(run.path)
    assert (len(trace.ops), trace.damage, len(caught)) == (40, [], 1)


def test_a_trace_that_drops_its_oldest_ops_goes_on_through_its_queue():
    x = tf.constant(1.0)
    warns = pytest.warns(eagerdbg.RecordingWarning, match="drops its oldest ops")
    with using("native"), warns, eagerdbg.record(max_bytes=1_000_000) as run:
        while not run._recorder._keeper.dropped_ops:
            tf.negative(x)
        for _ in range(300):
            tf.square(x)
        assert list(run.path.glob("*.queue"))
        meanwhile = [op.type for op in eagerdbg.load(run.path).ops]
    trace = eagerdbg.load(run.path)
    assert [op.type for op in trace.ops] == meanwhile
    assert (meanwhile[-301:], trace.damage) == (["Neg"] + ["Square"] * 300, [])
    assert len(trace.ops) == run.op_count - run._recorder._keeper.dropped_ops
