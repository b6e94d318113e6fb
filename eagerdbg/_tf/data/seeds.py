"""TensorFlow's random seeds, and the ops that take them."""

import functools
import inspect
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import config, op_def_registry, random_seed
from tensorflow.python.ops import gen_candidate_sampling_ops, gen_image_ops, gen_nn_ops, gen_random_ops

from eagerdbg._python.patches import Patches
from eagerdbg._tf import requirements
from eagerdbg._tf.data import Tensors


def set_global_seed(seed: int, patches: Patches) -> None:
    requirements.check(requirements.SEEDS)
    ctx = context.context()
    before = ctx._seed
    generator = getattr(ctx, "_rng", None)
    tf.random.set_seed(seed)
    ours = ctx._rng

    def restore() -> None:
        # A seed that the program has set since then stays.
        if ctx._rng is ours:
            ctx._seed, ctx._rng = before, generator

    patches.on_undo(restore)


def are_ops_deterministic() -> bool:
    """Whether the program has called `enable_op_determinism`, after which tf.data lets no calls race."""
    return bool(config.is_op_determinism_enabled())


def seed_everything(seed: int, patches: Patches) -> None:
    """Keras takes its default seeds from Python's generator, and its file listings from NumPy's."""
    patches.on_undo(random.setstate, random.getstate())
    patches.on_undo(np.random.set_state, np.random.get_state())
    random.seed(seed)
    np.random.seed(seed % 2**32)
    set_global_seed(seed, patches)


def as_op_seed(seed: int) -> int:
    """A global seed as it appears in an op's attrs."""
    return random_seed._truncate_seed(seed)


def supply_op_seeds(patches: Patches, supply: Callable[[], int | None]) -> None:
    """Let `supply()` give the seed of an eager op that has none; None leaves it to TensorFlow."""

    def op_seed(original: Callable[[], int]) -> int:
        seed = supply()
        return original() if seed is None else seed

    patches.wrap(context, "internal_operation_seed", op_seed)


@functools.cache
def _random_ops() -> list[tuple[Any, str, str]]:
    """The module, the name and the op type of each function that runs an op with a generator in its kernel."""
    found = []
    for module in (gen_random_ops, gen_image_ops, gen_nn_ops, gen_candidate_sampling_ops):
        for op_type, raw_op in vars(module).items():
            definition = op_def_registry.get(op_type)
            if definition is not None and any(attr.name == "seed2" for attr in definition.attr):
                found.append((module, inspect.unwrap(raw_op).__name__, op_type))
    return found


def supply_draws(
    patches: Patches, wanted: Callable[[], bool], supply: Callable[[str, list[Any]], Tensors | None]
) -> None:
    """While `wanted()`, `supply(op_type, inputs)` gives the outputs of a random op; None leaves it to TensorFlow."""

    def draw(module: Any, op_type: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not wanted():
            return original(*args, **kwargs)
        arguments = list(inspect.signature(original).bind(*args, **kwargs).arguments.values())
        outputs = supply(op_type, arguments[: len(op_def_registry.get(op_type).input_arg)])
        if outputs is None:
            return original(*args, **kwargs)
        if len(outputs) == 1:
            return outputs[0]
        return getattr(module, f"_{op_type}Output")(*outputs)

    for module, name, op_type in _random_ops():
        patches.wrap(module, name, functools.partial(draw, module, op_type))
