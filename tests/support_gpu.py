"""Runs tests and scripts on the GPU that `pytest --gpu` has chosen: a simulated one, or a real one."""

import os
import textwrap

import tensorflow as tf
from support import ENVIRONMENT, ROOT, python, write

from eagerdbg._tf.ops import functions
from eagerdbg._tf.ops.function_defs import Library, name_of
from eagerdbg.graphs.call_tree import CalledFunction
from eagerdbg.graphs.schedule import Schedule
from eagerdbg.graphs.tapped_copies import ReadingCopy
from eagerdbg.graphs.taps import Taps
from eagerdbg.guard.step import replayable
from eagerdbg.replay import stand_ins

_SIMULATED = "import simulated_gpu; simulated_gpu.install(); simulated_gpu.set_noise({noise})"
_REAL_WITH_A_LIMIT = (
    "import tensorflow as tf; tf.config.set_logical_device_configuration("
    "tf.config.list_physical_devices('GPU')[0], [tf.config.LogicalDeviceConfiguration({memory_mb})])"
)
#: For a process that imports this folder's modules. It has a GPU only if its script sets one up.
_WITH_TESTS = {**ENVIRONMENT, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}


def is_real():
    return bool(tf.config.get_visible_devices("GPU"))


def two_devices():
    """For a strategy. Fewer if the machine has only one real GPU."""
    return [device.name for device in tf.config.list_logical_devices("GPU" if is_real() else "CPU")][:2]


def gpu_script(path, source, *, noise=False, memory_mb=None):
    """Writes a script whose first line sets the GPU up, so the lines of `source` count from 2."""
    if not is_real():
        first = _SIMULATED.format(noise=noise)
    else:
        first = "" if memory_mb is None else _REAL_WITH_A_LIMIT.format(memory_mb=memory_mb)
    return write(path, f"{first}  # The GPU.\n".lstrip() + textwrap.dedent(source).lstrip("\n"))


def gpu_environment(memory_mb=None):
    """For a process that runs such a script. With a limit, the CPU's memory comes from the allocator of GPUs."""
    if memory_mb is None or is_real():
        return _WITH_TESTS
    # oneDNN has an allocator of its own.
    limit = {"TF_ENABLE_ONEDNN_OPTS": "0", "TF_CPU_ALLOCATOR_USE_BFC": "true"}
    return {**_WITH_TESTS, **limit, "TF_CPU_BFC_MEM_LIMIT_IN_MB": str(memory_mb)}


def on_gpu(source, *arguments, noise=False, memory_mb=None):
    """Runs a script in a process of its own, in which TensorFlow has `memory_mb` for all of its tensors."""
    script = gpu_script("on_gpu.py", source, noise=noise, memory_mb=memory_mb)
    return python(script, *arguments, env=gpu_environment(memory_mb))


def on_laptop(*arguments):
    """Runs Python with no GPU of either kind."""
    return python(*arguments, env={**ENVIRONMENT, "CUDA_VISIBLE_DEVICES": "-1"})


def with_stand_ins(program, *inputs):
    """The results of a function, as a replay computes them that has stand-ins for some of its kernels."""
    function = tf.function(program, autograph=False).get_concrete_function(*inputs)
    atomic = functions.atomic_of(function)
    schedule = Schedule(Library(atomic)[name_of(atomic)])
    stand_ins.install(schedule, passes_indices=True)
    assert any(planned.stand_in for called in schedule.all_called for planned in called.nodes)
    top = CalledFunction(schedule, [])
    copy = ReadingCopy(top, Taps.holding(top, {}))
    return replayable.run_compiled(copy, schedule, [*inputs, *function.captured_inputs])
