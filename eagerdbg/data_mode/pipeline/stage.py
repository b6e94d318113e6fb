"""The one description of a pipeline: a `Stage` for each dataset, which leads to the stages that feed it.

`Stage` lists all that a runner may ask of a stage. Its own answers are right for one that passes every element of its
input on. Each family in `data_mode/stages/` overrides what differs.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import tensorflow as tf

from eagerdbg._tf.data import Spec, Tensors, Variant, calls
from eagerdbg._tf.data.calls import NO_PLACE, Call, CallSite
from eagerdbg._tf.data.streams import Specs, Stream
from eagerdbg.data_mode.pipeline.label import UNSEEN, StageLabel, label_of

if TYPE_CHECKING:
    from eagerdbg.data_mode.check.instruments import Instruments
    from eagerdbg.data_mode.check.plan import Use
    from eagerdbg.data_mode.compiled.carried import Carried
    from eagerdbg.data_mode.compiled.carrier import IdContext
    from eagerdbg.data_mode.compiled.edited import Rerun, Scope
    from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
    from eagerdbg.data_mode.eager.function import PythonFunction
    from eagerdbg.data_mode.eager.rule import DebugContext
    from eagerdbg.data_mode.follow.seen import Seen
    from eagerdbg.data_mode.follow.walk import Walk
    from eagerdbg.data_mode.pipeline.elements import Element

#: For each method, its classes in the order in which they were defined.
classes: dict[str, list[type[Stage]]] = {}


class Stage:
    """A subclass is known as soon as it is defined with `methods`, each of which has a row in the stage table."""

    #: What the user calls to get this stage: keys of `_tf.data.stage_table.STAGES`.
    methods: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        for method in vars(cls).get("methods", ()):
            classes.setdefault(method, []).append(cls)

    @classmethod
    def matches(cls, call: Call) -> bool:
        """For a second class of one method: whether a call is its special case."""
        return True

    def __init__(self, call: Call, variant: Variant = None) -> None:
        """There is no `variant` for a stage that a family makes as a part of another."""
        #: The dataset op and its arguments, as the program gave them.
        self.call = call
        #: Whether it was built inside a traced function.
        self.is_inner = bool(tf.is_symbolic_tensor(variant))
        # The variant holds its stage.
        self._variant = None if variant is None else weakref.ref(variant)

    # Its place in the pipeline.

    @property
    def variant(self) -> Variant:
        """The dataset that TensorFlow built."""
        assert self._variant is not None
        return self._variant()

    @property
    def specs(self) -> Specs:
        """Those of the flat tensors of its elements."""
        return calls.specs_of(self.variant)

    @functools.cached_property
    def label(self) -> StageLabel:
        return label_of(self.call.site)

    @property
    def input_variants(self) -> list[Variant]:
        """The datasets that a runner builds before it builds this one."""
        return self.call.inputs

    @property
    def inputs(self) -> list[Stage]:
        return [stage_of(variant) for variant in self.input_variants]

    @property
    def inner_dataset(self) -> Stage | None:
        """The last stage of the dataset that its function builds."""
        return None

    @property
    def feeders(self) -> list[Stage]:
        """The stages whose elements it takes: its inputs, then its inner dataset."""
        if self.inner_dataset is None:
            return self.inputs
        return [*self.inputs, self.inner_dataset]

    def upstream(self) -> list[Stage]:
        """This stage and all that feed it, each once and after its feeders."""
        found: dict[Stage, None] = {}
        pending = [(self, False)]
        while pending:
            stage, has_feeders_listed = pending.pop()
            if has_feeders_listed:
                found[stage] = None
            elif stage not in found:
                pending.append((stage, True))
                pending += [(feeder, False) for feeder in reversed(stage.feeders)]
        return list(found)

    # What it does with elements.

    #: Whether it gives as many elements as it gets.
    keeps_count = False
    #: Whether it remembers something from one iterator to the next, so that all must run the same copy of it.
    has_state = False
    #: Whether it may give other elements, or another order, in each pass.
    draws_in_each_pass = False
    #: Whether an element's position in its output says nothing of that in its input.
    reorders = False
    #: Whether it goes through its input several times.
    repeats = False
    #: Whether each later pass gives what the first one gave, without reading its input.
    replays_first_pass = False
    #: Whether its elements are the records of files.
    reads_files = False
    #: Whether its function gives a dataset for each element.
    opens_datasets = False
    #: Whether it cuts batches up anew, as is done to share them among replicas.
    rebatches = False
    #: Whether it makes one element of several, which it loses if the next one fails.
    gathers_rows = False
    #: Whether it takes one element of each input in each turn.
    pairs_inputs = False

    @property
    def elements_held(self) -> float:
        """How many it keeps in memory at most, where the program has set that."""
        return 0

    @property
    def arrays(self) -> Tensors:
        """Those whose rows are its elements, if it starts from some in memory."""
        return []

    def reads_on_after(self, error: Exception) -> bool:
        """For a stage that reads files: whether it stays in the file after this error."""
        return False

    @property
    def reshuffles(self) -> bool:
        """Whether it is a shuffle that has another order in each pass."""
        return False

    @property
    def comes_from_generator(self) -> bool:
        """Whether its elements are what a generator gave, which cannot be had a second time."""
        return len(self.inputs) == 1 and self.inputs[0].comes_from_generator

    # Whether it ends.

    @property
    def repeats_for_ever(self) -> bool:
        return False

    @functools.cached_property
    def is_endless(self) -> bool:
        return self.repeats_for_ever or any(feeder.is_endless for feeder in self.feeders)

    @functools.cached_property
    def may_be_endless(self) -> bool:
        return self.is_endless or any(feeder.may_be_endless for feeder in self.feeders)

    @property
    def endless_feeders(self) -> list[Stage]:
        """Those whose data make it endless."""
        return [feeder for feeder in self.feeders if feeder.is_endless]

    @functools.cached_property
    def has_passes(self) -> bool:
        """Whether it is endless only by repeating, so that one pass over it has all of its data."""
        if not self.is_endless or not self.endless_feeders:
            return self.repeats_for_ever
        return all(feeder.has_passes for feeder in self.endless_feeders)

    @property
    def size(self) -> int | None:
        """How many elements it has, if TensorFlow knows."""
        if self.is_inner:
            return None
        size = calls.cardinality(self.variant)
        return size if size >= 0 else None

    # What TensorFlow's optimizer and kernels do with it.

    #: Whether an error keeps the end-of-sequence flag as it passes: see `Stream.with_clean_errors`.
    passes_end_flag = False

    @property
    def may_be_optimized_away(self) -> bool:
        """Whether tf.data removes it for some arguments, as it does `skip(0)`. _tf/data/rewrites.py has those."""
        return False

    @property
    def would_fuse_with_added_map(self) -> bool:
        """Whether tf.data would make one kernel of it and a map that we put before it."""
        return False

    @property
    def is_asynchronous(self) -> bool:
        """Whether it reads ahead once tf.data has optimized it, so that no prefetch is added after it."""
        return False

    @property
    def shards_alike_with_ids(self) -> bool:
        """Auto-sharding goes by the ops that it meets on the way to the sources. False if ids change those."""
        return True

    # How ids pass it, under the guard and in `check`.

    def with_ids(self, context: IdContext) -> Carried:
        """The same elements, each followed by its ids. A stage that makes ids of its own overrides this."""
        if not context.has_ids:
            return context.passed_on()
        return self.pass_ids(context)

    def pass_ids(self, context: IdContext) -> Carried:
        """As `with_ids`, where an input has some."""
        return context.same_kernel()

    def in_search(self, context: IdContext, fills_batches: bool) -> Carried:
        """As `with_ids`, in a copy whose one pass is to meet every element that the program can meet.

        With `fills_batches`, no element may be lost in a short batch.
        """
        return self.with_ids(context)

    # How it runs in debug mode.

    #: Whether the user gives it a function. Others may trace functions too, but only tf.data's own.
    takes_function: ClassVar[bool] = False
    #: What that function has to give, if that is always the same.
    result_spec: ClassVar[Spec] = None

    def in_debug_mode(self, context: DebugContext) -> DebugDataset | None:
        """The same elements, each followed by its tag. None leaves the stage as TensorFlow built it."""
        return context.same_kernel()

    @classmethod
    def main_function(cls, functions: Sequence[PythonFunction]) -> PythonFunction:
        """Of those that tf.data has traced for the stage, the one that it is named after."""
        return next((function for function in functions if function.users is not None), functions[0])

    @classmethod
    def sample_arguments(cls, element: Any, given: dict[str, Any], earlier: Sequence[PythonFunction]) -> Any:
        """What to call a function with that cannot be traced, in order to learn its spec.

        `given` has the arguments of the user's call, and `earlier` the stage's functions that came before this one.
        """
        return element

    @classmethod
    def spec_from_sample(cls, input_spec: Spec, sample_spec: Spec) -> Spec:
        """The spec of a function that cannot be traced, from that of one result."""
        return sample_spec

    @classmethod
    def guessed_spec(cls, input_spec: Spec) -> Spec:
        """The spec of a function that cannot be traced, and has given no result."""
        return input_spec

    def errors_that_end_a_zip(self, debug: DebugDataset, after_an_end: bool) -> list[DebugDataset]:
        """The stages here or before whose errors come with the end-of-sequence flag set.

        `after_an_end` says that a later stage may just have finished an input.
        """
        if not self.passes_end_flag:
            return []
        return debug.inputs[0].errors_that_end_a_zip(after_an_end or self.repeats)

    # What `check` does with it.

    #: Whether its kernel can fail on an element, with nothing to note that where it happens.
    kernel_may_fail = False
    #: Whether its function can keep every element from passing.
    may_starve = False
    #: Whether a random op in its function is an augmentation, which should differ from epoch to epoch.
    may_augment = False
    #: Whether a shuffle before it may be meant to have a fixed order, to keep a split apart or a pair together.
    needs_fixed_order = False

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        """As `with_ids`, with whatever it takes to name each element that fails."""
        return self.with_ids(context)

    def use_of_feeders(self, use: Use) -> Use:
        """What it asks of its feeders, given what is asked of it."""
        return use

    def count_follows(self, use: Use) -> bool:
        """Whether the count of its last feeder is its own, which spares a call for each element."""
        return self.keeps_count and use.reads_ahead

    def size_of_pass(self, size_of_input: int) -> int | None:
        """How many elements it gives in one pass over an endless input, if that is plain to see."""
        return size_of_input if self.keeps_count else None

    @property
    def has_unwatched_errors(self) -> bool:
        """Whether an error that comes out of it may be news. If so, it must not be dropped unseen."""
        return self.kernel_may_fail or any(feeder.has_unwatched_errors for feeder in self.feeders)

    @property
    def may_add_non_finite(self) -> bool:
        """Whether a NaN may appear here, other than from a function that `in_check` watches."""
        return not self.feeders

    @property
    def only_encodes(self) -> bool:
        """Whether tf.data has added it to change the encoding of sparse or ragged parts."""
        return False

    def check_order(self, check: Instruments, last: Stage) -> None:
        """Report what is wrong with its place in the pipeline that ends in `last`."""

    # How `follow` takes one element through it.

    #: Whether its elements are the names of the files that tf.data was told to list or to read.
    lists_files = False
    #: Whether it drops elements for their positions alone, as one side of a split does.
    chooses_by_position = False
    #: Whether a strategy has added it, in order to give the pipeline to its replicas.
    feeds_replicas = False

    @property
    def shown_name(self) -> str:
        return self.label.name

    @property
    def is_plumbing(self) -> bool:
        """Whether tf.data has added it as a part of another stage."""
        return self.takes_function and self.call.site.function is None

    @property
    def computes_elements(self) -> bool:
        """Whether running it calls a function of the user's on each element, which may take long."""
        return self.call.site.function is not None and not self.opens_datasets

    @property
    def may_mix_rows(self) -> bool:
        """Whether, given a batch, what it makes of one row may depend on the others."""
        return self.takes_function and not self.is_plumbing

    def follow(self, walk: Walk) -> Iterator[Seen]:
        """What it makes of the wanted element. It must not compute the others unless the answer depends on them."""
        return walk.each(self.inputs[0], functools.partial(self.pass_on, walk))

    def pass_on(self, walk: Walk, seen: Seen) -> Seen | Iterator[Seen]:
        """What it makes of one element of its input."""
        return seen if self.keeps_count else seen.at(walk.place_by_running(self, seen))

    def element_at(self, walk: Walk, position: int) -> Seen | None:
        """Any of its elements, such as the one that a zip pairs with the wanted one."""
        if not self.keeps_count:
            return walk.fetched(self, position)
        seen = walk.element_at(self.inputs[0], position)
        if seen is None or seen.has_ended:
            return seen
        made = self.pass_on(walk, seen)
        return next(made) if isinstance(made, Iterator) else made

    def count_in(self, walk: Walk) -> int:
        """How many elements it has, where TensorFlow does not know."""
        return walk.count(self.inputs[0]) if self.keeps_count else walk.counted(self)

    def copy(self, walk: Walk, inputs: list[Stream]) -> Stream:
        """The same stage on other inputs. Running it leaves the program's own as it was."""
        return walk.real(self).over(inputs, self.specs)

    # How it is saved with a step, and made again.

    #: For a stage that gathers rows in another way than by stacking them, the arguments that say how.
    saved_arguments: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def restored(cls, op: str, arguments: dict[str, Any]) -> Call:
        """A call that gathers rows, from its `saved_arguments`."""
        site = CallSite(cls.methods[0], NO_PLACE)
        return Call(op, {"input_dataset": None, "output_shapes": [], **arguments}, site)

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        """What it makes of a part of a saved batch, in a script that may have been edited.

        A stage that only chooses and orders elements is passed over, since the saved batch has settled both.
        """
        return rerun.run(self.call.inputs[0], saved, scope)

    def selection(self) -> list[str]:
        """A line for each of its settings that decides which records are read, or how."""
        return []

    def listed_files(self) -> list[Any]:
        """Its arguments that may hold the names of files."""
        return []


class WholeStage(Stage):
    """One that `check` can only run as TensorFlow built it, with all that is before it."""

    @property
    def feeders(self) -> list[Stage]:
        return []

    @functools.cached_property
    def is_endless(self) -> bool:
        return not self.is_inner and calls.cardinality(self.variant) == tf.data.INFINITE_CARDINALITY

    @property
    def has_unwatched_errors(self) -> bool:
        return self.is_inner

    def follow(self, walk: Walk) -> Iterator[Seen]:
        return super().follow(walk) if self.input_variants else iter(())


def class_of(method: str) -> type[Stage]:
    """The class for a method, leaving its special cases aside."""
    return classes[method][0]


def stage_for(call: Call, variant: Variant) -> Stage:
    """A new stage, of the class that the call belongs to."""
    fitting = [cls for cls in classes[call.site.method] if cls.matches(call)]
    return fitting[-1](call, variant)


def stage_of(variant: Variant) -> Stage:
    """The stage that made a dataset, which is a `WholeStage` if its call was not noted."""
    variant = calls.original_of(variant)
    if tf.is_symbolic_tensor(variant) and variant.op.type == "Identity":
        return stage_of(variant.op.inputs[0])
    if (stage := calls.description_of(variant)) is not None:
        return stage
    if (call := calls.call_of(variant)) is not None:
        stage = stage_for(call, variant)
    else:
        stage = WholeStage(Call("", {}, CallSite(UNSEEN, NO_PLACE)), variant)
    calls.set_description(variant, stage)
    return stage


def noted_stages(variant: Variant) -> Iterator[Stage]:
    """Every dataset op that has been noted on the way to a dataset, the last first, without those inside functions."""
    for dataset in calls.upstream(variant):
        if calls.call_of(dataset) is not None:
            yield stage_of(dataset)
