"""Records a faulty step as a trace, and asks `why` about it."""

import contextlib
import dataclasses
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from eagerdbg._python.patches import Patches
from eagerdbg._tf import messages
from eagerdbg._tf.ops import pause
from eagerdbg.analysis.why import fault_ops, root_cause
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.errors import EagerdbgWarning, TraceError
from eagerdbg.experiment.journal import Journal
from eagerdbg.experiment.rows import row_count
from eagerdbg.guard.search import row_losses
from eagerdbg.guard.step import scores
from eagerdbg.guard.step.faults import ShownStep
from eagerdbg.guard.step.inputs import ReplicaBatch
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.recording import recorder
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.op_callbacks.recording.run import Recording
from eagerdbg.trace import events, folders, loader
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.op_filter import OpFilter
from eagerdbg.trace.settings import Functions, Settings

__tracebackhide__ = True

#: Tells the op stream of what went wrong. Gives the error that the trace is to end on, if any.
Show = Callable[[Recorder], BaseException | None]


@dataclass(frozen=True)
class Evidence:
    finding: Finding
    #: None if no trace could be written anywhere.
    path: Path | None


@dataclass(frozen=True)
class Setting:
    dump_dir: DumpDir
    step: int
    mode: str = "health"
    #: Op breakpoints stop in a replay that the user has asked for, and not in the guard's own.
    is_replay: bool = False


def _recorded(show: Show, dump_dir: DumpDir, setting: Setting) -> tuple[Path, bool]:
    """The run's folder, and whether all of it was written."""
    settings = Settings(OpFilter(setting.mode), functions=Functions.TRACED)
    try:
        folder = dump_dir.new_run(folders.REPLAY if setting.is_replay else "run")
    except OSError as error:
        raise folders.cannot_write(dump_dir.local, error) from error
    recording = Recording(folder, settings, fault_ops.FINDERS, in_place=True, first_step=setting.step).start()
    failure = None
    try:
        own = recorder.running()[-1]
        stops = [listener for listener in stream.listeners if setting.is_replay and listener.stops]
        with stream.only(own, *stops), Patches().set(pause.state, "paused", False):
            failure = show(own)
        return folder, own.listening
    finally:
        recording.stop(failure)


def _private_folder(parent: str) -> Path:
    """Only its owner can enter it, however private the place was that the user chose."""
    return Path(tempfile.mkdtemp(prefix="eagerdbg-", dir=parent))


def _places(dump_dir: DumpDir) -> Iterator[DumpDir]:
    """A full disk must not cost the finding."""
    yield dump_dir
    with contextlib.suppress(OSError):
        yield dataclasses.replace(dump_dir, local=_private_folder(tempfile.gettempdir()))
    with contextlib.suppress(OSError):
        yield dataclasses.replace(dump_dir, local=_private_folder("/dev/shm"))


def gather(show: Show, setting: Setting) -> Evidence:
    why_not = "the disk is full"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EagerdbgWarning)  # The finding says it.
        for place in _places(setting.dump_dir):
            try:
                path, is_whole = _recorded(show, place, setting)
            except TraceError as error:
                why_not = str(error)
                continue
            if is_whole:
                return Evidence(root_cause.why(loader.open_trace(path), with_notes=False), path)
            shutil.rmtree(path, ignore_errors=True)
    return Evidence(
        Finding("unknown", f"step {setting.step} went wrong, and no trace of it could be written", cause=why_not), None
    )


def _spike(journal: Journal, own: Recorder, shares: Sequence[ReplicaBatch], figures: events.Spike) -> events.Spike:
    """Adds the op and the batch. Of several losses, as replicas have, the largest is followed."""
    losses = [target for backward in journal.passes for target in backward.targets if journal.producer(target)]
    if not losses:
        return figures
    loss = max(losses, key=lambda each: scores.total(journal.as_made(each)))
    used = {id(given) for op in journal.upstream([loss]) for given in op.inputs}
    share = next((share for share in shares if not used.isdisjoint(map(id, share.tensors))), None)
    op = row_losses.op_behind(journal, journal.as_made(loss), row_count(share.tensors) if share else None)
    serial = own.serial(op.tracked) if op else None
    return dataclasses.replace(figures, op=serial, tag=share.tag.decode() if share else None)


def showing(
    step: ShownStep, shares: Sequence[ReplicaBatch], fault: events.GuardFault | None, is_replay: bool = True
) -> Show:
    def show(own: Recorder) -> BaseException | None:
        failure = None
        spike = fault.spike if fault else None
        with contextlib.closing(Journal()) as journal, stream.only(*stream.listeners, *([journal] if spike else [])):
            try:
                step.show(shares, own.steps.next_step)
            except messages.OP_ERRORS as error:
                if isinstance(error, messages.OUT_OF_MEMORY) and not is_replay:
                    raise
                failure = error
            spike = spike and _spike(journal, own, shares, spike)
        if fault is not None:
            doubt = next(filter(None, (share.doubt for share in shares)), fault.input_doubt)
            stream.event(dataclasses.replace(fault, spike=spike, input_doubt=doubt))
        return failure

    return show
