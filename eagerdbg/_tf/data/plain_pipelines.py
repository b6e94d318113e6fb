"""What has to be known of the pipeline that TensorFlow built, in order to run it after one of ours has run."""

import contextlib
import functools
import itertools
import re
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.data.experimental.ops import shuffle_ops
from tensorflow.python.data.ops import cache_op, dataset_ops, shuffle_op

from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._python.reachable import reachable
from eagerdbg._tf.data import Dataset, Variant, bodies, iterator_states, serialization, shared_seeds
from eagerdbg._tf.data.codec import stream_of
from eagerdbg._tf.data.shared_seeds import SeedGenerator
from eagerdbg._tf.data.streams import Stream

#: Ops whose second run the program could notice. All but PyFuncStateless keep TensorFlow from saving by default.
_EFFECTS = re.compile(r"PyFunc|^Assign|^Resource(Scatter|Apply|Count)|^LookupTable(Insert|Remove)|^WriteFile$|^Rng")
_WITH_OWN_STATE = cache_op.CacheDataset, shuffle_ops._ShuffleAndRepeatDataset


def _dataset_of(variant: Variant) -> Dataset | None:
    reference = getattr(serialization.tensorflows_own(variant), "_eagerdbg_dataset", None)
    return reference and reference()


def _stages(last: Dataset, ends_at: Callable[[Dataset], bool] = lambda _: False) -> Iterator[Dataset]:
    """The datasets that feed one, each once, with those that its functions have captured."""

    def feeders(dataset: Dataset) -> list[Dataset]:
        if ends_at(dataset):
            return []
        sources = [*dataset._inputs(), _dataset_of(dataset._variant_tensor_attr)]
        for wrapper in dataset._functions():
            sources += map(_dataset_of, wrapper.function.captured_inputs)
        return [source for source in sources if source is not None]

    return reachable(last, feeders)


def note_stand_in(plain: Variant, stream: Stream) -> None:
    """Say that `stream` is our version of one stage. Its elements start with the tensors of the plain one's."""
    if isinstance(_dataset_of(plain), cache_op.CacheDataset) and stream.variant is not plain:
        plain._eagerdbg_stand_ins = (*getattr(plain, "_eagerdbg_stand_ins", ()), stream)


def _file_of(dataset: Dataset) -> bytes:
    """The name of a cache's file. It is empty for a cache in memory, and for any other stage."""
    return dataset._filename.numpy() if isinstance(dataset, cache_op.CacheDataset) else b""


def _generators(dataset: Dataset) -> list[SeedGenerator]:
    found = (shared_seeds.generator_of(stage._variant_tensor_attr) for stage in _stages(dataset))
    return list(dict.fromkeys(seeds for seeds in found if seeds is not None and seeds.reshuffle))


def _our_full_cache(dataset: Dataset) -> Stream | None:
    """Our version of a cache in memory, if it holds a whole epoch."""
    for stream in getattr(dataset._variant_tensor_attr, "_eagerdbg_stand_ins", ()):
        if _file_of(dataset):
            break
        counts = {seeds: seeds.count() for seeds in _generators(dataset)}
        entries = iterator_states.entries_of(iterator_states.save(iterator_states.open_as_built(stream)))
        if any(b"cache_completed" in iterator_states.keys_of(entry) for entry in entries):
            return stream
        # An empty cache has opened its input.
        for seeds, count in counts.items():
            seeds.set_count(count)
    return None


def _is_full_cache(dataset: Dataset) -> bool:
    if file := _file_of(dataset):
        return tf.io.gfile.exists(file + b".index")
    return _our_full_cache(dataset) is not None


def _fill(cache: Dataset, ours: Stream) -> None:
    """A cache can be filled from outside only by restoring an iterator, here from one over a copy."""
    plain = stream_of(cache)
    elements = ours.pick(slice(len(plain.specs)))
    variant = tf.raw_ops.CacheDatasetV2(
        input_dataset=elements.variant,
        filename="",
        cache=tf.raw_ops.DummyMemoryCache(),
        output_types=[spec.dtype for spec in plain.specs],
        output_shapes=[spec.shape for spec in plain.specs],
    )
    copy = Stream(variant, plain.specs)
    filling = iterator_states.open_as_built(copy.skip(tf.int32.max))
    with contextlib.suppress(tf.errors.OutOfRangeError):
        iterator_states.get_next(filling, plain.specs)
    full = iterator_states.save(iterator_states.open_as_built(copy))
    iterator_states.restore(iterator_states.open_as_built(plain), full)


def has_parts(cache_file: bytes) -> bool:
    """Whether an iterator was saved while it wrote a cache file. Each such save finishes a part."""
    return tf.io.gfile.exists(cache_file + b"_0.index")


def remove_parts(cache_file: bytes) -> None:
    for part in itertools.count():
        prefix = cache_file + b"_%d" % part
        if not tf.io.gfile.exists(prefix + b".index"):
            return
        for suffix in (b".index", b".data-00000-of-00001", b".lockfile"):
            tf.io.gfile.remove(prefix + suffix)


class PlainPipeline:
    """It refers to its dataset weakly, so that the dataset can hold it."""

    def __init__(self, dataset: Dataset) -> None:
        self.stream = stream_of(dataset)
        self._dataset = weakref.ref(dataset)
        stages = list(_stages(dataset))
        self._with_own_state = [stage._variant_tensor_attr for stage in stages if isinstance(stage, _WITH_OWN_STATE)]
        self.generators = _generators(dataset)

    def _all_stages(self) -> list[Dataset]:
        return list(_stages(self._dataset()))

    @functools.cached_property
    def policy(self) -> Any:
        """The program's ExternalStatePolicy, or None if it has set none."""
        found = tf.raw_ops.GetOptions(input_dataset=self.stream.variant)
        return dataset_ops.DatasetV2._options_tensor_to_options(found).experimental_external_state_policy

    def op_types(self, behind_full_caches: bool = True) -> set[str]:
        """Those of the ops in its functions."""
        stages = self._all_stages() if behind_full_caches else _stages(self._dataset(), _is_full_cache)
        return {op for stage in stages for wrapper in stage._functions() for op in bodies.op_types(wrapper.function)}

    def effects(self, behind_full_caches: bool = True) -> list[str]:
        """The types of the ops whose second run the program could notice."""
        return sorted(filter(_EFFECTS.search, self.op_types(behind_full_caches)))

    def has_datasets_as_elements(self) -> bool:
        specs = tf.nest.flatten([stage.element_spec for stage in self._all_stages()])
        return any(isinstance(spec, tf.data.DatasetSpec) for spec in specs)

    def has_generator(self) -> bool:
        return "GeneratorDataset" in self.op_types()

    def can_rewind(self) -> bool:
        """Whether `generators` are all that make one epoch's order differ from another's."""
        for stage in self._all_stages():
            if isinstance(stage, shuffle_ops._ShuffleAndRepeatDataset):
                return False
            is_shuffle = isinstance(stage, shuffle_op._ShuffleDataset)
            if is_shuffle and shared_seeds.generator_of(stage._variant_tensor_attr) is None:
                return False
        return True

    def fill_caches(self) -> None:
        """Give each cache in memory the elements of our version of it, if that is full. This draws seeds."""
        for stage in self._all_stages():
            if ours := _our_full_cache(stage):
                _fill(stage, ours)

    def unfinished_cache_files(self) -> list[bytes]:
        return [_file_of(stage) for stage in self._all_stages() if _file_of(stage) and not _is_full_cache(stage)]

    def take_over(self) -> None:
        """From now on this pipeline's caches are the real ones, so nothing may run in place of them."""
        for variant in self._with_own_state:
            variant._eagerdbg_has_taken_over = True

    @property
    def has_taken_over(self) -> bool:
        return any(hasattr(variant, "_eagerdbg_has_taken_over") for variant in self._with_own_state)


def _note_dataset(original: Any, dataset: Dataset, variant: Variant) -> None:
    # A variant can pass to a second dataset, as a reader's does. The first one has the inputs and the function.
    if not hasattr(variant, "_eagerdbg_dataset"):
        variant._eagerdbg_dataset = weakref.ref(dataset)
    original(dataset, variant)


def _install(patches: Patches) -> None:
    shared_seeds.install(patches)
    serialization.install(patches)
    patches.wrap(dataset_ops.DatasetV2, "__init__", _note_dataset)


#: To be held while datasets are built that another pipeline will stand in for.
hooks = SharedPatches(_install)
