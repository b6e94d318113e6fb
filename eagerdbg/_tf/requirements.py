"""The private parts of TensorFlow and Keras that each feature stands on, checked before the feature starts.

A path is below `tensorflow.python`, unless it starts with `keras`. `PATH>NAME` says that the function at that path has
to use the name: a hook that is still there, but that TensorFlow no longer calls, would fail in silence. It is also how
an attribute of instances, an argument or a string is checked. `A|B` is met by either name. Nothing here runs an op, as
that would fix the program's devices.
"""

import functools
import importlib
import inspect
import sys
from types import CodeType
from typing import Any, NamedTuple

from eagerdbg.errors import UnsupportedVersionError

TESTED = "TensorFlow 2.18 to 2.22 with Keras 3"


class Feature(NamedTuple):
    name: str
    paths: str


#: What the modules of this package need in order to be imported.
IMPORTED = Feature(
    "debug mode and recording",
    """
    pywrap_tfe.TFE_Py_TapeSetIsEmpty eager.backprop eager.context eager.core eager.execute eager.record
    eager.polymorphic_function.polymorphic_function.Function eager.polymorphic_function.concrete_function
    eager.polymorphic_function.atomic_function framework.func_graph ops.gradients_util ops.handle_data_util _pywrap_tfe
    ops.gen_stateless_random_ops ops.gen_stateless_random_ops_v2 ops.gen_random_ops ops.gen_image_ops
    ops.gen_candidate_sampling_ops
    eager.polymorphic_function.function_type_utils framework.op_def_registry.get framework.random_seed
    framework.ops.EagerTensor._datatype_enum framework.ops.EagerTensor._shape_tuple framework.ops.EagerTensor._id
    framework.ops.EagerTensor._numpy ops.gen_dataset_ops ops.gen_experimental_dataset_ops ops.gen_logging_ops
    ops.gen_resource_variable_ops ops.gen_script_ops ops.resource_variable_ops ops.script_ops.EagerFunc
    ops.script_ops._py_funcs.insert saved_model.save_context util.variable_utils data.experimental.ops.data_service_ops
    data.experimental.ops.distribute data.ops.batch_op data.ops.dataset_ops.DatasetV2
    data.ops.iterator_ops.OwnedIterator data.ops.multi_device_iterator_ops data.ops.optional_ops
    data.ops.structured_function data.util.nest.flatten data.util.nest.map_structure data.util.random_seed
    saved_model.function_deserialization ops.gen_io_ops distribute.input_lib trackable.base saved_model.loader_impl
    framework.config.is_op_determinism_enabled
    ops.gen_nn_ops ops.gen_array_ops ops.gen_stateful_random_ops ops.gen_training_ops checkpoint.checkpoint
    data.util.structure.normalize_element ops.list_ops ops.tensor_array_ops saved_model.save
    eager.polymorphic_function.polymorphic_function.Function._clone saved_model.save_context.save_context
    data.experimental.ops.shuffle_ops._ShuffleAndRepeatDataset data.ops.cache_op.CacheDataset data.ops.shuffle_op
    eager.context.Context._handle eager.context.Context.ensure_uninitialized
    framework.kernels.get_registered_kernels_for_op util.tf_stack
    """,
)
OP_STREAM = Feature(
    "watching ops (recording, breakpoints and stepping)",
    """
    pywrap_tfe.TFE_Py_FastPathExecute pywrap_tfe.TFE_Py_Execute pywrap_tfe.TFE_Py_TapeGradient
    pywrap_tfe.TFE_Py_RegisterGradientFunction ops.gen_math_ops.add_v2>TFE_Py_FastPathExecute
    eager.execute.quick_execute>TFE_Py_Execute eager.execute.execute_with_callbacks>op_callbacks
    eager.imperative_grad.imperative_grad>TFE_Py_TapeGradient eager.backprop._gradient_function
    eager.context.Context.op_callbacks eager.context.Context.invoking_op_callbacks eager.context.Context.scope_name
    eager.context.Context.__init__>_thread_local_data eager.core._NotOkStatusException eager.core._status_to_exception
    ops.gen_resource_variable_ops.read_variable_op ops.resource_variable_ops.ResourceVariable
    ops.resource_variable_ops.ResourceVariable._init_from_args>_parent_trackable
    ops.resource_variable_ops.ResourceVariable._init_from_args>_name distribute.mirrored_run._MirroredReplicaThread
    eager.backprop._gradient_function>out_grads autograph.impl.api.is_autograph_artifact>autograph_info__
    framework.op_callbacks.invoke_op_callbacks>graph eager.context.execution_mode eager.context.SYNC
    pywrap_tfe.TFE_ContextGetExecutorForThread pywrap_tfe.TFE_DeleteExecutor pywrap_tfe.TFE_ExecutorIsAsync
    framework.ops._EagerTensorBase._copy_nograd>_copy_to_device
    pywrap_tfe.TFE_ExecutorWaitForAllPendingNodes eager.context.ensure_initialized
    pywrap_tfe.TFE_ContextSetExecutorForThread pywrap_tfe.TFE_Py_TapeWatchedVariables
    util.tf_stack._source_mapper_stacks util.tf_stack._get_thread_key
    util.tf_stack.StackTraceMapper.get_effective_source_map
    """,
)
FUNCTIONS = Feature(
    "running a tf.function op by op",
    """
    eager.polymorphic_function.polymorphic_function.Function.__call__
    eager.polymorphic_function.polymorphic_function.Function.__init__>_function_type
    eager.polymorphic_function.polymorphic_function.Function.__init__>_default_values
    eager.polymorphic_function.concrete_function.ConcreteFunction._call_flat
    eager.polymorphic_function.tracing_compilation.call_function>_call_flat
    eager.polymorphic_function.function_type_utils.canonicalize_function_inputs ops.gen_nn_ops.conv2d
    """,
)
TRACED_FUNCTIONS = Feature(
    "running a traced graph op by op",
    """
    eager.polymorphic_function.atomic_function.AtomicFunction.call_flat>call_function
    eager.polymorphic_function.atomic_function.AtomicFunction.__init__>_cached_graph
    eager.polymorphic_function.atomic_function.InterpolateRuntimeError
    eager.polymorphic_function.concrete_function.ConcreteFunction._call_flat>call_flat
    eager.polymorphic_function.concrete_function._TapeGradientFunctions.record>_wrap_backward_function
    eager.polymorphic_function.concrete_function._DelayedRewriteGradientFunctions.record>_backward
    eager.polymorphic_function.polymorphic_function.Function.__init__>_jit_compile
    eager.context.Context.get_function_def eager.context.Context.add_function_def eager.context.anonymous_name
    eager.context.Context._set_global_seed>_rng eager.execute.record_gradient ops.handle_data_util.set_handle_data
    framework.func_graph.func_graph_from_py_func framework.func_graph.FuncGraph._create_op_internal
    framework.ops.name_scope>skip_on_eager framework.ops.name_scope_v2.__enter__>_exit_fns
    framework.ops.Graph.__init__>_graph_key framework.ops._gradient_registry
    ops.gradients_util._GradientsHelper>_MaybeCompile
    """,
)
DEBUG_MODE = Feature(
    "tf.data debug mode",
    """
    data.ops.structured_function.StructuredFunctionWrapper
    data.ops.map_op._MapDataset.__init__>StructuredFunctionWrapper
    data.ops.dataset_ops.DatasetV2._variant_tensor data.ops.dataset_ops.DatasetV2.__init__>_variant_tensor_attr
    data.ops.dataset_ops.DatasetV2._inputs data.ops.dataset_ops.DatasetV2._functions
    data.ops.dataset_ops._VariantDataset data.ops.dataset_ops.normalize_to_dense
    data.ops.iterator_ops.OwnedIterator._next_internal data.ops.iterator_ops.OwnedIterator.__next__>_next_internal
    data.ops.optional_ops._OptionalImpl data.ops.options.Options._to_proto
    data.ops.shuffle_op._ShuffleDataset.__init__>_seed2 data.util.random_seed.get_seed
    data.ops.from_tensor_slices_op._TensorSliceDataset.__init__>_tensors
    data.ops.scan_op._ScanDataset.__init__>_state_structure
    data.ops.multi_device_iterator_ops.OwnedMultiDeviceIterator.__init__>_device_iterators
    data.experimental.ops.distribute.replicate data.experimental.ops.distribute.compute_batch_size
    data.experimental.ops.data_service_ops._distribute data.experimental.ops.data_service_ops._register_dataset
    data.experimental.ops.data_service_ops._from_dataset_id ops.gen_experimental_dataset_ops.get_element_at_index
    ops.script_ops.FuncRegistry._ctx ops.script_ops.FuncRegistry._convert ops.script_ops.py_func_common
    ops.script_ops._internal_py_func ops.gen_script_ops.eager_py_func ops.gen_logging_ops.print_v2
    eager.context.internal_operation_seed eager.context.Context.__init__>_context_handle eager.record.stop_recording
    eager.record.could_possibly_record saved_model.save_context.in_save_context
    data.ops.dataset_ops.DatasetV2.__init__>_options_attr data.ops.dataset_ops.DatasetV2._as_serialized_graph
    data.ops.dataset_ops.DatasetV2._trackable_children>_variant_tracker data.ops.dataset_ops._VariantTracker
    data.ops.options.Options._from_proto data.ops.options.Options._set_mutable
    data.ops.load_op._LoadDataset.__init__>_path data.ops.iterator_ops.OwnedIterator._save
    data.ops.iterator_ops.OwnedIterator._restore data.ops.iterator_ops.OwnedIterator._serialize_to_tensors
    data.ops.iterator_ops.OwnedIterator._copy_trackable_to_cpu data.ops.dataset_ops.NumpyIterator.__init__>_iterator
    data.ops.cache_op.CacheDataset.__init__>_filename data.ops.shuffle_op._ShuffleDataset.__init__>shuffle_dataset_v3
    data.ops.iterator_ops.OwnedIterator._serialize_to_tensors>_STATE data.ops.save_op._SaveDataset
    data.ops.iterator_ops.OwnedIterator._restore_from_tensors saved_model.save._build_meta_graph
    ops.tensor_array_ops._EagerTensorArray.__init__>_clear_after_read
    ops.tensor_array_ops._EagerTensorArray.__init__>_tensor_array
    ops.tensor_array_ops.TensorArray.__init__>_implementation
    eager.context.context_safe>_context eager.context.Context.scope_name>_thread_local_data
    """
    # Hooks that have to be called.
    """
    data.ops.dataset_ops.DatasetV2.counter>_counter data.ops.dataset_ops.DatasetV2.from_generator>_from_generator
    data.ops.dataset_ops.DatasetV2.enumerate>apply_rewrite|_apply_rewrite
    data.ops.shuffle_op._ShuffleDataset.__init__>get_seed framework.random_seed.get_seed>internal_operation_seed
    data.experimental.ops.random_access.at>get_element_at_index
    data.experimental.ops.data_service_ops.distribute>_distribute
    data.experimental.ops.data_service_ops.register_dataset>_register_dataset
    data.experimental.ops.data_service_ops.from_dataset_id>_from_dataset_id
    ops.script_ops.numpy_function>py_func_common ops.script_ops.eager_py_func>_internal_py_func
    ops.script_ops.FuncRegistry.__call__>EagerFunc ops.logging_ops.print_v2>print_v2
    """
    # Arguments that only some stages of a kind have, so that another name would pass for their absence.
    """
    data.ops.structured_function.StructuredFunctionWrapper.__init__>dataset
    data.ops.structured_function.StructuredFunctionWrapper.__init__>input_structure
    data.ops.map_op._MapDataset.__init__>input_dataset data.ops.map_op._ParallelMapDataset.__init__>num_parallel_calls
    data.ops.interleave_op._ParallelInterleaveDataset.__init__>num_parallel_calls
    data.ops.batch_op._BatchDataset.__init__>drop_remainder
    data.ops.readers._FixedLengthRecordDataset.__init__>header_bytes ops.script_ops._internal_py_func>is_grad_func
    """
    # Names that are compared as text.
    """
    data.ops.readers.TextLineDatasetV2 data.ops.readers.TFRecordDatasetV2 data.ops.readers.FixedLengthRecordDatasetV2
    data.ops.sample_from_datasets_op._sample_from_datasets data.ops.dataset_autograph
    data.ops.group_by_window_op._GroupByWindowDataset._make_key_func>key_func_wrapper
    data.ops.group_by_window_op._GroupByWindowDataset._make_window_size_func>window_size_func_wrapper
    """,
)
ELEMENT_IDS = Feature(
    "naming the input of a compiled pipeline",
    """
    data.ops.dataset_ops._RestructuredDataset data.ops.dataset_ops.DatasetV1Adapter
    data.ops.unique_op._UniqueDataset data.experimental.ops.grouping._GroupByReducerDataset
    data.ops.snapshot_op._SnapshotDataset data.ops.dataset_ops.DatasetV2._as_serialized_graph>dataset_to_graph_v2
    data.ops.dataset_ops.DatasetV2._options_tensor_to_options
    data.ops.structured_function.StructuredFunctionWrapper.__init__>_func
    data.ops.from_generator_op._from_generator>generator_py_func
    data.ops.iterator_ops.OwnedIterator._create_iterator>make_iterator
    data.ops.iterator_ops.OwnedIterator._create_iterator>_dataset
    data.ops.iterator_ops.OwnedIterator._serialize_to_tensors>serialize_iterator
    data.ops.iterator_ops.OwnedIterator._restore_from_tensors>deserialize_iterator
    data.ops.multi_device_iterator_ops.OwnedMultiDeviceIterator.__init__>multi_device_iterator_init
    distribute.input_lib.DistributedDataset._create_cloned_datasets_from_dataset>_cloned_datasets
    data.ops.readers.TFRecordDatasetV2.__init__>_impl data.ops.dataset_ops.DatasetV2.list_files>matching_files
    saved_model.function_deserialization.load_function_def_library
    eager.polymorphic_function.function_type_utils.derive_from_graph
    distribute.input_lib.DistributedDataset.__init__>_original_dataset trackable.base.Trackable._track_trackable
    eager.context.anonymous_name eager.polymorphic_function.concrete_function.ConcreteFunction.__init__>_captured_inputs
    framework.ops.Graph._add_function_recursive framework.ops.Graph.__init__>_functions
    framework.ops.Graph._create_op_internal
    ops.handle_data_util.copy_handle_data ops.handle_data_util.create_handle_data ops.handle_data_util.set_handle_data
    """,
)
SEEDS = Feature(
    "debug mode's seed",
    "eager.context.Context._set_global_seed>_rng eager.context.Context._set_global_seed>_seed "
    "framework.random_seed._truncate_seed",
)
KERAS_STEPS = Feature(
    "counting Keras's steps",
    """
    keras.optimizers.Optimizer.apply keras.optimizers.LossScaleOptimizer.apply
    keras.optimizers.Optimizer.iterations>_iterations
    keras.Model.fit>on_train_batch_begin keras.Model.fit>on_train_batch_end keras.Model.fit>train_function
    keras.Model._flatten_layers
    """,
)
GUARD = Feature(
    "the guard",
    """
    eager.polymorphic_function.concrete_function.ConcreteFunction._call_flat>call_preflattened
    eager.polymorphic_function.atomic_function.AtomicFunction.call_flat>_bound_context
    eager.polymorphic_function.atomic_function.AtomicFunction.call_flat>call_function
    ops.gen_resource_variable_ops.assign_variable_op>pywrap_tfe checkpoint.checkpoint.TrackableSaver.save
    """,
)
GRAPH_STEPS = Feature(
    "stepping through a graph",
    "framework.ops.Graph.__init__>_unfeedable_tensors framework.ops.Graph.__init__>_finalized "
    "framework.ops.Operation._input_types framework.ops.Operation._id framework.dtypes.DType._is_ref_dtype",
)


@functools.cache
def _split(path: str) -> tuple[str, list[str]]:
    """The longest start of a path that is a module, and the attributes after it."""
    if path.startswith("keras."):
        return "keras", path.split(".")[1:]
    module = "tensorflow.python"
    parts = path.split(".")
    while parts and hasattr(importlib.import_module(module), "__path__"):
        module = f"{module}.{parts.pop(0)}"
    return module, parts


def _names_in(code: CodeType) -> set[str]:
    own = {*code.co_names, *code.co_varnames, *code.co_cellvars, *(c for c in code.co_consts if isinstance(c, str))}
    return own.union(*(_names_in(const) for const in code.co_consts if isinstance(const, CodeType)))


def _is_there(requirement: str) -> bool:
    path, _, used = requirement.partition(">")
    try:
        module, attributes = _split(path)
        found: Any = functools.reduce(getattr, attributes, importlib.import_module(module))
    except (ImportError, AttributeError):
        return False
    # Someone's replacement that has no code of its own to look at gets the benefit of the doubt.
    function: Any = found.fget if isinstance(found, property) else found
    code = getattr(inspect.unwrap(function), "__code__", None) if used else None
    ours = code is not None and any(name in code.co_filename for name in ("tensorflow", "keras"))
    return found is not None and (code is None or not ours or not _names_in(code).isdisjoint(used.split("|")))


def check(feature: Feature) -> None:
    importlib.import_module("tensorflow")
    if missing := [each for each in feature.paths.split() if not _is_there(each)]:
        package = "keras" if missing[0].startswith("keras.") else "tensorflow"
        version = getattr(sys.modules.get(package), "__version__", "of an unknown version")
        path, _, used = missing[0].partition(">")
        path = path if package == "keras" else f"tensorflow.python.{path}"
        what = f"{path} no longer uses {used.replace('|', ' or ')}" if used else f"it has no {path}"
        raise UnsupportedVersionError(
            f"{feature.name} cannot work with {package} {version}: {what}. eagerdbg is tested with {TESTED}"
        )


@functools.cache
def check_imports() -> None:
    """Each subpackage calls this before its modules import TensorFlow's private ones."""
    check(IMPORTED)
