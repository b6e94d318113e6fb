"""Gathers the problems of one check, each once."""

import dataclasses
import threading
from collections.abc import Hashable

from eagerdbg._tf import messages
from eagerdbg.data_mode.pipeline.label import StageLabel, blame_of
from eagerdbg.trace import tags
from eagerdbg.trace.check_report import Fault
from eagerdbg.trace.problem import Certainty, Problem
from eagerdbg.trace.records import Source

_MEND = "Mend or remove the record, or make the stage handle it."
_FIXES = {
    Fault.ERROR: _MEND,
    Fault.DROPPED: _MEND,
    Fault.NON_FINITE: _MEND,
    Fault.DECODER_WARNING: "Encode the image again, or remove it.",
    Fault.FROZEN_RANDOMNESS: "Use tf.random instead.",
    Fault.SAME_EVERY_EPOCH: "Draw new random numbers in each epoch.",
    Fault.PARALLEL_RANDOM: "Use stateless random ops with a seed per element.",
    Fault.DEBUG_ONLY: "Use TensorFlow's ops there, or wrap the Python code in tf.py_function.",
    Fault.DIFFERS: "Keep state that changes in a tf.Variable.",
    Fault.STARVED: "Make it pass something, or leave this part of the pipeline out.",
    Fault.ENDLESS_CACHE: "Cache before the repeat.",
    Fault.FROZEN_SHUFFLE: "Shuffle after the cache, and with reshuffle_each_iteration=True.",
    Fault.ZIP_OUT_OF_STEP: "Zip first and then shuffle. Give list_files shuffle=False.",
    Fault.SPLIT_LEAK: "Split before the shuffle, or give it reshuffle_each_iteration=False.",
}


def _reading_order(problem: Problem) -> list[tuple[str, int]]:
    return [(source.file or "", source.index or 0) for source in problem.sources[:1]]


class Problems:
    """Any thread may add to it."""

    def __init__(self) -> None:
        self._told: list[Problem] = []
        #: Whether one of them can keep the pipeline, as TensorFlow built it, from ever giving an element.
        self.may_hang = False
        self._fresh: list[Problem] = []
        self._keys: set[Hashable] = set()
        self._lock = threading.Lock()

    def _add(self, fault: Fault, problem: Problem) -> None:
        # A repeated dataset brings the same element round again.
        sources = tuple(dict.fromkeys(problem.sources))
        known = sources and all(source.kind != "unknown" for source in sources)
        key = problem.kind, problem.stage, problem.line, sources if known else (problem.index, problem.message)
        # TensorFlow's readers try a file that they cannot read again and again.
        is_whole_file = any(source.kind == "file" and source.index is None for source in sources)
        with self._lock:
            self.may_hang |= is_whole_file or fault is Fault.STARVED
            if key not in self._keys:
                self._keys.add(key)
                self._fresh.append(dataclasses.replace(problem, sources=sources, fix=_FIXES[fault]))

    def issue(self, fault: Fault, label: StageLabel, message: str, certainty: Certainty = "certain") -> None:
        self._add(fault, Problem(fault.value, label.name, *label.place, message, certainty=certainty))

    def element(
        self, fault: Fault, label: StageLabel, message: str, index: int | None, sources: tuple[Source, ...]
    ) -> None:
        self._add(fault, Problem(fault.value, label.name, *label.place, message, index, sources))

    def failed(self, fault: Fault, error: BaseException | None, label: StageLabel, position: int | None = None) -> None:
        """Where the error says which stage and element it came from, that counts."""
        message = messages.first_line(error) if error else "an error in a TensorFlow kernel"
        if blame := error and blame_of(error):
            message = "; ".join([message, *blame.details])
            sources = tags.sources(blame.tag)
            self._add(fault, Problem(fault.value, blame.stage, *blame.place, message, blame.index, sources))
        else:
            self.element(fault, label, message, position, ())

    def fresh(self) -> list[Problem]:
        """Those that have been added since the last call."""
        with self._lock:
            found = sorted(self._fresh, key=_reading_order)
            self._fresh = []
        self._told += found
        return found

    def in_order(self) -> tuple[Problem, ...]:
        """Those that `fresh` has given out. The order in which threads find them differs from run to run."""
        return tuple(sorted(self._told, key=_reading_order))
