"""Tries again, in debug mode, the elements that a compiled function has failed on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Spec, Tensors
from eagerdbg._tf.data.codec import Codec
from eagerdbg.data_mode.check.ledgers import Entry, Ledger
from eagerdbg.data_mode.check.non_finite import NonFinite
from eagerdbg.data_mode.check.plan import Use
from eagerdbg.data_mode.check.problems import Problems
from eagerdbg.data_mode.check.stray_errors import StrayErrors
from eagerdbg.data_mode.compiled.origins import Lookup, Origin
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.data_mode.pipeline.label import StageLabel
from eagerdbg.trace import tags
from eagerdbg.trace.check_report import Fault

#: A call is taken to have failed when this many later ones have begun.
_OVERTAKEN = 64
_NOT_AGAIN = "it failed in the compiled pipeline, but not when it was tried again: the function is random or has state"
#: Runs a stage's work in debug mode, on an element's position, tag and tensors.
Eager = Callable[[int, bytes, Tensors], object]


def _error_of(action: Callable[..., object], *arguments: object) -> Exception | None:
    try:
        action(*arguments)
    except Exception as error:
        if dispatch.is_fatal(error):
            raise
        return error
    return None


@dataclass(frozen=True)
class Suspect:
    index: int
    tag: bytes
    tensors: Tensors
    captured: Tensors

    @property
    def row_count(self) -> int:
        """0 unless it is a batch whose rows still have their sources."""
        count = len(tags.element("", None, self.tag).rows or ())
        return count if all(tensor.shape[:1] == [count] for tensor in self.tensors) else 0

    def only(self, rows: Sequence[int]) -> "Suspect":
        """A batch of the same size, so that no size is to blame, which is filled with some of the rows."""
        row_tags = tags.split(self.tag, self.row_count)
        chosen = [rows[at % len(rows)] for at in range(len(row_tags))]
        tensors = [tf.gather(tensor, chosen) for tensor in self.tensors]
        return Suspect(self.index, tags.rows(row_tags[row] for row in chosen), tensors, self.captured)

    def rows_where(self, holds: Callable[["Suspect"], object]) -> list[int]:
        """By bisection, the rows of which alone something holds that holds of the batch."""

        def search(rows: range) -> list[int]:
            if not holds(self.only(rows)):
                return []
            half = len(rows) // 2
            return search(rows[:half]) + search(rows[half:]) if half else [*rows]

        return search(range(self.row_count)) if self.row_count > 1 else []


@dataclass(eq=False)
class Watched:
    """A function that keeps a ledger."""

    label: StageLabel
    use: Use
    ledger: Ledger
    origin: Origin
    #: None for work that has no function of its own, such as gathering a batch.
    function: TracedFunction | None
    eager: Eager | None
    is_parallel: bool = False
    #: For a map, what it gives, and the map that directly follows it.
    spec: Spec = None
    following: "Watched | None" = None
    failures: int = 0
    _waiting: set[int] = field(default_factory=set)
    _tried: set[int] = field(default_factory=set)

    @property
    def fault(self) -> Fault:
        return self.use.fault

    def suspect(self, entry: Entry, lookup: Lookup) -> Suspect:
        captured = entry.captured or (self.function.captured if self.function else [])
        return Suspect(entry.index, self.origin.tag(entry.ids, lookup), entry.tensors, captured)

    def compiled(self, suspect: Suspect) -> Tensors:
        return self.function(suspect.tensors, suspect.captured) if self.function else []

    def compiled_error(self, suspect: Suspect) -> Exception | None:
        return _error_of(self.compiled, suspect)

    def due(self, is_over: bool) -> list[int]:
        """The calls that seem to have failed, as opposed to being under way."""
        begun = self.ledger.calls.count() - (_OVERTAKEN if self.is_parallel else 1)
        numbers = self.ledger.unfinished.numbers()
        waiting = self._waiting
        self._waiting = set(numbers)
        if is_over:
            return numbers
        return [number for number in numbers if number < begun and number in waiting and number not in self._tried]

    def has_passed(self, number: int) -> None:
        self._tried.add(number)

    def may_be_cancelled(self, number: int) -> bool:
        """A stage that stops reading cancels the calls that were reading ahead for it."""
        is_late = number >= self.ledger.calls.count() - _OVERTAKEN
        return is_late and self.use.reads_ahead and not self.use.is_read_to_the_end


class Trials:
    def __init__(self, problems: Problems, non_finite: NonFinite, strays: StrayErrors | None) -> None:
        """There are `strays` if errors come out of the pipeline."""
        self._problems = problems
        self._non_finite = non_finite
        self._strays = strays

    def _report(self, watched: Watched, suspect: Suspect) -> bool:
        """Whether it fails again."""
        index = suspect.index
        sources = tags.sources(suspect.tag)
        if error := watched.eager and _error_of(watched.eager, index, suspect.tag, suspect.tensors):
            self._problems.failed(watched.fault, error, watched.label, index)
        elif error := watched.compiled_error(suspect):
            message = messages.first_line(error)
            fault = watched.fault
            if watched.eager and watched.function and watched.function.is_pure:
                message = f"fails with debug mode off: {message}"
                fault = Fault.DEBUG_ONLY
            self._problems.element(fault, watched.label, message, index, sources)
        return error is not None

    def _try(self, watched: Watched, suspect: Suspect) -> bool:
        bad = suspect.rows_where(watched.compiled_error)
        good = sorted(set(range(suspect.row_count)) - set(bad))
        if not bad or not good:
            return self._report(watched, suspect)
        for row in bad:
            self._report(watched, suspect.only([row]))
        self._go_on(watched, suspect.only(good))
        return True

    def _note_wording(self, watched: Watched, suspect: Suspect) -> None:
        if self._strays is None:
            return
        if watched.function is None and watched.eager:
            error = _error_of(watched.eager, suspect.index, suspect.tag, suspect.tensors)
        else:
            error = watched.compiled_error(suspect)
        if error is not None:
            self._strays.named(error)

    def _go_on(self, watched: Watched, rest: Suspect) -> None:
        """Take the other rows of a batch that has failed through this map and those that follow."""
        try:
            results = watched.compiled(rest)
        except messages.OP_ERRORS:
            self._try(watched, rest)
            return
        if watched.spec is not None and watched.function and watched.function.keeps_rows:
            self._non_finite.look_at(watched.label, rest.index, rest.tag, Codec(watched.spec).unpack(results))
            if (following := watched.following) and following.function:
                self._go_on(following, Suspect(rest.index, rest.tag, results, following.function.captured))

    def settle(self, watched: Watched, numbers: list[int], has_ended: bool) -> Iterator[None]:
        """Yields after each. Once the pipeline `has_ended`, no call is under way."""
        store = watched.ledger.unfinished
        lookup = Lookup()
        for number in numbers:
            if (entry := store.get(number)) is None:
                continue
            suspect = watched.suspect(entry, lookup)
            if not self._try(watched, suspect):
                if not has_ended or watched.may_be_cancelled(number):
                    watched.has_passed(number)
                    continue
                sources = tags.sources(suspect.tag)
                self._problems.element(watched.fault, watched.label, _NOT_AGAIN, suspect.index, sources)
            self._note_wording(watched, suspect)
            store.shelf.remove(number)
            watched.failures += 1
            yield


def run_samples(watched: Watched, opens_datasets: bool) -> None:
    """Debug mode compares each call with the traced function, which finds what tracing has frozen."""
    if watched.eager is None or watched.function is None:
        return
    store = watched.ledger.samples
    # Building a dataset is slow in debug mode, and datasets are not compared.
    for entry in store.take(store.numbers()[: 1 if opens_datasets else None]):
        _error_of(watched.eager, entry.index, watched.origin.tag(entry.ids, Lookup()), entry.tensors)
