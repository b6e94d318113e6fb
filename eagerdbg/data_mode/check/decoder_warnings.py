"""Names the images that a decoder warns about. It writes to stderr from C, and names no file."""

from collections.abc import Sequence

from eagerdbg._python.native_stderr import NativeStderr
from eagerdbg._tf.decoders import DECODER_WARNING
from eagerdbg.data_mode.check.problems import Problems
from eagerdbg.data_mode.check.suspects import Suspect, Watched
from eagerdbg.data_mode.compiled.origins import Lookup
from eagerdbg.trace import tags
from eagerdbg.trace.check_report import Fault


class DecoderWarnings:
    def __init__(self, stderr: NativeStderr, problems: Problems) -> None:
        self._stderr = stderr
        self._problems = problems
        self.path = stderr.path
        #: Whether there has been one that is not yet laid to an element.
        self.is_pending = False

    def listen(self) -> None:
        for line in self._stderr.new_lines():
            if DECODER_WARNING.search(line):
                self.is_pending = True
            else:
                self._stderr.pass_on(line)

    def _warning(self, watched: Watched, suspect: Suspect) -> str | None:
        error = watched.compiled_error(suspect)
        found = next(filter(None, map(DECODER_WARNING.search, self._stderr.new_lines())), None)
        return found[0].decode(errors="backslashreplace") if found and not error else None

    def _try(self, watched: Watched, suspect: Suspect) -> None:
        if not self._warning(watched, suspect):
            return
        rows = suspect.rows_where(lambda some: self._warning(watched, some))
        for single in [suspect.only([row]) for row in rows] or [suspect]:
            if text := self._warning(watched, single):
                self._problems.element(
                    Fault.DECODER_WARNING, watched.label, text, single.index, tags.sources(single.tag)
                )

    def settle(self, functions: Sequence[Watched]) -> None:
        """Decodes the suspects again, one by one. Nothing else may be running."""
        self.listen()
        for watched in functions:
            store = watched.ledger.noisy
            lookup = Lookup()
            for entry in store.take(store.numbers()):
                if self.is_pending:
                    self._try(watched, watched.suspect(entry, lookup))
        self.is_pending = False
        self._stderr.empty()
