"""The native core appends ops through a mapping of the file's end. `.ci/sanitize` runs these too."""

import errno
import os
import resource
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import tensorflow as tf
from support_cores import skip_unless_built, using
from tensorflow.python.debug.lib import debug_events_reader

import eagerdbg
from eagerdbg.op_callbacks import cores
from eagerdbg.trace import tfrecord
from eagerdbg.trace.formats import index
from eagerdbg.trace.formats.writer import FileSetWriter
from eagerdbg.trace.tfrecord import RESERVED_STEP, DamageKind, Scanner

FILE = Path("run.execution")
#: The start of a program that does without TensorFlow.
WRITER = """
import os, signal
from pathlib import Path
from eagerdbg._native import core
from eagerdbg.trace import tfrecord
from eagerdbg.trace.formats.writer import FileSetWriter

writer = FileSetWriter(Path("run"), "2.x", {})
writer.ops_end = core.MappedEnd(writer.descriptor("execution"))

def append(numbers):
    for n in numbers:
        writer.append("execution", tfrecord.frame(b"%d," % n * (1 + n % 97)))
"""


def content(n):
    return b"%d," % n * (1 + n % 97)


def new_writer():
    writer = FileSetWriter(Path("run"), "2.x", {})
    writer.ops_end = cores.NativeCore().mapped_end(writer.descriptor("execution"))
    return writer


def append(writer, numbers):
    for n in numbers:
        writer.append("execution", tfrecord.frame(content(n)))


def scan():
    scanner = Scanner(FILE)
    return [data for _, data in scanner], [each.kind for each in scanner.damage]


def started(program):
    return subprocess.Popen([sys.executable, "-c", WRITER + textwrap.dedent(program)], stderr=subprocess.DEVNULL)


@pytest.fixture(autouse=True)
def _where_files_are_mapped():
    skip_unless_built()
    writer = new_writer()
    append(writer, range(300))
    size = FILE.stat().st_size
    writer.close()
    for file in Path().glob("run.*"):
        file.unlink()
    if size != RESERVED_STEP:
        kind = subprocess.run(["stat", "-f", "-c", "%T", "."], capture_output=True, text=True, check=False).stdout
        assert kind.strip() not in ("ext2/ext3", "tmpfs")
        pytest.skip("this file system is not mapped")


def test_the_file_ends_up_as_if_each_record_had_been_written():
    large = tfrecord.frame(bytes(100_000))
    writer = new_writer()
    append(writer, range(3000))
    assert scan() == (list(map(content, range(3000))), [])
    writer.append("execution", large)
    append(writer, range(3000))
    writer.append_pieces("execution", [large[:5], large[5:]])
    append(writer, range(3000))
    writer.close()
    assert FILE.read_bytes() == large.join([b"".join(tfrecord.frame(content(n)) for n in range(3000))] * 3)


def test_a_reader_that_follows_the_writer_sees_each_record_once_and_no_damage():
    process = started("append(range(150_000)); writer.close()")
    scanner, seen, is_running = Scanner(FILE), [], True
    while is_running:
        is_running = process.poll() is None
        seen += [data for _, data in scanner] if FILE.exists() else []
    # A record that is written by `write` can be seen in part, as ever.
    assert [each for each in scanner.damage if each.kind is not DamageKind.CUT] == []
    assert seen == list(map(content, range(150_000)))


def test_a_killed_writer_loses_nothing():
    assert started("append(range(5000)); os.kill(os.getpid(), signal.SIGKILL)").wait() == -signal.SIGKILL
    assert FILE.stat().st_size % RESERVED_STEP == 0
    assert scan() == (list(map(content, range(5000))), [])


@pytest.mark.parametrize(
    ("end", "fills", "damage"),
    [
        (bytes(8) + tfrecord.frame(b"begun")[8:], True, []),
        (bytes(100) + tfrecord.frame(b"later"), True, [DamageKind.CHECKSUM]),
        (b"rubbish", True, [DamageKind.CHECKSUM]),
        (bytes(4096), False, [DamageKind.CHECKSUM]),
    ],
)
def test_only_a_reserved_end_passes_for_no_damage(end, fills, damage):
    FILE.write_bytes((tfrecord.frame(b"first") + end).ljust(RESERVED_STEP * fills, b"\0"))
    assert scan() == ([b"first", b"later"] if b"later" in end else [b"first"], damage)


def test_a_file_that_cannot_grow_gives_an_error_and_keeps_its_records():
    writer, before = new_writer(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, before[1]))
    try:
        with pytest.raises(OSError) as caught:
            append(writer, range(5000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        writer.close()
    records, damage = scan()
    assert (caught.value.errno, FILE.stat().st_size, damage) == (errno.EFBIG, 400_000, [DamageKind.CUT])
    assert records == list(map(content, range(len(records))))


@pytest.mark.parametrize("first", ["", "import faulthandler; faulthandler.enable()"])
def test_a_file_that_somebody_empties_does_not_end_the_program(first):
    program = f"{first}\nappend(range(500)); os.truncate('run.execution', 0); append(range(5000)); writer.close()"
    assert started(program).wait() == 0
    assert scan() == (list(map(content, range(5000))), [])


@pytest.mark.parametrize("fault", ["own[0]", "os.kill(os.getpid(), signal.SIGBUS)"])
def test_a_bus_error_of_the_programs_own_still_ends_it(fault):
    program = f"""
        import mmap, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGBUS, signal.SIG_DFL)
        append(range(500))
        file = open("own", "w+b")
        file.truncate(4096)
        own = mmap.mmap(file.fileno(), 4096)
        file.truncate(0)
        {fault}
    """
    assert started(program).wait() == -signal.SIGBUS


def test_a_forked_child_leaves_the_file_to_its_parent():
    program = """
        append(range(500))
        reading, writing = os.pipe()
        if os.fork() == 0:
            os.read(reading, 1)
            writer.close()
            os._exit(0)
        append(range(500, 600))
        os.write(writing, b"x")
        os.wait()
        append(range(600, 700))
        writer.close()
    """
    assert started(program).wait() == 0
    assert scan() == (list(map(content, range(700))), [])


def test_a_run_is_read_while_it_goes_on_and_by_tensorflow_when_it_has_ended(monkeypatch):
    monkeypatch.setattr(index, "_CACHE_FROM_BYTES", 0)
    x, seen = tf.constant(1.0), []
    with using("native"), eagerdbg.record() as run:
        (file,) = run.path.glob("*.execution")
        for count in 400, 1, 1:
            for _ in range(count):
                tf.negative(x)
            trace = eagerdbg.load(run.path)
            seen.append((len(trace.ops), trace.damage, file.stat().st_size))
    assert seen == [(count, [], RESERVED_STEP) for count in (400, 401, 402)]
    assert sum(1 for _ in tf.data.TFRecordDataset(os.fspath(file))) == 402
    with debug_events_reader.DebugDataReader(str(run.path)) as reader:
        reader.update()
        assert len(reader.executions(digest=True)) == len(eagerdbg.load(run.path).ops) == 402


def test_a_trace_that_drops_its_oldest_ops_goes_on_being_mapped():
    x = tf.constant(1.0)
    warns = pytest.warns(eagerdbg.RecordingWarning, match="drops its oldest ops")
    with using("native"), warns, eagerdbg.record(max_bytes=1_000_000) as run:
        (file,) = run.path.glob("*.execution")
        while not run._recorder._keeper.dropped_ops:
            tf.negative(x)
        for _ in range(300):
            tf.square(x)
        assert file.stat().st_size % RESERVED_STEP == 0
    trace = eagerdbg.load(run.path)
    assert ([op.type for op in trace.ops][-301:], trace.damage) == (["Neg"] + ["Square"] * 300, [])
    assert len(trace.ops) == run.op_count - run._recorder._keeper.dropped_ops
