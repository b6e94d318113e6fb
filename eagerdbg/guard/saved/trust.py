"""Refuses a graph that could do harm, unless the user trusts it."""

import re
from collections.abc import Iterable

from eagerdbg._tf.ops import function_defs
from eagerdbg._tf.ops.function_defs import NodeDef
from eagerdbg.errors import TraceError

_HARMS = {
    "calls Python": r"\w*PyFunc\w*",
    "reads or writes files": r"(Read|Write)File|MatchingFiles|ImmutableConst|(De|En)codeProto\w*|Debug(?!Gradient)\w+"
    r"|GenerateVocabRemapping|LoadAndRemapMatrix|(Save|Restore)\w*|\w*(Checkpoint|TextFile|FileSystem|Reader)\w*"
    r"|Create\w*Writer|ImportEvent",
    "reaches the network": r"\w*(Rpc|Remote|Send|Recv|DataService)\w*",
    "can read files or reach the network": r"\w*Dataset\w*",
    "runs code that cannot be checked": r"Abort|Xla(CallModule|CustomCall|Host|Launch)\w*|\w*TPU\w*"
    r"|SymbolicGradient|_\w+",
}
#: Ops with a state that stays inside the process, or that a replay does not run. Any other such op is refused.
_STATEFUL = re.compile(
    r"If|While|Case|StatefulPartitionedCall|Assert|CheckNumerics\w*|Empty|DeepCopy|GuaranteeConst|DeviceIndex|Timestamp"
    r"|\w*Variable\w*|VarIsInitializedOp|VarHandleOp|DisableCopyOnRead|Resource(Apply|SparseApply|Scatter|Gather)\w*"
    r"|ResourceStridedSliceAssign|ResourceCountUpTo|\w*(Random|Normal|Multinomial|Rng|CandidateSampler)\w*"
    r"|Stateful(Uniform|Standard|Truncated)\w*|SampleDistortedBoundingBox\w*|Fractional\w+Pool|Cudnn\w+|\w*Mutex\w*"
    r"|LookupTable(Find|Size|Export|Insert|Remove)V2|ComputeAccidentalHits|IteratorGetNext\w*|Collective\w+"
    r"|Print(V2)?|Write\w*Summary|FlushSummaryWriter"
)


def _harm(op_type: str) -> str | None:
    harm = next((harm for harm, op_types in _HARMS.items() if re.fullmatch(op_types, op_type)), None)
    if harm is None and function_defs.is_stateful(op_type) and not _STATEFUL.fullmatch(op_type):
        return "has effects outside the graph"
    return harm


def _refuse(op_type: str, harm: str) -> TraceError:
    return TraceError(
        f"the saved step has the op {op_type}, which {harm}. If you trust whoever made it, add --trust "
        "(in Python, trust=True)"
    )


def check_op_types(op_types: Iterable[str]) -> None:
    for op_type in sorted(op_types):
        if harm := _harm(op_type):
            raise _refuse(op_type, harm)


def check_nodes(nodes: Iterable[NodeDef]) -> None:
    """Calls of the step's own functions are no ops."""
    ops = [node for node in nodes if not function_defs.is_function(node.op)]
    check_op_types({node.op for node in ops})
    for node in ops:
        if node.op == "PrintV2" and b"://" in node.attr["output_stream"].s:
            raise _refuse(node.op, "writes a file")
