"""The kinds of problem that `diagnose` knows, with the symptoms that each one explains."""

import enum


class Kind(enum.StrEnum):
    """Its value is a `Problem.kind`. Problems are listed in this order."""

    CONSTANT_OUTPUT = enum.auto()
    TARGET_RANGE = enum.auto()
    LOGITS_MISMATCH = enum.auto()
    LOSS_BROADCAST = enum.auto()
    NO_GRADIENT = enum.auto()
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
    ORDER_CHANGES = enum.auto()
    FROZEN_SHUFFLE = enum.auto()
    ENDLESS_CACHE = enum.auto()
    RAN_OUT_OF_DATA = enum.auto()
    STARVED = enum.auto()
    DECODER_WARNING = enum.auto()


_STUCK = frozenset({Kind.NOT_LEARNING, Kind.VANISHING})
_BLOWN_UP = _STUCK | {Kind.DIVERGING, Kind.EXPLODING, Kind.SATURATED, Kind.DEAD_UNITS}

#: Where a run has a problem of the first kind, those of the others are left out.
SYMPTOMS: dict[Kind, frozenset[Kind]] = {
    Kind.CONSTANT_OUTPUT: _STUCK | {Kind.TARGET_RANGE, Kind.LOGITS_MISMATCH, Kind.DEAD_UNITS},
    Kind.TARGET_RANGE: _BLOWN_UP,
    Kind.LOGITS_MISMATCH: _BLOWN_UP | {Kind.LOSS_SPIKE},
    Kind.LOSS_BROADCAST: _STUCK,
    Kind.NO_GRADIENT: _STUCK,
    Kind.UPDATES_SKIPPED: _STUCK | {Kind.EXPLODING},
    Kind.OVERFLOW: _STUCK | {Kind.UPDATES_SKIPPED, Kind.INPUT_SCALE},
    Kind.INPUT_SCALE: _BLOWN_UP | {Kind.LOSS_SPIKE},
    Kind.LOSS_SPIKE: _BLOWN_UP,
    Kind.DIVERGING: _BLOWN_UP - {Kind.DIVERGING},
    Kind.EXPLODING: _STUCK,
    Kind.SATURATED: _STUCK,
    Kind.DEAD_UNITS: _STUCK,
    Kind.VANISHING: frozenset({Kind.NOT_LEARNING}),
    Kind.ZIP_OUT_OF_STEP: frozenset({Kind.NOT_LEARNING}),
    Kind.FROZEN_VALUE: frozenset({Kind.NOT_LEARNING}),
}
