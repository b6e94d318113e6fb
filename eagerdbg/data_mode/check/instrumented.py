"""Builds the pipeline that a check runs: the program's, with ids and instruments."""

import os
from collections.abc import Iterator

from eagerdbg._python import notices
from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, datasets, saved_datasets
from eagerdbg._tf.data.streams import Stream
from eagerdbg._tf.data.tallies import Tally
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.check import feeds
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.compiled.carried import Carried, mapped
from eagerdbg.data_mode.compiled.carrier import Carrier, IdContext
from eagerdbg.data_mode.compiled.origins import Unknown
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.data_mode.eager.python_streams import Item
from eagerdbg.data_mode.pipeline.label import UNSEEN
from eagerdbg.data_mode.pipeline.stage import Stage, WholeStage
from eagerdbg.trace import tags


def _probed(check: Instruments, stage: Stage, carried: Carried) -> Carried:
    """Counts what a stage of the main pipeline gives, and tests it for non-finite values."""
    finite = None
    if stage.may_add_non_finite:
        finite = check.finite_check(stage, check.spec(stage), carried.origin)
    if finite is None and (stage in check.counts or stage.count_follows(check.uses[stage])):
        return carried
    tally = Tally()

    def probe(*tensors: TfTensor) -> Tensors:
        number = tally.count_up()
        if finite is not None:
            finite.check(number, number, list(tensors))
        return list(tensors)

    check.counts[stage] = tally.count
    return carried.with_stream(Stream(mapped(carried.stream, probe).variant, carried.stream.specs))


def _whole(check: Instruments, stage: Stage) -> Carried:
    """For a stage that can only be run with all that is before it, as debug mode runs it."""
    debug = check.debug_of(stage)
    label = stage.label
    fault = check.uses[stage].fault
    folder = datasets.folder_loaded(stage.variant)
    if debug is not None and debug.inputs:
        notices.notice(
            f"{label} does not pass ids on, so the stages before it are checked in debug mode, which is slow"
        )

    def blame(error: Exception, position: int) -> None:
        if not folder:
            check.problems.failed(fault, error, label, position)
            return
        for shard in saved_datasets.damaged_shards(folder, error) or [folder]:
            sources = tags.sources(tags.source("file", file=os.fsencode(shard)))
            check.problems.element(fault, label, messages.first_line(error), None, sources)

    def start(_: Tensors) -> Iterator[Item]:
        if debug is not None and debug.inputs:
            untagged = debug.chain.stream(label).pick(slice(-1)).open()

            def pull() -> Tensors:
                return dispatch.Pull(debug.labels).run(untagged, hand_off=True)

            return check.noting_errors(stage, feeds.pulled(pull), blame)
        return check.noting_errors(stage, feeds.pulled(Stream(stage.variant, stage.specs).open()), blame)

    fed = check.feeds.of_elements(start, [], stage.specs, check.uses[stage].reads_ahead)
    if debug is None or label.method == UNSEEN:
        return Carried(fed, Unknown("from a dataset that the checked function did not build"))
    return Carried(fed, Unknown(f"{label.name} does not pass sources on"))


def instrumented(check: Instruments, last: Stage) -> Carried:
    def rule(context: IdContext) -> Carried:
        stage = context.stage
        carried = stage.in_check(check, context)
        return carried if stage.is_inner else _probed(check, stage, carried)

    carrier = Carrier(rule, is_private=True)
    for stage in last.upstream():
        if isinstance(stage, WholeStage) and not stage.is_inner:
            carrier.known[id(stage.variant)] = _probed(check, stage, _whole(check, stage))
    return carrier.carry(last.variant)
