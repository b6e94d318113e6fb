"""The kinds of problem that `diagnose` knows, with the symptoms that each one explains."""

import enum


class ProblemKind(enum.StrEnum):
    """Its value is a `Problem.kind`. Problems are listed in this order."""

    INDEX_OUT_OF_RANGE = enum.auto()
    CONSTANT_OUTPUT = enum.auto()
    TARGET_RANGE = enum.auto()
    LOGITS_MISMATCH = enum.auto()
    LOSS_BROADCAST = enum.auto()
    ROWS_MIXED = enum.auto()
    TARGET_LEAK = enum.auto()
    NO_GRADIENT = enum.auto()
    WEIGHTS_UNCHANGED = enum.auto()
    UNBOUNDED_LOSS = enum.auto()
    WRONG_MODE = enum.auto()
    INPUT_SHIFT = enum.auto()
    UPDATES_SKIPPED = enum.auto()
    OVERFLOW = enum.auto()
    RETRACING = enum.auto()
    FROZEN_VALUE = enum.auto()
    DIVERGING = enum.auto()
    LOSS_SPIKE = enum.auto()
    NOT_LEARNING = enum.auto()
    INPUT_SCALE = enum.auto()
    VANISHING = enum.auto()
    EXPLODING = enum.auto()
    SATURATED = enum.auto()
    DEAD_UNITS = enum.auto()
    SPLIT_LEAK = enum.auto()
    ZIP_OUT_OF_STEP = enum.auto()
    AUGMENTED_APART = enum.auto()
    ORDER_CHANGES = enum.auto()
    FROZEN_SHUFFLE = enum.auto()
    ENDLESS_CACHE = enum.auto()
    RAN_OUT_OF_DATA = enum.auto()
    STARVED = enum.auto()
    DECODER_WARNING = enum.auto()
    SETTING_CHANGED = enum.auto()
    INPUT_BOUND = enum.auto()
    MEMORY_GROWTH = enum.auto()
    LARGE_BUFFER = enum.auto()


_STUCK = frozenset({ProblemKind.NOT_LEARNING, ProblemKind.VANISHING})
_BLOWN_UP = _STUCK | {ProblemKind.DIVERGING, ProblemKind.EXPLODING, ProblemKind.SATURATED, ProblemKind.DEAD_UNITS}

#: Where a run has a problem of the first kind, those of the others are left out.
SYMPTOMS: dict[ProblemKind, frozenset[ProblemKind]] = {
    ProblemKind.CONSTANT_OUTPUT: _STUCK
    | {ProblemKind.TARGET_RANGE, ProblemKind.LOGITS_MISMATCH, ProblemKind.DEAD_UNITS},
    ProblemKind.TARGET_RANGE: _BLOWN_UP | {ProblemKind.INPUT_SCALE},
    ProblemKind.LOGITS_MISMATCH: _BLOWN_UP | {ProblemKind.LOSS_SPIKE},
    ProblemKind.LOSS_BROADCAST: _STUCK,
    ProblemKind.ROWS_MIXED: frozenset({ProblemKind.NOT_LEARNING, ProblemKind.TARGET_LEAK}),
    ProblemKind.NO_GRADIENT: _STUCK | {ProblemKind.WEIGHTS_UNCHANGED},
    ProblemKind.WEIGHTS_UNCHANGED: _STUCK,
    ProblemKind.UNBOUNDED_LOSS: _BLOWN_UP | {ProblemKind.LOSS_SPIKE},
    ProblemKind.UPDATES_SKIPPED: _STUCK | {ProblemKind.EXPLODING, ProblemKind.WEIGHTS_UNCHANGED},
    ProblemKind.OVERFLOW: _STUCK
    | {ProblemKind.UPDATES_SKIPPED, ProblemKind.INPUT_SCALE, ProblemKind.WEIGHTS_UNCHANGED},
    ProblemKind.INPUT_SCALE: _BLOWN_UP | {ProblemKind.LOSS_SPIKE},
    ProblemKind.LOSS_SPIKE: _BLOWN_UP,
    ProblemKind.DIVERGING: _BLOWN_UP - {ProblemKind.DIVERGING},
    ProblemKind.SETTING_CHANGED: _BLOWN_UP,
    ProblemKind.EXPLODING: _STUCK,
    ProblemKind.SATURATED: _STUCK,
    ProblemKind.DEAD_UNITS: _STUCK,
    ProblemKind.VANISHING: frozenset({ProblemKind.NOT_LEARNING}),
    ProblemKind.ZIP_OUT_OF_STEP: frozenset({ProblemKind.NOT_LEARNING}),
    ProblemKind.AUGMENTED_APART: frozenset({ProblemKind.NOT_LEARNING}),
    ProblemKind.FROZEN_VALUE: frozenset({ProblemKind.NOT_LEARNING}),
}
