"""The program ends, and the commands that do not explain the fault lead to it."""

import shutil
from pathlib import Path

import tensorflow as tf
from support import command, python, write
from support_guard import Loop, fault_of, spoiled

import eagerdbg

#: Its pipeline is far from having filled its buffer when the guard has done.
SLOW_INPUT = """
import time, keras, numpy as np, tensorflow as tf

def get(n):
    time.sleep(0.05)
    return np.full(4, np.nan if n == 5 else 1, "float32")

def load(n):
    x = tf.ensure_shape(tf.py_function(get, [n], tf.float32), [4])
    return x, x[:1]

model = keras.Sequential([keras.Input([4]), keras.layers.Dense(UNITS)])
model.compile("sgd", "mse")
model.fit(tf.data.Dataset.range(100_000).map(load).batch(4).prefetch(10_000), verbose=0)
"""


def test_a_program_exits_while_its_pipeline_is_in_a_call_of_python():
    faulty = python("-m", "eagerdbg", "run", "--guard", write("train.py", SLOW_INPUT.replace("UNITS", "1")))
    assert faulty.returncode == 1 and "NonFiniteError" in faulty.stderr
    other = write("other.py", SLOW_INPUT.replace("UNITS", "2"))
    refused = python("-m", "eagerdbg", "run", "--guard", "--resume", "eagerdbg_dumps", other)
    assert refused.returncode == 2 and "cannot resume" in refused.stderr and "guarded" not in refused.stderr


def test_the_programs_own_exit_handler_still_finds_its_iterator():
    script = """
        import atexit, tensorflow as tf
        numbers = iter(tf.data.Dataset.range(5))
        atexit.register(lambda: print(int(next(numbers))))
        from eagerdbg._tf.data import leftovers
        leftovers.end_all_at_exit()
    """
    assert python(write("exits.py", script)).stdout == "0\n"


def test_diagnose_gives_no_all_clear_for_a_fault_or_an_exception():
    folder = fault_of(lambda: Loop().run(spoiled(-1))).trace_path
    answer = command("diagnose", folder)
    assert answer.status == 3 and "the guard met a fault in step" in answer.out and "eagerdbg why" in answer.out
    recording = eagerdbg.record().start()
    tf.square(2.0)
    recording.stop(KeyError("label"))
    answer = command("diagnose", recording.path)
    assert answer.status == 3 and "the run ended on KeyError" in answer.out


def test_replay_names_the_run_that_has_a_step_when_a_later_one_has_none():
    folder = Path(fault_of(lambda: Loop().run(spoiled(-1))).trace_path)
    with eagerdbg.record(folder.parent) as later:
        tf.square(2.0)
    answer = command("replay", folder.parent)
    assert answer.status == 2 and f"{later.path.name} holds no saved step" in answer.err
    assert answer.err.rstrip().endswith(folder.name)
    shutil.rmtree(folder)
    assert "`eagerdbg why` says" in command("replay", later.path).err
