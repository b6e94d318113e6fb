"""Gives the CPU of this process a GPU's behaviour, as TensorFlow's source describes it. That cannot be undone.

XLA uses none of these kernels, so a function that it compiles has no noise. Tensors stay in the host's memory, and the
kernels also serve the functions of a pipeline, which a real GPU leaves to the CPU.
"""

from unittest import mock

import keras
import tensorflow as tf
from keras.src.backend.tensorflow import rnn

from simulated_gpu import cudnn, indices, nccl, sums
from simulated_gpu.sums import noise, set_noise

__all__ = ["install", "noise", "set_noise"]


def _let_keras_see_a_gpu():
    resolve = keras.Model._resolve_auto_jit_compile
    devices = [*tf.config.list_physical_devices(), tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")]

    def resolve_with_a_gpu(model):
        with mock.patch.object(tf.config, "list_physical_devices", return_value=devices):
            return resolve(model)

    keras.Model._resolve_auto_jit_compile = resolve_with_a_gpu
    rnn._is_gpu_available = lambda: True


def install():
    """Call it once, before the first op."""
    tf.config.set_visible_devices([], "GPU")
    # A node of NcclAllReduce takes up a thread while it waits.
    tf.config.threading.set_inter_op_parallelism_threads(4)
    for family in cudnn, indices, nccl, sums:
        family.register()
    _let_keras_see_a_gpu()
