"""Our commands against TensorFlow's reader and analyzer, on a small trace and on large ones."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import in_turns, seconds

RECORD = """
import sys, eagerdbg, tensorflow as tf
count, x = int(sys.argv[2]), tf.ones([8, 8])
with eagerdbg.record(sys.argv[1], sys.argv[3]) as run:
    for n in range(count - 1):
        x = tf.raw_ops.Tanh(x=x)
        if n % 200 == 199:
            run.next_step()
    tf.math.log(0.0)
"""
STOCK_READER = """
import glob, sys, time
from tensorflow.python.debug.lib.debug_events_reader import DebugDataReader
reader, started = DebugDataReader(glob.glob(sys.argv[1] + "/*")[0]), time.perf_counter()
reader.update()
print(time.perf_counter() - started)
"""


def python(*arguments):
    """The seconds, the peak megabytes and the output of one process."""
    results = []

    def run():
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([sys.executable, *map(str, arguments)], **pipes) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        assert output and os.waitstatus_to_exitcode(status) in (0, 1), arguments
        results.extend([usage.ru_maxrss / 1024, output])

    return seconds(run), *results


def record(folder, count, mode):
    subprocess.run([sys.executable, "-c", RECORD, folder, str(count), mode], check=True, capture_output=True)


def start_up(folder):
    record(folder / "small", 20, "full")
    python("-m", "eagerdbg", "export", folder / "small", "--to", "tfdbg1", "-o", folder / "v1")
    analyzer = "tensorflow.python.debug.cli.offline_analyzer", f"--dump_dir={next((folder / 'v1').iterdir())}"
    times = in_turns(
        {
            "stock": lambda: python("-m", *analyzer)[0],
            "lt": lambda: python("-m", "eagerdbg", "lt", folder / "small")[0],
        },
        rounds=3,
    )
    print(f"small trace: lt {times['lt']:.2f} s, 1/{times['stock'] / times['lt']:.0f} of the stock analyzer's start")


def large(folder, count):
    record(folder, count, "health")
    stock = float(python("-c", STOCK_READER, folder)[2])
    print(f"{count:,} ops: DebugDataReader.update() {stock:.1f} s")
    later = ["lt", "-f", "has_inf_or_nan"], ["ni", "Tanh_7"], ["pt", "Tanh_7", "-s"], ["why"]
    for label, words in [("first open", later[0]), *((" ".join(words), words) for words in later)]:
        time, megabytes, _ = python("-m", "eagerdbg", *words, folder)
        print(f"  {label:<22}{time:6.2f} s  {time / stock:.3f}x  {megabytes:4.0f} MB")
    time, megabytes, _ = python("-m", "eagerdbg", "report", folder, "-o", page := folder / "report.html")
    print(f"  {'report':<22}{time:6.2f} s  {time / stock:.3f}x  {megabytes:4.0f} MB", end="; ")
    print(f"the page has {page.stat().st_size / 1e6:.1f} MB")


with tempfile.TemporaryDirectory() as root:
    start_up(Path(root))
    for count in (100_000, 1_000_000):
        large(Path(root, str(count)), count)
