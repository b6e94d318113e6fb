"""`eagerdbg follow` on unchanged scripts, and stops at a line for one element."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support import PDB, ask, command, ending, in_terminal, plain_text, python, write

IMAGES = """
import keras, tensorflow as tf

def load(path):
    return tf.cast(tf.io.decode_png(tf.io.read_file(path), 3), tf.float32)

def brighten(image):
    return image * 1.5, 0.0

files = tf.data.Dataset.list_files("imgs/*.png")
dataset = files.map(load).map(brighten).batch(2)
print("built")
open("log.txt", "w").close()
keras.Sequential([keras.layers.Dense(1)]).fit(dataset, epochs=10**6)
"""


@pytest.fixture
def script():
    for number in range(3):
        tf.io.write_file(f"imgs/{number}.png", tf.io.encode_png(np.full((4, 6, 3), 40 * number, np.uint8)))
    return write("train.py", IMAGES)


def test_a_script_is_followed_until_it_trains_and_only_the_pictures_are_written(script):
    result = python("-m", "eagerdbg", "follow", "--json", "-o", "out", "1.png", script)
    found = json.loads(result.stdout)
    assert (result.returncode, found["source"], found["dropped_by"]) == (0, "imgs/1.png", None)
    places = [(stage["stage"], stage["line"]) for stage in found["stages"]]
    assert places == [("list_files", 9), ("map(load)", 10), ("map(brighten)", 10), ("batch", 10)]
    images = [stage["components"][0] for stage in found["stages"][1:]]
    assert [(image["shape"], image["max"]) for image in images] == [([4, 6, 3], top) for top in (40, 60, 60)]
    pictures = [tf.io.decode_png(Path(image["picture"]).read_bytes()).numpy() for image in images]
    assert [(picture.shape, picture.max()) for picture in pictures] == [((4, 6, 3), top) for top in (40, 60, 60)]
    assert not os.path.exists("log.txt")


def test_a_pipeline_is_followed_to_its_end_under_a_strategy():
    source = """
        import tensorflow as tf
        squares = tf.data.Dataset.range(8).map(lambda n: n * n)
        print(len(list(squares)))
        batches = squares.batch(4).map(lambda x: x + 1)
        for batch in tf.distribute.MirroredStrategy().experimental_distribute_dataset(batches):
            pass
        """
    found = json.loads(python("-m", "eagerdbg", "follow", "--json", "row:5", write("loop.py", source)).stdout)
    assert [stage["components"][0]["value"] for stage in found["stages"][:4]] == [5, 25, 25, 26]
    assert found["complete"]


@pytest.mark.parametrize(
    "words, reason",
    [
        (["row:x", "train.py"], "names no element"),
        (["1.png", "absent.py"], "absent.py"),
        (["-o", "train.py", "1.png", "train.py"], "-o takes a folder"),
    ],
)
def test_bad_usage_is_refused_before_the_script_runs(script, words, reason):
    status, _, err = command("follow", *words)
    assert status == 2 and reason in err


def test_break_stops_in_each_function_for_that_element_alone(script):
    session = in_terminal("-m", "eagerdbg", "follow", "--break", "2.png", script)
    session.expect(PDB)
    assert "train.py(4)load()" in plain_text(session.before)
    assert "imgs/2.png" in ask(session, "p path.numpy()")
    assert "train.py(7)brighten()" in ask(session, "c")
    assert "80.0" in ask(session, "p image.numpy().max()")
    session.sendline("c")
    status, _, rest = ending(session)
    assert status == 0 and "passes 4 stages" in rest and not re.search(PDB, rest)


def test_a_line_and_a_plain_breakpoint_stop_for_one_element_and_q_leaves_no_traceback():
    source = """
        import tensorflow as tf

        def length(path):
            return tf.strings.length(path)

        def double(n):
            breakpoint()
            return 2 * n

        for n in tf.data.Dataset.from_tensor_slices(["a.png", "bb.png", "ccc.png"]).map(length).map(double):
            print("got", int(n))
        """
    flags = "--no-record", "--break", "names.py:4", "--break-element", "bb.png"
    session = in_terminal("-m", "eagerdbg", "run", *flags, write("names.py", source))
    session.expect(PDB)
    assert "got 10" in session.before and "names.py(4)length()" in plain_text(session.before)
    assert "--Call--" not in session.before and "bb.png" in ask(session, "p path.numpy()")
    assert "double()" in ask(session, "c")
    assert ask(session, "p int(n)").split()[-1] == "6"
    session.sendline("q")
    status, _, rest = ending(session)
    assert status == 1 and "Traceback" not in rest and "got" not in rest
