"""Checks that a pipeline gives as many elements as the program needs."""

from collections.abc import Iterator

from eagerdbg._tf import error_text
from eagerdbg.analysis import overview, pipelines
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.trace import events, query
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import walk

_REPEAT = "repeat() the dataset, or ask for no more steps than it has batches"
#: A filter that has passed none of so many elements, in two passes or more, is not likely to.
_FEWEST = 1000


def endless_cache(trace: Trace) -> Iterator[Problem]:
    for built in query.events(trace, events.StageBuilt):
        if built.endless and built.method == "cache":
            message = "its input never ends, so it grows until memory or the disk is full, and is never read"
            yield problem(
                ProblemKind.ENDLESS_CACHE, "certain", built.place, message, "cache before the repeat", stage="cache"
            )


def ran_out_of_data(trace: Trace) -> Iterator[Problem]:
    for short in query.events(trace, events.ShortEpoch):
        message = f"epoch {short.epoch + 1} ended after {short.ran:,} of the {short.asked:,} steps in {short.argument}"
        yield problem(ProblemKind.RAN_OUT_OF_DATA, "certain", short.place, message, _REPEAT, step=short.step)
    error = overview.ending(trace)
    if error is None or error.type not in ("StopIteration", "OutOfRangeError"):
        return
    # TensorFlow's own error comes before a StopIteration too.
    if error.place and any(map(error_text.is_end_of_sequence, (error.message, *(error.earlier or ())))):
        message = f"the program ended on {error.type}, as it asked an iterator for more elements than it has"
        yield problem(ProblemKind.RAN_OUT_OF_DATA, "certain", (error.place[0], error.place[1] or 0), message, _REPEAT)


def _upstream(stage: pipelines.StageTotals) -> list[pipelines.StageTotals]:
    return list(walk([stage], lambda later: later.inputs))


def starved(trace: Trace) -> Iterator[Problem]:
    stages = pipelines.stages(trace)
    for stage in stages:
        if stage.method != "filter" or stage.calls < _FEWEST:
            continue
        upstream = _upstream(stage)
        size = sum(earlier.size or 0 for earlier in upstream if not earlier.inputs)
        has_repeated = any(earlier.method == "repeat" for earlier in upstream) and stage.calls > 2 * size
        after = [later for later in stages if stage in _upstream(later)[1:]]
        if has_repeated and not stage.delivered and not any(later.calls or later.delivered for later in after):
            message = f"this filter tested {stage.calls:,} elements of a repeated input, and the pipeline gave none"
            fix = "check the predicate, and filter before the repeat"
            yield problem(ProblemKind.STARVED, "likely", (stage.file, stage.line), message, fix, stage=stage.name)
