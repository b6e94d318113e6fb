"""The names in TensorFlow's and Keras's Python by which we know their variables, scopes, arguments and frames.

If one changes, nothing raises: it only stops matching. tests/_tf/test_names.py finds each in the real libraries.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple, Protocol

# Variables

#: What TensorFlow calls a variable that was given no name.
UNNAMED_VARIABLE = "Variable"
#: Where Keras 3 keeps the mean of the loss, or a program's own metric of that name. tf_keras's has no scope.
LOSS_TOTAL = re.compile(r"^(total_)?loss/total$")
LOSS_SCALE = re.compile(r"(dynamic|loss)_scale$")
LEARNING_RATE = re.compile(r"learning_rate$")
#: An optimizer's count of its updates.
STEP_COUNTER = re.compile(r"(^|/)(iterations?|iter|global_step)(_\d+)?$")
#: What a layer keeps of the batches that it has seen, as a batch norm does.
LAYER_STATISTIC = re.compile(r"(moving|running)_(mean|var|std)\w*$")

# Scopes

#: TensorFlow gives each `x[i]` this scope, which is no layer.
SLICE_SCOPE = "strided_slice"
#: The two layers inside an attention layer whose results are compared.
QUERY_OR_KEY = re.compile(r"/(query|key)$")
#: A batch, layer or group norm that was given no name.
NORM_SCOPE = re.compile(r"_normalization(_\d+)?$")
#: The start of the scope of a gradient's nodes in a graph.
GRADIENT_SCOPE = "gradient"

# Private ops

#: A graph's argument, and its result. In a session, the second gives a fetched tensor.
ARGUMENT_OP = "_Arg"
RESULT_OP = "_Retval"

# Arguments of `fit`

CALLBACKS = "callbacks"
INPUTS_AND_TARGETS = "x", "y"
SAMPLE_WEIGHT = "sample_weight"
VALIDATION_DATA = "validation_data"
VALIDATION_SPLIT = "validation_split"
STEPS_PER_EPOCH = "steps_per_epoch"
VALIDATION_STEPS = "validation_steps"

# Files

#: In the name of the file that AutoGraph rewrites a function into.
AUTOGRAPH_FILE = "__autograph_generated_file"
#: TensorFlow, Keras, and the packages through which they call themselves.
FRAMEWORK_FILE = re.compile(
    r"(?:site|dist)-packages[/\\](?:tensorflow|keras|tf_keras|optree|wrapt)[/\\]"
    rf"|[/\\](?:tensorflow[/\\]python|keras[/\\]src)[/\\]|{AUTOGRAPH_FILE}"
)


# Stack frames


class Frame(Protocol):
    @property
    def file(self) -> str: ...
    @property
    def function(self) -> str: ...


class LibraryCode(NamedTuple):
    """Some functions of a library, as two regular expressions."""

    #: Matches the whole name of a function.
    function: str = ".*"
    #: Matches a part of its file's path, which is written with `/`.
    file: str = ""

    def has(self, frame: Frame) -> bool:
        if not re.fullmatch(self.function, frame.function):
            return False
        return re.search(self.file, frame.file.replace("\\", "/")) is not None

    def is_in(self, stack: Iterable[Frame]) -> bool:
        return any(map(self.has, stack))


KERAS = LibraryCode(file="keras/src/")
KERAS_LAYER = LibraryCode(file="keras/src/layers")
#: Around the `call` of any layer or model, the user's too.
LAYER_CALL = LibraryCode("__call__", r"keras/src/(layers/layer|engine/base_layer)\.py$")
KERAS_LOSS = LibraryCode(file=r"losses\.py$")
KERAS_LAYER_LOSS_OR_METRIC = LibraryCode(file="keras/src/(layers|losses|metrics)")
NORMALIZATION = LibraryCode(file="normalization")
LAYER_NORMALIZATION = LibraryCode(file=r"layer_normalization\.py$")
BATCH_NORMALIZATION = LibraryCode(file=r"batch_normalization\.py$")
DROPOUT = LibraryCode(".*dropout.*")

FIT = LibraryCode("fit")
KERAS_STEP = LibraryCode("(train|test|predict)_step", "keras/src/")
VALIDATION = LibraryCode("evaluate|predict|(test|predict)_on_batch", "keras/src/")
#: Where a layer makes its weights and constants, or is called for its shapes alone.
BUILDING = LibraryCode("build_wrapper|_maybe_build|add_weight|compute_output_spec", "keras/src/")
ADAPT = LibraryCode("adapt")
METRIC_UPDATE = LibraryCode("update_state")
#: Where the optimizers of Keras 3 and tf_keras multiply a loss by its scale.
LOSS_SCALING = LibraryCode("scale_loss|get_scaled_loss")
#: Where Keras 3, and the legacy optimizers of tf_keras, call a schedule.
LEARNING_RATE_SCHEDULE = LibraryCode("_get_current_learning_rate|_decayed_lr")
BACKWARD_PASS = LibraryCode("imperative_grad")

LOG_SUM_EXP = LibraryCode(".*logsumexp.*")
LOG_COSH = LibraryCode("log_cosh")
#: These take a square root that the program does not show.
HIDDEN_ROOT = LibraryCode("norm|reduce_std")
WHERE = LibraryCode("where|where_v2")
#: What stands between a call of a public function and that function.
WRAPPER = LibraryCode(file=rf"tensorflow/python/(util/|autograph/|ops/weak_tensor_ops)|{AUTOGRAPH_FILE}")

# Keras's `losses` smooths the labels and takes means, and these files do the rest.
_BACKENDS = "keras/src/backend|tensorflow/python/ops"
BINARY_CROSS_ENTROPY = LibraryCode("binary_crossentropy|(sigmoid|weighted)_cross_entropy_with_logits", _BACKENDS)
CATEGORICAL_CROSS_ENTROPY = LibraryCode(
    "categorical_crossentropy|softmax_cross_entropy_with_logits_v2_helper", _BACKENDS
)
SPARSE_CROSS_ENTROPY = LibraryCode(
    "sparse_categorical_crossentropy|sparse_softmax_cross_entropy_with_logits", _BACKENDS
)
