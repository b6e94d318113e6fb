"""The rule for `ignore_errors`, which reports what it drops and lets `q` and Ctrl-C through."""

from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.streams import NUMBER, Stream
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.findings import findings
from eagerdbg.data_mode.eager.rule import Context

_TRYING = object()


def ignore_errors(context: Context) -> DebugDataset:
    stage = context.stage

    def before_attempt(tensors: Tensors) -> Tensors:
        pull = dispatch.current()
        pull.drops_failures = True
        if pull.notes.get(stage) is _TRYING:
            # The last attempt gave neither an element nor the end, so the kernel has swallowed its error.
            errors: list[BaseException | None] = [*dispatch.failures.take(pull.failed)]
            for error in errors or [None]:
                if error is not None and dispatch.is_fatal(error):
                    pull.notes[stage] = error
                    raise dispatch.End
                findings.dropped(stage, error)
            if stage.inner:
                pull.failing.discard(stage.outermost)
        pull.failed.clear()
        pull.notes[stage] = _TRYING
        return tensors

    def after_element(tensors: Tensors) -> Tensors:
        dispatch.current().notes.pop(stage, None)
        return tensors[1:]

    def after_end(tensors: Tensors) -> Tensors:
        note = dispatch.current().notes.pop(stage, None)
        raise note if isinstance(note, BaseException) else dispatch.End

    def make(stream: Stream) -> Stream:
        attempts = Stream.count().map(dispatch.python(stage, before_attempt, (NUMBER,), may_end=True), may_end=True)
        kept = Stream.zip(attempts, stream).ignore_errors().map(dispatch.python(stage, after_element, stream.specs))
        # Once the program is ending, this fails instead of ending, or a `repeat` would start over.
        end = Stream.count(1).map(dispatch.python(stage, after_end, stream.specs), may_end=True)
        return kept.concatenate(end, stream.specs)

    # With a helper thread pulling, Ctrl-C cannot land inside the kernel, which would swallow it.
    debug = context.from_streams(make, hand_off=True)
    debug.failing_stages = frozenset()
    return debug
