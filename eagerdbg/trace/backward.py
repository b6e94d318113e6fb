"""What a trace says of one call of `tape.gradient`, in terms of its ops."""

import functools

from eagerdbg.trace.events import Backward
from eagerdbg.trace.ops import Place, Process


class BackwardPass:
    """Its links are resolved on demand, as a long run has many passes."""

    def __init__(self, process: Process, event: Backward) -> None:
        self._place, self._event = process.place, event
        self.step, self.sources = event.step, event.sources
        self.worker = process.run.worker
        #: The index of the last op recorded before it ended.
        self.last_op = process.index_of_serial(event.after - 1)

    @property
    def targets(self) -> list[Place]:
        return list(filter(None, map(self._place, self._event.targets)))

    def last_update(self, position: int) -> Place | None:
        """Where the variable that is this one of the sources got its value, if that was recorded."""
        return self._place(self.sources[position].link)

    @functools.cached_property
    def source_gradients(self) -> list[tuple[str | None, Place]]:
        """For each source whose gradient was recorded: its name if it is a variable, and where the gradient is."""
        return [(source.variable, place) for source in self.sources if (place := self._place(source.gradient))]

    @property
    def gradients(self) -> dict[Place, Place | None]:
        """Where the gradient of each tensor on the way is."""
        links = [(each[:2], each[2:]) for each in self._event.outputs]
        sources = [(source.link, source.gradient) for source in self.sources if source.variable is None]
        return {place: self._place(gradient) for link, gradient in (*links, *sources) if (place := self._place(link))}
