"""The likely cause of a non-finite value, with a fix, by the kind of op that made it."""

from eagerdbg.analysis.why.origins import Value
from eagerdbg.trace.records import Op, Tensor

Cause = tuple[str | None, str | None]

PARSERS = frozenset(
    "StringToNumber DecodeCSV DecodeRaw DecodePaddedRaw ParseTensor ParseExampleV2 ParseSingleExample "
    "ParseSequenceExampleV2".split()
)
IN_DATA: Cause = "the value is already in the input data", "repair or filter out that element"
_DIVISIONS = frozenset("RealDiv Div FloorDiv FloorMod Mod Reciprocal Inv Xdivy".split())
_LOWER_RATE = "lower the learning rate, clip gradients (global_clipnorm=), or scale the inputs down"


def _backward(forward: Op) -> Cause:
    steep = f"the slope of {forward.type.lower()} is infinite at"
    if forward.type in ("Sqrt", "Rsqrt", "Pow"):
        cause = f"{steep} 0, as in a distance or a deviation that is exactly 0"
        return cause, "add a small number under the root: tf.sqrt(x + 1e-12)"
    if forward.type in ("Log", "Log1p") or forward.type in _DIVISIONS:
        cause = f"the gradient of {forward.type} divides by zero, even for values that tf.where then discards"
        return cause, "make the input safe first: x = tf.where(x > 0, x, 1.0)"
    if forward.type in ("Acos", "Asin", "Atanh", "Acosh"):
        return f"{steep} ±1", "clip its input to just inside that range"
    return f"the gradient of {forward.type} is not finite for these inputs", _LOWER_RATE


def cause_of(tensor: Tensor, value: Value) -> Cause:
    op = tensor.op
    first, last = (op.inputs[0].health, op.inputs[-1].health) if op.inputs else (None, None)
    infinite_input = any(each.health and each.health.inf_count for each in op.inputs)
    if op.type in PARSERS:
        return IN_DATA
    if value == Value.NAN and infinite_input:
        if "Softmax" in op.type:
            return "a row is -inf throughout, so nothing is left to normalize", "mask with a large finite number"
        return "an infinity met a zero or another infinity", "mask with tf.where or a large finite number instead"
    if op.phase == "backward" and op.forward is not None:
        return _backward(op.forward)
    if op.type in ("Log", "Log1p"):
        what = "a negative number" if value == Value.NAN else "0"
        return f"the log of {what}", "bound the input, tf.math.log(tf.maximum(x, 1e-7)), or use a loss on logits"
    if op.type in ("Sqrt", "Rsqrt", "Pow") and value == Value.NAN:
        return "the root of a negative number", "bound the input: tf.maximum(x, 0.0)"
    if (op.type in _DIVISIONS and (first is None or (last and last.zero_count))) or op.type == "Rsqrt":
        what = "0 divided by 0" if value == Value.NAN else "division by zero"
        return what, "use tf.math.divide_no_nan, or add a small number to the divisor"
    if op.type in ("Exp", "Expm1", "Cosh", "Sinh"):
        fix = "subtract the maximum first, or use tf.nn.softmax, softplus or reduce_logsumexp"
        return f"{op.type.lower()} overflowed {tensor.dtype}", fix
    if op.type == "Cast":
        limit = ", whose largest value is 65504" if tensor.dtype == "float16" else ""
        return f"the value does not fit {tensor.dtype}{limit}", "keep this part in float32, or scale the values down"
    if op.type in ("Acos", "Asin", "Atanh", "Acosh"):
        return f"the input is outside the domain of {op.type.lower()}", "clip it with tf.clip_by_value"
    if op.type == "Mean" and first and not first.size:
        return "the mean of no values", "handle the empty case, or use tf.math.divide_no_nan(sum, count)"
    if op.type in ("EagerPyFunc", "PyFunc"):
        return "Python code inside py_function returned it", None
    if tensor.variable:
        return f"the update overflowed {tensor.dtype}", _LOWER_RATE
    # A sum of overflows of both signs is NaN.
    large = {"float16": 100}.get(tensor.dtype, 1e10) if value == Value.NAN else 1
    if any(each.health and (each.health.magnitude or 0) > large for each in op.inputs):
        return f"{op.type} overflowed {tensor.dtype}: its inputs have grown too large", _LOWER_RATE
    return None, None
