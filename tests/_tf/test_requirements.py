"""What happens with a TensorFlow that has changed inside."""

import ast
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import ROOT, python, recorded
from tensorflow.core.function.capture import capture_container
from tensorflow.python import pywrap_tfe
from tensorflow.python.checkpoint import checkpoint
from tensorflow.python.data.ops import map_op
from tensorflow.python.eager import execute
from tensorflow.python.ops import script_ops

import eagerdbg
from eagerdbg._tf import requirements
from eagerdbg._tf.data import callbacks, callers, stage_table
from eagerdbg._tf.ops import functions
from eagerdbg.errors import UnsupportedVersionError
from eagerdbg.op_callbacks import stream

FEATURES = [each for each in vars(requirements).values() if isinstance(each, requirements.Feature)]
FEATURES.append(stage_table.REQUIRED)


@pytest.mark.parametrize("feature", FEATURES, ids=lambda feature: feature.name)
def test_this_tensorflow_has_all_that_a_feature_needs(feature):
    assert [path for path in feature.paths.split() if not requirements._is_there(path)] == []


def test_every_private_module_that_is_imported_is_checked_first():
    listed = requirements.IMPORTED.paths.split()
    for file in (ROOT / "eagerdbg").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(("tensorflow.", "keras.src")):
                assert "_tf" in file.parts
                for alias in node.names:
                    module = f"{node.module}.{alias.name}".removeprefix("tensorflow.python.")
                    assert any(f"{path}.".startswith(f"{module}.") for path in listed), module


def guarded_fit():
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.ones((2, 1)), np.ones(2), verbose=0, callbacks=[eagerdbg.keras.Guard()])


@pytest.mark.parametrize(
    ("owner", "name", "start", "feature"),
    [
        (pywrap_tfe, "TFE_Py_FastPathExecute", lambda: eagerdbg.record().start(), "recording"),
        (pywrap_tfe, "TFE_Py_RegisterGradientFunction", lambda: eagerdbg.break_on("Mul").start(), "breakpoints"),
        (map_op, "_MapDataset", eagerdbg.enable_debug_mode, "debug mode"),
        (script_ops.FuncRegistry, "_ctx", eagerdbg.enable_debug_mode, "debug mode"),
        (checkpoint.TrackableSaver, "save", guarded_fit, "guard"),
    ],
)
def test_a_missing_hook_is_an_error_that_names_the_feature_and_the_versions(owner, name, start, feature, monkeypatch):
    call = type(tf.function(abs)).__call__
    monkeypatch.delattr(owner, name)
    with pytest.raises(UnsupportedVersionError, match=rf"{feature}.*{name}.*TensorFlow 2\.18 to 2\.22"):
        start()
    assert not stream.listeners and not eagerdbg.is_debug_mode_enabled() and type(tf.function(abs)).__call__ is call


def test_a_hook_that_tensorflow_has_stopped_calling_is_an_error_too(monkeypatch):
    monkeypatch.setattr(execute, "quick_execute", execute.make_bool)
    with pytest.raises(UnsupportedVersionError, match="quick_execute no longer uses TFE_Py_Execute"):
        eagerdbg.record().start()


def test_a_part_that_is_needed_at_import_is_reported_likewise():
    source = (
        "import eagerdbg; from tensorflow.python.ops import script_ops; del script_ops._py_funcs; eagerdbg.record()"
    )
    assert "UnsupportedVersionError: debug mode and recording cannot work" in python("-c", source).stderr


def test_a_renamed_argument_is_an_error(monkeypatch):
    monkeypatch.setattr(map_op._ParallelMapDataset, "__init__", map_op._MapDataset.__init__)
    with pytest.raises(UnsupportedVersionError, match="no longer uses num_parallel_calls"):
        eagerdbg.enable_debug_mode()


def test_the_checks_see_through_our_own_hooks():
    with eagerdbg.debug_mode(seed=1), eagerdbg.record():
        for feature in FEATURES:
            requirements.check(feature)


def test_the_names_and_numbers_that_are_not_checked_at_run_time_hold():
    assert callbacks._HANDLE_SIZE > capture_container._EAGER_CONST_THRESHOLD
    assert callers._MACHINERY[1] in [file.name for file in Path(keras.__file__).parent.rglob("*_adapter.py")]
    assert functions.compiled_name(tf.function(abs).get_concrete_function(1).name.decode()) == "abs"


def test_an_error_that_asks_for_eager_execution_does_not_run_a_function_again_compiled():
    variable, calls = tf.Variable(1.0), []

    @tf.function
    def read_in_a_graph():
        calls.append(1)
        with tf.Graph().as_default():
            variable.numpy()

    with pytest.raises(NotImplementedError):
        recorded(read_in_a_graph)
    assert calls == [1]


def test_the_slow_path_is_still_watched_after_another_callback_is_removed():
    tf.debugging.enable_check_numerics()
    with eagerdbg.record():
        tf.debugging.disable_check_numerics()
        tf.add(1, 2)
        assert execute.execute is execute.execute_with_callbacks
