import gc
import os
import signal
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")

import pytest
import tensorflow as tf
from hypothesis import HealthCheck, settings

import eagerdbg
from eagerdbg.debugger import stops

pytest.register_assert_rewrite("support", "support_guard")

# A shell starts a background job with Ctrl-C ignored, and the tests that press it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
settings.register_profile("quick", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=2000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_addoption(parser):
    about = "run on a GPU, and include tests/gpu. A simulated one gives the CPU a GPU's kernels for the whole process"
    parser.addoption("--gpu", choices=["simulated", "real"], help=about)


def pytest_configure(config):
    gpu = config.getoption("--gpu")
    if gpu == "simulated":
        import simulated_gpu

        simulated_gpu.install()
    elif gpu == "real":
        devices = tf.config.list_physical_devices("GPU")
        if not devices:
            raise pytest.UsageError(f"TensorFlow {tf.__version__} finds no GPU on this machine, so no test was run")
        # Some tests start a process, which needs a share of the memory.
        os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"


def pytest_ignore_collect(collection_path, config):
    if collection_path == Path(__file__).parent / "gpu" and not config.getoption("--gpu"):
        return True
    return None


@pytest.fixture
def noisy_sums(request):
    """The sums of gradients differ by a rounding unit from run to run, outside XLA. On a real GPU they always do."""
    if request.config.getoption("--gpu") == "real":
        yield
        return
    import simulated_gpu

    assert request.config.getoption("--gpu") == "simulated"
    with simulated_gpu.noise():
        yield


@pytest.fixture(autouse=True)
def garbage_goes_with_its_test():
    """Freeing an iterator may wait out a sleep of tf.data's autotuner, which grows with the iterator's age.

    What survives is frozen, as walking TensorFlow's objects again and again takes minutes.
    """
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def own_folder_and_no_leftovers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Starting a notebook's kernel can import debugpy, which puts its own hook there.
    monkeypatch.setattr("sys.breakpointhook", sys.breakpointhook)
    yield
    eagerdbg.disable_debug_mode()
    eagerdbg.disable_dump_debug_info()
    eagerdbg.disable_guard()
    tf.random.set_seed(None)
    stops.state.start_afresh()


@pytest.fixture
def debugging():
    eagerdbg.enable_debug_mode()


@pytest.fixture
def scripts_leave_nothing(monkeypatch):
    """For a test that runs scripts in this process."""
    for name in "__main__", "__mp_main__":
        monkeypatch.setitem(sys.modules, name, sys.modules["__main__"])
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
