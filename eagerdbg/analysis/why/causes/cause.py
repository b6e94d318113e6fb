"""A cause, with the fixes that can be offered for one."""

import enum
from dataclasses import dataclass, field

from eagerdbg.trace.records import Array, Tensor


class Fix(enum.StrEnum):
    """A test applies each, and sees its fault go."""

    REPAIR_INPUT = "repair or filter out that element"
    REPAIR_ADAPTED = "repair or leave out those values before you call adapt"
    SCALE_INPUTS = "scale the inputs and the targets to about 1"
    LOWER_RATE = "lower the learning rate, or clip the gradients (global_clipnorm=)"
    FLOAT32 = "compute this part in float32"
    LOG_SOFTMAX = "work on the logits: tf.nn.log_softmax, or a loss with from_logits=True"
    LOG_SIGMOID = "work on the logits z: tf.math.log_sigmoid of z or -z, or a loss with from_logits=True"
    LOG_SUM_EXP = "use tf.reduce_logsumexp, which subtracts the maximum first"
    SOFTMAX = "use tf.nn.softmax, which subtracts the maximum first"
    SIGMOID = "use tf.sigmoid or tf.tanh in place of the formula"
    SOFTPLUS = "use tf.nn.softplus in place of log(1 + exp(x))"
    BOUND_EXPONENT = "bound the exponent with tf.minimum"
    STAY_IN_LOGS = "stay with logarithms: add them up in place of multiplying, and take no log of an exp"
    XLOGY = "use tf.math.xlogy(x, y), which is 0 where x is 0"
    LARGER_EPSILON = "use an epsilon that survives rounding: 1e-7 in float32, 1e-3 in float16, 1e-2 in bfloat16"
    BOUND_LOG = "bound the input: tf.math.log(tf.maximum(x, 1e-7))"
    BOUND_NOT_ADD = "bound the value instead of adding to it: tf.maximum(x, 1e-7), or tf.clip_by_value"
    SAFE_DIVISION = "use tf.math.divide_no_nan, or add a small number to the divisor"
    COUNT_FROM_ONE = "count from 1: add 1 to the step"
    L2_NORMALIZE = "use tf.math.l2_normalize, which bounds the length"
    EPSILON_UNDER_ROOT = "add a small number under the root: tf.sqrt(x + 1e-12)"
    ROOT_IN_FLOAT32 = "take the root in float32, with a small number under it: tf.sqrt(tf.cast(x, tf.float32) + 1e-6)"
    BOUND_ROOT = "bound the input: tf.sqrt(tf.maximum(x, 1e-12))"
    KEEP_POSITIVE = "pass it through tf.nn.softplus, or for a probability through a sigmoid or a softmax"
    SAFE_BRANCH = "make that branch's input safe with a tf.where of its own: tf.where(condition, x, 1.0)"
    CLIP_INSIDE = "clip it to just inside that range: tf.clip_by_value(x, -1 + 1e-6, 1 - 1e-6)"
    FINITE_MASK = "mask with a large finite number: -1e9, or -1e4 in float16"
    SAFE_MEAN = "divide the sum by the count with tf.math.divide_no_nan"
    DROP_REMAINDER = "leave the short batch out: use drop_remainder=True, or trim the arrays to whole batches"
    MORE_FRAMES = "drop that sample, or give it more frames"
    LABEL_RANGE = "correct that label, or give the model one output for each class, counted from 0"
    IGNORE_CLASS = "correct that label, or if it marks padding, give it to the loss as ignore_class="
    INDEX_RANGE = "correct that index, or make the table larger (an Embedding's input_dim)"
    JITTER = "add a small multiple of tf.eye to the matrix"
    LOWER_SCALE = "start from a lower loss scale (initial_scale=), or train for longer"


#: These need no change to the line of the op, so they also serve for one inside Keras.
FROM_OUTSIDE = frozenset(
    {
        Fix.REPAIR_INPUT,
        Fix.SCALE_INPUTS,
        Fix.LOWER_RATE,
        Fix.FLOAT32,
        Fix.LOG_SOFTMAX,
        Fix.LOG_SIGMOID,
        Fix.LARGER_EPSILON,
    }
    | {Fix.KEEP_POSITIVE, Fix.FINITE_MASK, Fix.DROP_REMAINDER, Fix.MORE_FRAMES, Fix.SAFE_BRANCH}
    | {Fix.LABEL_RANGE, Fix.IGNORE_CLASS}
)


class CauseKind(enum.StrEnum):
    """A cause in words that hold no data, for a report without values."""

    IN_DATA = "the value is already in the input data"
    ADAPTED = "a layer's adapt has computed it from its data, and keeps it for every batch"
    PYTHON = "Python code inside py_function returned it"
    OTHER_REPLICA = "the sum over all replicas has it, and this one's share does not"
    CHECKPOINT = "the checkpoint holds it"
    NO_VALUES = "an op was given no values to work on"
    NOT_POSITIVE_DEFINITE = "the matrix is not positive definite"
    LOG_OF_ZERO = "the log of 0"
    DIVISION_BY_ZERO = "division by zero"
    LOG_OF_NEGATIVE = "the log of a negative number"
    ROOT_OF_NEGATIVE = "the root of a negative number"
    OUT_OF_DOMAIN = "the input is at or beyond an end of the function's domain"
    INFINITE_INPUT = "an op was given an infinity"
    INFINITE_SLOPE = "the slope of the op is infinite at its input"
    BEHIND_WHERE = "a tf.where discards a value that is not finite, but the gradient still goes through it"
    OVERFLOW = "a result is too large for its dtype"
    LABEL_RANGE = "a label is out of range"
    INDEX_RANGE = "an index is out of range"
    TOO_FEW_FRAMES = "CTC has no valid path: a label needs more frames than it has"
    NOT_A_NUMBER = "a text is not a number"


class Blame(enum.Enum):
    """What a cause says of the batch."""

    #: The rows in which the value appeared are at fault.
    ROWS = enum.auto()
    #: They are if no weight had a part in it, or if the batch is unlike the others.
    ODD_ROWS = enum.auto()
    #: They are if no weight had a part in it, or if the batch has zeros of its own.
    ZERO_ROWS = enum.auto()
    BATCH = enum.auto()
    NO_INPUT = enum.auto()


@dataclass(frozen=True)
class Cause:
    text: str
    fix: Fix | None = None
    blame: Blame = Blame.ROWS
    #: Whether it is a matter of size, so that growing weights can be behind it.
    by_size: bool = False
    #: Where that size came from.
    aside: str = ""
    #: The tensor and the places in it that are at fault, if they are not those of the non-finite value.
    at: tuple[Tensor, Array] | None = field(default=None, compare=False)
    kind: CauseKind | None = None
