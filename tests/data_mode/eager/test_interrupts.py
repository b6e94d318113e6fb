"""A Ctrl-C is raised, wherever in a pull it lands."""

import signal
import sys

import pytest
import tensorflow as tf

Dataset = tf.data.Dataset


def profiled(hook, action):
    sys.setprofile(hook)
    try:
        action()
    finally:
        sys.setprofile(None)


def test_tensorflows_c_code_never_reads_a_shape_through_python(debugging):
    """It ignores an error from there, which for a Ctrl-C can be a segfault."""
    readers = set()

    def hook(frame, event, _):
        if event == "call" and frame.f_code.co_qualname in ("TensorShape.__len__", "TensorShape.__getitem__"):
            readers.add(frame.f_back.f_code.co_filename)

    inner = Dataset.range(2).flat_map(lambda n: Dataset.from_tensor_slices([[n], [n]]).batch(2))
    for dataset in (Dataset.range(4).map(lambda n: n + 1).batch(2), inner):
        profiled(hook, lambda dataset=dataset: list(dataset))
    assert not [file for file in readers if file.endswith("dataset_ops.py") and "gen_" in file]


@pytest.mark.parametrize("call", range(4))
def test_ignore_errors_lets_through_a_ctrl_c_that_lands_as_a_call_is_handed_over(debugging, call):
    iterator = iter(Dataset.range(4).map(lambda n: n + 1).ignore_errors())
    handed_over = []

    def hook(frame, event, _):
        if event == "call" and frame.f_back.f_code.co_name == "outcome":
            handed_over.append(frame.f_code)
            if len(handed_over) > call:
                sys.setprofile(None)
                signal.default_int_handler(signal.SIGINT, frame)

    with pytest.raises(KeyboardInterrupt):
        profiled(hook, lambda: list(iterator))
