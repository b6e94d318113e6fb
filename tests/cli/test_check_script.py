"""`eagerdbg check SCRIPT`, in processes of its own."""

import json
import os

import pytest
from support import command, python, write

LEAKING = """
import sys, time
import keras, numpy as np, tensorflow as tf

keras.utils.set_random_seed(0)
x = np.random.rand(64, 4).astype("float32")
rows = tf.data.Dataset.from_tensor_slices((x, x[:, :1])).shuffle(64)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("adam", "mse")
log = model.fit(rows.skip(32).batch(8), validation_data=rows.take(32).batch(8), epochs=10**6, verbose=0)
print("epochs", len(log.epoch), *sys.argv[1:])
model.save("model.keras")
open("kept.txt", "w").close()
time.sleep(10**6)
"""


def test_a_script_is_cut_short_changes_no_file_and_fails_on_what_is_not_ignored():
    write("train.py", LEAKING)
    write("kept.txt", "mine")
    write("pyproject.toml", '[tool.eagerdbg]\nignore = ["target_leak"]\n')
    result = python("-m", "eagerdbg", "check", "--json", "--steps", "12", "train.py", "--steps", "own")
    found = json.loads(result.stdout)
    assert (result.returncode, [problem["kind"] for problem in found["problems"]]) == (1, ["split_leak"])
    assert [problem["kind"] for problem in found["ignored"]] == ["target_leak"]
    assert "epochs 3 --steps own" in result.stderr
    assert sorted(os.listdir()) == ["kept.txt", "pyproject.toml", "train.py"]
    assert os.path.getsize("kept.txt") == len("mine")


def test_accepted_problems_leave_the_exit_code_at_0():
    write("train.py", LEAKING.replace("time.sleep(10**6)", ""))
    flags = "--steps", "8", "--ignore", "split_leak", "--ignore", "target_leak"
    result = python("-m", "eagerdbg", "check", *flags, "train.py")
    assert result.returncode == 0
    assert "No problem found" in result.stdout
    assert "ignored: split_leak at " in result.stdout


@pytest.mark.parametrize(
    ("source", "status", "reason"),
    [
        ("import nothing_of_that_name", 2, "before it imported TensorFlow, train.py raised ModuleNotFoundError"),
        ("import os\nos._exit(9)", 3, "ended with exit code 9"),
    ],
)
def test_a_script_that_gives_nothing_to_check_is_no_all_clear(source, status, reason):
    result = python("-m", "eagerdbg", "check", write("train.py", source))
    assert result.returncode == status
    assert reason in result.stderr


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("--ignore split_leek train.py", "did you mean split_leak"),
        ("--steps 0 train.py", "not a number above 0"),
        ("--limit 5 train.py", "--steps sets how far"),
        ("train.py:build --steps 5", "for a script"),
        ("train.py:build extra", "unrecognized arguments: extra"),
        ("missing.py", "cannot open missing.py"),
    ],
)
def test_bad_usage_is_refused_before_the_script_runs(words, reason):
    write("train.py", "raise SystemExit('it has run')")
    result = command("check", *words.split())
    assert result.status == 2
    assert reason in result.err
