"""What is written out as a graph is TensorFlow's own pipeline, under the guard and in debug mode."""

import os

import pytest
import tensorflow as tf
from support import values
from tensorflow.python.data.experimental.ops import distribute
from tensorflow.python.distribute.coordinator import values as coordinator_values
from tensorflow.python.ops import gen_dataset_ops

import eagerdbg
from eagerdbg.data_mode.compiled import sources

Dataset, experimental = tf.data.Dataset, tf.data.experimental
pytestmark = pytest.mark.filterwarnings("ignore:.*runs compiled and is not being debugged")


def numbers():
    return Dataset.range(8).shuffle(4, seed=1).map(lambda n: n * 2).batch(2)


def ops_in(serialized):
    graph = tf.compat.v1.GraphDef.FromString(serialized.numpy())
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    return sorted(node.op for node in nodes)


def graphs():
    parts = Dataset.from_tensor_slices([numbers(), numbers()])
    found = []
    for dataset in (numbers(), numbers().unbatch().unique(), parts.flat_map(lambda part: part)):
        variant = experimental.to_variant(dataset)
        found += [dataset._as_serialized_graph(external_state_policy=p) for p in experimental.ExternalStatePolicy]
        found.append(gen_dataset_ops.dataset_to_graph(variant, allow_stateful=False))
        found.append(tf.raw_ops.DatasetToGraphV2(input_dataset=variant, external_state_policy=2))
        found.append(coordinator_values.serialize_dataset_to_graph(dataset))
    return list(map(ops_in, found))


def fingerprints():
    dataset = Dataset.range(8).shuffle(4, seed=1).batch(2)
    return int(dataset.fingerprint()), int(
        tf.raw_ops.DatasetFingerprint(input_dataset=experimental.to_variant(dataset))
    )


def replicas():
    return [values(copy) for copy in distribute.replicate(numbers(), ["CPU:0", "CPU:1"]).values()]


def distributed():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    dataset = strategy.experimental_distribute_dataset(numbers())
    return [[tf.concat(batch.values, 0).numpy().tolist() for batch in dataset] for _ in range(2)]


def served():
    dispatcher = experimental.service.DispatchServer()
    address = dispatcher.target.removeprefix("grpc://")
    worker = experimental.service.WorkerServer(experimental.service.WorkerConfig(dispatcher_address=address))
    try:
        return values(numbers().apply(experimental.service.distribute("parallel_epochs", dispatcher.target)))
    finally:
        worker.stop()
        dispatcher.stop()


def saved():
    folder = f"saved{len(os.listdir())}"
    numbers().save(f"{folder}_resumable", checkpoint_args={"directory": f"{folder}_checkpoints", "max_to_keep": 1})
    numbers().save(folder)
    return values(Dataset.load(folder))


@pytest.mark.parametrize("program", [graphs, fingerprints, replicas, distributed, served, saved])
def test_this_gives_what_it_gives_without_eagerdbg(program):
    expected = program()
    with sources.hooks:
        assert program() == expected
    with eagerdbg.debug_mode():
        assert program() == expected
