"""A Ctrl-C that is handled while TensorFlow's C code reads the context's handle is a segfault."""

import sys

import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import eagerdbg


def python_run_by_a_tensors_constructor():
    ctx, names = context.context(), []
    make, device = type(tf.constant(b"first")), ctx.device_name
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    make(b"second", device, None)
    sys.setprofile(None)
    return names


@pytest.mark.parametrize("feature", [eagerdbg.debug_mode, eagerdbg.record])
def test_a_tensor_is_made_without_running_python(feature):
    with feature():
        assert python_run_by_a_tensors_constructor() == []
    assert python_run_by_a_tensors_constructor() == ["_handle"]
    assert "_handle" not in vars(context.context())


def test_a_context_that_is_torn_down_forgets_its_handle(debugging):
    other = context.Context()
    other.ensure_initialized()
    assert other._handle is other._context_handle
    other.ensure_uninitialized()
    with pytest.raises(AssertionError, match="must be initialized"):
        other._handle  # noqa: B018
