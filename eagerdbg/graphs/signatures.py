"""Tells the effect of any op type, from its signature where the table of effects does not list it."""

import functools
import re

from eagerdbg._tf.ops import function_defs
from eagerdbg.graphs import effects
from eagerdbg.graphs.effects import Effect

#: These have seeds, and more state than a generator.
_NOT_JUST_RANDOM = re.compile("Queue|Dataset|LearnedUnigram|ThreadUnsafe")


@functools.lru_cache(maxsize=4096)
def effect_of(op_type: str) -> Effect:
    """Takes the type of a node, which may be the name of a function."""
    if function_defs.is_function(op_type):
        return Effect.CALL
    if effect := effects.listed(op_type):
        return effect
    if function_defs.has_attr(op_type, "seed2") and not _NOT_JUST_RANDOM.search(op_type):
        return Effect.RANDOM
    return Effect.OTHER if function_defs.is_stateful(op_type) else Effect.PURE


def effect_of_node(node: function_defs.Node) -> Effect:
    if effects.is_cudnn_rnn(node.type) and node.named_attrs["dropout"]:
        return Effect.RANDOM
    return effect_of(node.type)
