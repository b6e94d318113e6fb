"""TensorFlow's global random seed."""

from collections.abc import Callable

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import random_seed

from eagerdbg._python.patches import Patches
from eagerdbg._tf import requirements


def set_global_seed(seed: int, patches: Patches) -> None:
    requirements.check(requirements.SEEDS)
    ctx = context.context()
    before, generator = ctx._seed, getattr(ctx, "_rng", None)
    tf.random.set_seed(seed)
    ours = ctx._rng

    def restore() -> None:
        # A seed that the program has set since then stays.
        if ctx._rng is ours:
            ctx._seed, ctx._rng = before, generator

    patches.on_undo(restore)


def as_op_seed(seed: int) -> int:
    """A global seed as it appears in an op's attrs."""
    return random_seed._truncate_seed(seed)


def supply_op_seeds(patches: Patches, supply: Callable[[], int | None]) -> None:
    """Let `supply()` give the seed of an eager op that has none; None leaves it to TensorFlow."""

    def op_seed(original: Callable[[], int]) -> int:
        seed = supply()
        return original() if seed is None else seed

    patches.wrap(context, "internal_operation_seed", op_seed)
