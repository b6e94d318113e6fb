"""The twin of `ignore_errors`, which reports what it drops and lets `q` and Ctrl-C through."""

from typing import Any

from eagerdbg._tf.data.streams import NUMBER, Stream
from eagerdbg.data_mode.eager import findings, pulling
from eagerdbg.data_mode.eager.node import Node
from eagerdbg.data_mode.eager.rule import Context, Rule

_TRYING = object()


def _ignore_errors(context: Context) -> Node:
    stage = context.stage

    def before_attempt(tensors: list[Any]) -> list[Any]:
        pull = pulling.current()
        if pull.notes.get(stage) is _TRYING:
            # The last attempt gave neither an element nor the end, so the kernel has swallowed its error.
            errors: list[BaseException | None] = [*pulling.take_failures(pull)]
            for error in errors or [None]:
                if error is not None and pulling.is_fatal(error):
                    pull.notes[stage] = error
                    raise pulling.End
                findings.dropped(stage, error)
        pull.failures.clear()
        pull.notes[stage] = _TRYING
        return tensors

    def after_element(tensors: list[Any]) -> list[Any]:
        pulling.current().notes.pop(stage, None)
        return tensors[1:]

    def after_end(tensors: list[Any]) -> list[Any]:
        note = pulling.current().notes.pop(stage, None)
        raise note if isinstance(note, BaseException) else pulling.End

    def make(stream: Stream) -> Stream:
        attempts = Stream.count().map(pulling.python(stage, before_attempt, (NUMBER,), may_end=True), may_end=True)
        kept = Stream.zip(attempts, stream).ignore_errors().map(pulling.python(stage, after_element, stream.specs))
        # Once the program is ending, this fails instead of ending, or a `repeat` would start over.
        end = Stream.count(1).map(pulling.python(stage, after_end, stream.specs), may_end=True)
        return kept.concatenate(end, stream.specs)

    # With a helper thread pulling, Ctrl-C cannot land inside the kernel, which would swallow it.
    return context.node(make, hand_off=True)


RULES: dict[str, Rule] = {"ignore_errors": _ignore_errors}
