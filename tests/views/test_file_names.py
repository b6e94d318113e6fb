"""A file that the user names holds what its name says."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import command

import eagerdbg

PIXELS = np.random.default_rng(0).integers(20, 200, (2, 130, 110, 3)).astype("uint8")


@pytest.fixture(autouse=True)
def trace(own_folder_and_no_leftovers):
    with eagerdbg.record(mode="full"):
        tf.reverse(PIXELS, [0])
        tf.sqrt([[0.0, 1.0, -1.0]])
        tf.strings.upper(["a", "b"])


@pytest.mark.parametrize("words", [("pt", "ReverseV2_0[1]"), ("eval", "`ReverseV2_0`[1]")])
def test_an_image_is_written_pixel_for_pixel(words):
    assert "saved to out.PNG (110 x 130 pixels" in command(*words, "-w", "out.PNG").out
    assert np.array_equal(Image.open("out.PNG", formats=["PNG"]), PIXELS[0])
    for name in "out.npy", "out":
        assert command(*words, "-w", name).status == 0
        assert np.array_equal(np.load(name), PIXELS[0])


def test_other_numbers_are_a_heat_map_with_nan_in_red():
    assert command("pt", "Sqrt_0", "-w", "out.png").status == 0
    assert np.asarray(Image.open("out.png")).tolist() == [[[16, 32, 84], [236, 248, 240], [230, 25, 45]]]


@pytest.mark.parametrize(
    ("words", "name", "advice"),
    [
        (("pt", "Sqrt_0", "-w"), "old.jpg", "end its name in .npy or .png"),
        (("pt", "StringUpper_0", "-w"), "old.png", "a .npy file takes any values"),
        (("pt", "Sqrt_0[0, 0]", "-w"), "old.png", "a .npy file takes any values"),
        (("eval", "`Sqrt_0`", "-w"), "old.csv", "end its name in .npy or .png"),
        (("report", "-o"), "old.pdf", "end its name in .html or .htm"),
        (("export", "--to", "csv", "-o"), "old.npz", "end its name in .csv"),
    ],
)
def test_what_cannot_be_written_is_refused_and_the_old_file_stays(words, name, advice):
    Path(name).write_text("earlier")
    status, _, error = command(*words, name)
    assert (status, Path(name).read_text()) == (2, "earlier")
    assert error.startswith(f"eagerdbg: cannot write {name}") and error.endswith(f"{advice}\n")
