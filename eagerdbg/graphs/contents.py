"""Says what a whole tf.data function does besides computing, from the effects of its ops."""

from eagerdbg._tf.data import bodies
from eagerdbg._tf.ops import function_defs
from eagerdbg._tf.types import ConcreteFunction
from eagerdbg.graphs import effects, signatures
from eagerdbg.graphs.effects import Effect

#: The functions that such ops call are looked at by themselves.
_CONTROL = Effect.CALL, Effect.BRANCH, Effect.LOOP, Effect.CHECK
_REPEATABLE = *_CONTROL, Effect.PURE, Effect.CONSTANT, Effect.PASSES_ON, Effect.READS_VARIABLE


def _has_state(op_type: str) -> bool:
    if signatures.effect_of(op_type) in _CONTROL or effects.builds_dataset(op_type):
        return False
    return function_defs.is_stateful(op_type) or effects.calls_python(op_type) or effects.reads_files(op_type)


def is_pure(function: ConcreteFunction) -> bool:
    """Whether it has no effects, and its results depend on its inputs alone."""
    return not any(map(_has_state, bodies.op_types(function)))


def calls_python(function: ConcreteFunction) -> bool:
    return any(map(effects.calls_python, bodies.op_types(function)))


def _effects_of(function: ConcreteFunction) -> set[Effect]:
    found = {signatures.effect_of(op_type) for op_type in bodies.op_types(function) if _has_state(op_type)}
    return found - {*_REPEATABLE, Effect.RANDOM}


def has_effects(function: ConcreteFunction) -> bool:
    """Whether the program could notice a run of a copy of it, whose random ops have generators of their own."""
    return bool(_effects_of(function))


def changes_only_variables(function: ConcreteFunction) -> bool:
    """Whether the program cannot notice a run of a copy of it, once its variables have their values back."""
    return _effects_of(function) <= {Effect.WRITES_VARIABLE}


def is_repeatable(function: ConcreteFunction) -> bool:
    """Whether a second call gives the same, and nobody notices it."""
    return all(signatures.effect_of(op_type) in _REPEATABLE for op_type in bodies.op_types(function))


class Facts:
    def __init__(self, function: ConcreteFunction) -> None:
        random = [node for node in bodies.nodes(function) if effects.draws_numbers(node.op)]
        self.random_op: str | None = random[0].op if random else None
        #: Whether that op takes its seed as an input.
        self.is_stateless = "Stateless" in (self.random_op or "")
        #: A stateful random op that has a seed, with the global part of that seed.
        self.seeded_op: tuple[str, int] | None = None
        for node in reversed(random):
            if "seed" in node.attr and (node.attr["seed"].i or node.attr["seed2"].i):
                self.seeded_op = node.op, node.attr["seed"].i
        self.repeatable = is_repeatable(function)
