"""`eagerdbg run`, with `python` itself as the oracle."""

import shlex
import signal
from pathlib import Path

import pytest
from support import ROOT, command, ops_of, python, write

import eagerdbg

REPORT = """
import atexit, pickle, sys, threading, time
import sibling
class Mine: pass
print(__name__, __file__, __package__, __spec__ and __spec__.name, type(__loader__).__name__, sorted(globals()))
print(sys.argv, sys.path[0], sys.modules["__main__"].Mine is Mine, len(pickle.dumps(Mine())))
print("tensorflow" in sys.modules)
atexit.register(print, "at exit")
threading.Thread(target=lambda: (time.sleep(0.2), print("late"))).start()
"""


def run(*arguments, **options):
    return python("-m", "eagerdbg", "run", *arguments, **options)


def without_notices(text):
    return [line for line in text.splitlines() if not line.startswith("eagerdbg: ")]


@pytest.mark.parametrize(
    "words", [["app/main.py", "--mode", "x", "-m", "--", "y"], ["app"], ["-m", "app.main", "--pdb"], ["-m", "app"]]
)
def test_a_program_sees_what_it_sees_under_python(words):
    Path("app").mkdir()
    for path in ("app/main.py", "app/__main__.py"):
        write(path, REPORT)
    write("app/sibling.py", ""), write("sibling.py", "")
    expected, result = python(*words), run(*words)
    assert (result.returncode, result.stdout) == (0, expected.stdout)
    assert "nothing was recorded" in result.stderr


@pytest.mark.parametrize(
    "source",
    ["raise SystemExit(3)", "raise SystemExit('why')", "def f(): 1 / 0\nf()", "raise KeyboardInterrupt", "def ("],
)
def test_a_program_ends_as_it_does_under_python(source):
    write("ends.py", source)
    expected, result = python("ends.py"), run("ends.py")
    assert (result.returncode, without_notices(result.stderr)) == (expected.returncode, expected.stderr.splitlines())
    assert (result.returncode == -signal.SIGINT) == ("Keyboard" in source)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "missing.py"], "cannot open missing.py: No such file"),
        (["run", "-m", "missing.module"], "no module named missing.module"),
        (["run", "--dump-dir", "ok.py/below", "ok.py"], "cannot write traces to ok.py/below"),
        (["run", "--mode", "most", "ok.py"], "invalid choice"),
        (["run", "--name", "(", "ok.py"], "not a regular expression"),
        (["run", "--max-bytes", "lots", "ok.py"], "not a size"),
        (["run"], "nothing to run"),
        (["lt"], "no trace"),
        (["lt", "."], "no trace in ."),
        (["pt", "x", "ok.py"], "Not a directory"),
        (["ok.py"], "eagerdbg run ok.py"),
        ([], "no command"),
    ],
)
def test_bad_usage_gets_one_line_and_exit_2(words, cause):
    write("ok.py", "print('ran')")
    result = python("-m", "eagerdbg", *words)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert cause in result.stderr


PIPELINE = """
import os
os.environ["TF_NUM_INTEROP_THREADS"] = "1"
import keras
import tensorflow as tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
dataset = tf.data.Dataset.range(9).shuffle(9).flat_map(lambda n: tf.data.Dataset.from_tensors(tf.square(n)))
os.chdir("..")
print([int(tf.negative(n)) for n in dataset], float(tf.random.uniform([])))
"""


def test_run_records_and_names_a_command_that_works_without_tensorflow():
    write("pipeline.py", PIPELINE)
    first = run("--seed", "1", "--mode", "full", "--op-type", "Square|Neg", "--max-bytes", "1M", "pipeline.py")
    assert first.returncode == 0, first.stderr
    assert sorted(op.outputs[0].value() for op in ops_of(eagerdbg.load(), "Square")) == [n * n for n in range(9)]
    assert len(eagerdbg.load().ops) == 18
    assert eagerdbg.load().ops[0].stack[0].file.endswith("pipeline.py")
    words = shlex.split(first.stderr.splitlines()[-1].partition("next: eagerdbg ")[2])
    listing = python("-X", "importtime", "-m", "eagerdbg", *words)
    assert listing.returncode == 0 and "Neg_8:0" in listing.stdout
    assert "tensorflow" not in listing.stderr

    assert run("--seed", "1", "--no-record", "pipeline.py").stdout == first.stdout
    assert len(list(Path("eagerdbg_dumps").iterdir())) == 1


def test_run_without_debug_mode_and_with_a_watch_function():
    write("pipeline.py", PIPELINE), write("watch.py", "def pick(step): return {'op_type': 'Neg|Square'}")
    assert run("--no-debug-mode", "--watch-fn", "watch.py:pick", "--steps", "0:5", "pipeline.py").returncode == 0
    assert {op.type for op in eagerdbg.load().ops} == {"Neg"}


def test_the_image_example_ends_on_the_line_and_the_file():
    result = run("--mode", "full", ROOT / "examples/train_images.py")
    assert result.returncode == 0 and "loss: nan" in result.stdout
    for expected in ("/ tf.math.reduce_std(image)", "across/029.png", "0 divided by 0", "next: eagerdbg why"):
        assert expected in result.stderr
    assert command("pt", "decode/DecodePng_0", "--json").json["shape"] == [16, 16, 1]


def test_flags_that_have_no_effect_are_pointed_out():
    result = run("--guard", "--mode", "full", "--steps", "2", write("empty.py", ""))
    assert (result.returncode, result.stderr) == (0, "eagerdbg: with --guard, --mode and --steps have no effect\n")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--break", "max >"], "is not an expression"), (["--break-step", "1"], "give one with --break")],
)
def test_a_bad_breakpoint_fails_before_the_program_starts(flags, cause):
    status, out, err = command("run", *flags, write("train.py", "print('started')"))
    assert (status, out) == (2, "") and cause in err
