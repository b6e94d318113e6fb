"""The options that debug mode runs a pipeline with, which also carry the user's own."""

import functools
import os

import tensorflow as tf

# A dataset that has passed through a tensor has nothing but its kernel's options, so ours bring the user's along.
_CARRIED = "eagerdbg:"


def as_built() -> tf.data.Options:
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_slack = options.experimental_warm_start = False
    optimization = options.experimental_optimization
    for name in dir(optimization):
        if isinstance(getattr(type(optimization), name, None), property):
            setattr(optimization, name, False)
    return options


@functools.cache
def parallel() -> bytes:
    """Serialized options under which each stage is as parallel as it was built, and none is rewritten."""
    options = as_built()
    # A py_function holds its pool thread while it runs.
    options.threading.private_threadpool_size = (os.cpu_count() or 1) + 2
    return serialized(options)


@functools.cache
def sequential(users: bytes = b"") -> bytes:
    """Serialized options that keep tf.data from adding threads or rewriting stages."""
    options = as_built()
    options.deterministic = True
    # A py_function counts as state that cannot be saved, which would forbid iterator checkpoints.
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    # A py_function holds its pool thread while it runs; in the shared pool, the ops inside it could starve.
    options.threading.private_threadpool_size = 2
    options.framework_type = [_CARRIED + users.hex()]
    return serialized(options)


def serialized(options: tf.data.Options) -> bytes:
    return options._to_proto().SerializeToString()


#: Not empty, as groups of options are written even when nothing in them is set.
UNSET = serialized(tf.data.Options())


@functools.cache
def is_unordered(users: bytes) -> bool:
    """Whether these serialized options let parallel stages give their elements in any order."""
    options = tf.data.Options()
    options._from_proto(options._to_proto().FromString(users))
    return options.deterministic is False


def of_user(found: tf.data.Options, set_in_python: tf.data.Options) -> tf.data.Options:
    """The options that a dataset has with debug mode off, given those `found` in its kernel."""
    carried = [text.removeprefix(_CARRIED) for text in found.framework_type or () if text.startswith(_CARRIED)]
    if not carried:
        return found
    # Protocol buffers in a row parse as their merge.
    merged = b"".join([*map(bytes.fromhex, carried), serialized(set_in_python)])
    options = tf.data.Options()
    options._from_proto(options._to_proto().FromString(merged))
    options._set_mutable(False)
    return options
