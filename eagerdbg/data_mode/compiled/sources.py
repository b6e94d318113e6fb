"""Names the input of a compiled pipeline: the sources of a batch, or of an error."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf import messages
from eagerdbg._tf.data import call_notes, iterators, plain_pipelines
from eagerdbg._tf.ops import tracing
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled import carrier, failures, matching, search, workload
from eagerdbg.data_mode.compiled.batch import Batch, LoggedRows
from eagerdbg.data_mode.compiled.failed_element import PipelineFailure
from eagerdbg.data_mode.compiled.origins import Lookup
from eagerdbg.data_mode.compiled.pipelines import Depth, Pipeline, registry
from eagerdbg.data_mode.pipeline.elements import NotRepeatable
from eagerdbg.data_mode.pipeline.unseen import unseen
from eagerdbg.trace import tags
from eagerdbg.training.phases import Phase

__all__ = ["Batch", "PipelineFailure"]

_NOT_LOGGED = "the step's input is none of the last elements that a tf.data pipeline gave"


@dataclass(frozen=True)
class Unknown:
    #: A sentence for the user.
    why: str

    @property
    def tag(self) -> bytes:
        return tags.unknown(self.why)


def _install(patches: Patches) -> None:
    tracing.hooks.hold(patches)
    plain_pipelines.hooks.hold(patches)
    call_notes.install(patches, functools.partial(Pipeline, registry=registry))
    iterators.install(patches, registry)
    registry.is_on = True
    patches.on_undo(registry.forget)


#: While these are held, the datasets that the program builds carry ids, unless debug mode takes them.
hooks = SharedPatches(_install)


def keep(elements: int, size: int, patches: Patches) -> None:
    """Have the pipelines that start from here on log their last `elements`, or as many as fill `size` bytes."""
    patches.set(registry, "depth", Depth(elements, size))


def fit_logs(are_large: bool) -> None:
    """Logs of large elements are cut to a little more than has passed since the last call."""
    for pipeline in list(registry.logged):
        if pipeline.log is not None and (are_large or pipeline.log.is_cut):
            with unseen():
                pipeline.log.fit(cut=are_large)


def open_phases() -> list[Phase]:
    """Those of the pipelines that the program has an iterator of, or has opened last."""
    pipelines = sorted(registry.logged, key=lambda pipeline: pipeline.opened_at)
    in_use = [pipeline for pipeline in pipelines[:-1] if pipeline.iterators] + pipelines[-1:]
    return [pipeline.phase for pipeline in in_use if pipeline.phase]


def note_training() -> None:
    """The pipelines that are first opened from here on do not feed the program's first step."""
    registry.phases.has_trained = True


def on_error(callback: Callable[[Exception], bool], patches: Patches, may_skip: bool = False) -> None:
    """Call back with each error that is about to come out of an iterator that Python pulls. True skips it.

    With `may_skip`, pipelines are built so that an error is quickly found, and costs no other element.
    """
    hooks.hold(patches)
    patches.set(registry, "skips_errors", may_skip)
    registry.error_callbacks.append(callback)
    patches.on_undo(registry.error_callbacks.remove, callback)


def _logged(tensors: list[TfTensor]) -> Batch | Unknown | None:
    lookup = Lookup()
    found = []
    groups = matching.matches(list(registry.logged), tensors)
    for group in sorted(groups, key=lambda group: (group[0].logged.number, group[0].main)):
        shares = [LoggedRows(match.logged, match.rows) for match in group]
        rivals = [share.tag(lookup) for share in shares]
        if len(set(map(tags.sources, rivals))) > 1:
            return Unknown("several recent elements of the pipeline have the very same values as the step's input")
        found.append((shares[0], rivals[0]))
    if not found:
        return None
    matched = sorted(at for group in groups for at in group[0].given)
    return Batch([tensors[at] for at in matched], *zip(*found, strict=True))


def _derived(tensors: list[TfTensor]) -> Batch | Unknown:
    for dataset, _ in reversed(list(registry.plain)):
        with contextlib.suppress(NotRepeatable, TimeoutError, *messages.OP_ERRORS):
            if shares := search.shares(dataset, tensors):
                own = {id(tensor) for share in shares for tensor in share.logged.tensors}
                return Batch(
                    [tensor for tensor in tensors if id(tensor) in own], shares, [s.tag(Lookup()) for s in shares]
                )
    if registry.plain:
        return Unknown(registry.plain[-1][1])
    return Unknown(_NOT_LOGGED if registry.is_on else carrier.BUILT_EARLIER)


def find(tensors: Iterable[TfTensor], may_search: bool = True) -> Batch | Unknown:
    """The input among the flat eager tensors that a step was given. A search reads a pipeline without ids again."""
    given = list(filter(matching.has_value, tensors))
    with unseen():
        try:
            return _logged(given) or (_derived(given) if may_search else Unknown(_NOT_LOGGED))
        except (NotRepeatable, *messages.OP_ERRORS) as error:
            return Unknown(f"the pipeline's files could not be read again ({messages.first_line(error)})")


def explain(error: Exception) -> PipelineFailure | None:
    """The stage and the element behind an error that came out of an iterator; None if it is no stage's, or unknown."""
    if not isinstance(error, messages.OP_ERRORS):
        return None
    with unseen():
        for pipeline in registry.behind(error):
            if not workload.has_failed_on_a_pipe(pipeline) and (failure := failures.in_pipeline(error, pipeline)):
                return failure
        for dataset in registry.plain_behind(error):
            with contextlib.suppress(NotRepeatable, *messages.OP_ERRORS):
                if failure := search.failure(dataset, error):
                    return failure
    return None
