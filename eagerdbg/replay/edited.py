"""Waits for an edited script to get to its step or its pipeline, and tries the saved fault on that."""

from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from eagerdbg._python.patches import Patches
from eagerdbg._tf import messages
from eagerdbg._tf.ops import tracing
from eagerdbg.data_mode.compiled import feed
from eagerdbg.data_mode.compiled.pipelines import Pipeline, registry
from eagerdbg.errors import EagerdbgError
from eagerdbg.guard.search.evidence import Evidence
from eagerdbg.op_callbacks.recording import layer_lines
from eagerdbg.replay import edited_pipeline, reader, source_edits
from eagerdbg.replay.changed_files import ChangedFiles
from eagerdbg.replay.doubts import Doubts, not_tried
from eagerdbg.replay.edited_step import EditedStep
from eagerdbg.replay.index import ElementIndex
from eagerdbg.replay.reader import SavedElement, SavedStep
from eagerdbg.replay.same_place import SamePlace
from eagerdbg.replay.script_step import ScriptCall, StepFinder
from eagerdbg.replay.transplant import CannotTry
from eagerdbg.trace import folders, schema
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.training.phases import Phase

__tracebackhide__ = True

End = Callable[[Evidence | EagerdbgError], NoReturn]


class Trial:
    def __init__(
        self, folder: Path, trusted: bool, dump_dir: DumpDir, has_arguments: bool, end: End, patches: Patches
    ) -> None:
        """`end` is given the outcome, and has to end the process: the script must not get to train."""
        self._folder = folder
        self._trusted = trusted
        self._dump_dir = dump_dir
        self._end = end
        self._has_arguments = has_arguments
        contents, pipeline = reader.look_at(folder, trusted)
        self._saved_at = (folder / folders.STEP_FILE).stat().st_mtime
        self._changed_files = ChangedFiles(self._saved_at, patches)
        self._feed = None if pipeline is None else feed.Feed(pipeline, patches)
        self._same = SamePlace(contents.sources)
        self._phase: Phase | None = schema.reader(Phase | None)(pipeline.get("phase") if pipeline else None)
        tracing.hooks.hold(patches)
        layer_lines.hooks.hold(patches)
        if isinstance(contents, ElementIndex):
            patches.set(registry, "stand_in", self._pipeline_opens)
        self._finder = StepFinder(contents, self._phase, self._step_found, patches)

    @property
    def awaited(self) -> str:
        """What the script has to get to."""
        return self._finder.awaited

    @property
    def refusal(self) -> str | None:
        """Why the script's pipeline had to read a data set that is gone."""
        return self._feed.refusal.why if self._feed and self._feed.refusal else None

    def _judge(self, tried: Callable[[SavedStep | SavedElement, Doubts], Evidence]) -> None:
        """No error gets to the script, which might catch it and train on."""
        try:
            saved = reader.load(self._folder, self._trusted)
            edit = source_edits.edit_since(saved.index, self._saved_at)
            doubts = Doubts(edit, self._has_arguments, lambda: self._changed_files.were_read)
            found = tried(saved, doubts)
            self._end(Evidence(doubts.applied_to(found.finding), found.path))
        except EagerdbgError as error:
            self._end(error)
        except CannotTry as reason:
            self._end(Evidence(not_tried(str(reason)), None))
        except Exception as error:
            cause = f"the script's step or pipeline could not be run: {messages.first_line(error)}"
            self._end(Evidence(not_tried(cause), None))

    def _step_found(self, call: ScriptCall | CannotTry) -> None:
        def tried(saved: SavedStep | SavedElement, doubts: Doubts) -> Evidence:
            if isinstance(call, CannotTry):
                raise call
            assert isinstance(saved, SavedStep)
            return EditedStep(saved, call, self._finder.name, self._feed, doubts).tried(self._dump_dir)

        self._judge(tried)

    def _pipeline_opens(self, pipeline: Pipeline) -> None:
        def tried(saved: SavedStep | SavedElement, doubts: Doubts) -> Evidence:
            assert isinstance(saved, SavedElement)
            return edited_pipeline.tried(saved, pipeline, doubts, self._dump_dir)

        if self._phase is None or self._same.phase(self._phase, pipeline.phase):
            self._judge(tried)
