"""`ignore_errors`. Debug mode reports what it drops, and lets `q` and Ctrl-C through."""

import dataclasses
from collections.abc import Iterator

from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.streams import NUMBER, Stream
from eagerdbg.data_mode.check import feeds
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.plan import Use
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.edited import Raised, Rerun, Scope
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.findings import findings
from eagerdbg.data_mode.eager.python_streams import Item
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.seen import Seen
from eagerdbg.data_mode.follow.walk import Walk
from eagerdbg.data_mode.pipeline.elements import Element
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.trace.check_report import Fault
from eagerdbg.trace.journey import Fate

_TRYING = object()


class IgnoreErrors(Stage):
    methods = ("ignore_errors",)
    has_unwatched_errors = False

    def with_ids(self, context: IdContext) -> Carried:
        # No error of an earlier stage comes out of it.
        return dataclasses.replace(super().with_ids(context), taps=())

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        label = self.label

        def before_attempt(tensors: Tensors) -> Tensors:
            pull = dispatch.current()
            pull.drops_failures = True
            if pull.notes.get(label) is _TRYING:
                # The last attempt gave neither an element nor the end, so the kernel has swallowed its error.
                errors: list[BaseException | None] = [*dispatch.failures.take(pull.failed)]
                for error in errors or [None]:
                    if error is not None and dispatch.is_fatal(error):
                        pull.notes[label] = error
                        raise dispatch.End
                    findings.dropped(label, error)
                if label.inner:
                    pull.failing.discard(label.outermost)
            pull.failed.clear()
            pull.notes[label] = _TRYING
            return tensors

        def after_element(tensors: Tensors) -> Tensors:
            dispatch.current().notes.pop(label, None)
            return tensors[1:]

        def after_end(tensors: Tensors) -> Tensors:
            note = dispatch.current().notes.pop(label, None)
            raise note if isinstance(note, BaseException) else dispatch.End

        def make(stream: Stream) -> Stream:
            attempt = dispatch.python(label, before_attempt, (NUMBER,), may_end=True)
            attempts = Stream.count().map(attempt, may_end=True)
            kept = Stream.zip(attempts, stream).ignore_errors().map(dispatch.python(label, after_element, stream.specs))
            # Once the program is ending, this fails instead of ending, or a `repeat` would start over.
            end = Stream.count(1).map(dispatch.python(label, after_end, stream.specs), may_end=True)
            return kept.concatenate(end, stream.specs)

        # With a helper thread pulling, Ctrl-C cannot land inside the kernel, which would swallow it.
        debug = context.from_streams(make, hand_off=True)
        debug.failing_stages = frozenset()
        return debug

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        (given,) = context.inputs
        if not self.inputs[0].has_unwatched_errors:
            return given.with_stream(given.stream.ignore_errors())
        specs = given.stream.specs

        def start(values: Tensors) -> Iterator[Item]:
            items = feeds.pulled(Stream(values[0], specs).open_in_parallel())
            return check.strays.elements(items, Fault.DROPPED, self.label)

        return given.with_stream(check.feeds.of_elements(start, [given.variant], specs, check.uses[self].reads_ahead))

    def use_of_feeders(self, use: Use) -> Use:
        return dataclasses.replace(use, ignored=True)

    def count_follows(self, use: Use) -> bool:
        return use.reads_ahead

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        try:
            return super().rerun(rerun, saved, scope)
        except Raised:
            return []

    def follow(self, walk: Walk) -> Iterator[Seen]:
        for seen in super().follow(walk):
            yield seen.dropped() if seen.fate is Fate.FAILED else seen
