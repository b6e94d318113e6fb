"""An element as a stage gives it, with all that has happened to it on its way there."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass

from eagerdbg._tf.data import Spec, Tensors
from eagerdbg._tf.data.streams import ENDLESS
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.errors import EagerdbgError
from eagerdbg.trace.journey import Fate


class CannotTell(EagerdbgError):
    """The element cannot be followed any further. The message says why."""


@dataclass(frozen=True)
class Place:
    """An element's position among those of a stage. It can be dear to find, so that waits until it is asked for."""

    #: Takes a limit. Gives the position, or any number from the limit on if the position is not below it.
    find: Callable[[int], int]
    #: False if finding it calls the user's functions on other elements.
    is_cheap: bool = True
    #: Whether the position is only that of one pass, and the next has another.
    varies: bool = False

    @classmethod
    def fixed(cls, position: int) -> "Place":
        return cls(lambda limit: position)

    def position(self, limit: int = ENDLESS) -> int:
        return self.find(min(limit, ENDLESS))

    def moved(self, find: Callable[[int], int], is_cheap: bool = True, varies: bool = False) -> "Place":
        """The place that follows from this one in a later stage."""
        return Place(functools.cache(find), self.is_cheap and is_cheap, self.varies or varies)


@dataclass(frozen=True)
class Stop:
    """The element after one stage."""

    stage: Stage
    tensors: Tensors
    structure: Spec
    rows: tuple[int, ...]
    notes: tuple[str, ...]
    error: str | None
    is_partner: bool = False


@dataclass(frozen=True)
class Seen:
    #: What the stage gives, which may be a whole batch.
    tensors: Tensors
    #: None if there is no telling.
    place: Place | None
    #: How the tensors nest, if that is known.
    structure: Spec = None
    #: The element's row in each batch or window that it is in, the outermost first.
    rows: tuple[int, ...] = ()
    #: In a batch, the place that it had before.
    unbatched: Place | None = None
    #: Whether other elements have gone into it, and no row is its own.
    is_mixed: bool = False
    #: Whether a stage keeps it only in some passes.
    is_by_chance: bool = False
    #: Empty for an element that is not the wanted one.
    source: str = ""
    #: Whether it is only the name of the file that has the wanted line or record.
    awaits_reader: bool = False
    stops: tuple[Stop, ...] = ()
    fate: Fate = Fate.DELIVERED
    #: Whether the stop of the stage that dropped it, or failed on it, has been added.
    has_ended: bool = False
    #: These two are about the stage that it is in.
    notes: tuple[str, ...] = ()
    error: str | None = None

    @property
    def fixed_place(self) -> Place | None:
        """Its place, if that is the same in every pass."""
        return None if self.place is None or self.place.varies else self.place

    def at(self, place: Place | None) -> "Seen":
        return dataclasses.replace(self, place=place)

    def noting(self, note: str) -> "Seen":
        return dataclasses.replace(self, notes=(*self.notes, note))

    def dropped(self, why: str | None = None) -> "Seen":
        seen = self if why is None else self.noting(why)
        return dataclasses.replace(seen, fate=Fate.DROPPED, has_ended=False)

    def failed(self, error: str) -> "Seen":
        return dataclasses.replace(self, fate=Fate.FAILED, error=error)

    def lost(self, why: str) -> "Seen":
        return dataclasses.replace(self.noting(why), fate=Fate.UNKNOWN)
