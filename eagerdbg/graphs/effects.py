"""The one table of what each op does besides computing. It needs no TensorFlow, so it serves for a trace too."""

import enum
import functools
import re


class Effect(enum.IntEnum):
    #: Running it twice gives the same, and does no harm.
    PURE = enum.auto()
    CONSTANT = enum.auto()
    #: Gives its inputs. Eager code has no such op.
    PASSES_ON = enum.auto()
    #: Raises or does nothing. XLA leaves it out.
    CHECK = enum.auto()
    READS_VARIABLE = enum.auto()
    WRITES_VARIABLE = enum.auto()
    #: Its kernel has a generator of its own.
    RANDOM = enum.auto()
    #: Prints, or writes a summary or a file, and gives nothing.
    REPORTS = enum.auto()
    PULLS = enum.auto()
    CALL = enum.auto()
    BRANCH = enum.auto()
    LOOP = enum.auto()
    #: What AutoGraph makes of `for batch in dataset`.
    DATASET_LOOP = enum.auto()
    #: A collective op among this function's own devices, which can be repeated.
    LOCAL_COLLECTIVE = enum.auto()
    #: Anything else that has state.
    OTHER = enum.auto()
    #: Works only inside a graph.
    GRAPH_ONLY = enum.auto()


#: These write to a variable in passing, as they draw numbers from it.
_GENERATOR_OPS = r"Rng(ReadAnd)?Skip|Stateful(Uniform|StandardNormal|TruncatedNormal|RandomBinomial)\w*"
_LOOKUPS = "LookupTable(Find|Size|Export)V2"
_FILE_READS = "ReadFile|MatchingFiles"
#: With dropout, which Keras never asks them for, they are random; see `signatures.effect_of_node`.
_CUDNN_RNNS = r"CudnnRNN(Backprop)?(V\d)?"
_OP_TYPES = {
    Effect.CONSTANT: "Const",
    Effect.PASSES_ON: "Identity|IdentityN|NoOp",
    Effect.CHECK: "Assert",
    Effect.READS_VARIABLE: "ReadVariableOp|ResourceGather(Nd)?|VariableShape|VarIsInitializedOp",
    Effect.WRITES_VARIABLE: r"Assign(Add|Sub)?VariableOp|Resource(Apply|SparseApply|Scatter|StridedSliceAssign)\w*"
    f"|ResourceCountUpTo|{_GENERATOR_OPS}",
    Effect.RANDOM: r"Random(Uniform(Int)?|StandardNormal|Gamma|Poisson(V2)?|Shuffle|Crop)|Multinomial"
    r"|(Parameterized)?TruncatedNormal|SampleDistortedBoundingBox(V2)?|Fractional(Avg|Max)Pool"
    r"|(All|(Log)?Uniform|FixedUnigram)CandidateSampler",
    Effect.REPORTS: r"PrintV2|Write\w*Summary|FlushSummaryWriter",
    Effect.PULLS: "IteratorGetNext(Sync|AsOptional)?",
    Effect.CALL: "(Stateful)?PartitionedCall",
    Effect.BRANCH: "(Stateless)?(If|Case)",
    Effect.LOOP: "(Stateless)?While",
    Effect.GRAPH_ONLY: r"(Ref)?(Switch|Merge|Enter|Exit|NextIteration)|_SwitchN|_?(Host)?(Send|Recv)|Nccl\w+|\w*TPU\w*"
    r"|(Temporary)?Variable(V2)?|(In|Out)feed\w+|CrossReplicaSum|TensorArray\w*|Stack(Push|Pop|Close)?V2"
    r"|Relayout\w*|CopyToMesh\w*|Xla(?!Sharding)\w+",
    # TensorFlow marks these as stateful.
    Effect.PURE: "CheckNumerics(V2)?|Empty|DeepCopy|GuaranteeConst|DeviceIndex|StatelessRandomGetAlg"
    rf"|{_FILE_READS}|{_LOOKUPS}|ComputeAccidentalHits|Cudnn\w*Params\w*|{_CUDNN_RNNS}",
}


@functools.lru_cache(maxsize=4096)
def listed(op_type: str) -> Effect | None:
    """None for an op of which only TensorFlow's registry can tell; `signatures.effect_of` asks that too."""
    if calls_python(op_type) or is_collective(op_type):
        return Effect.OTHER
    for effect, pattern in _OP_TYPES.items():
        if re.fullmatch(pattern, op_type):
            return effect
    return None


def calls_python(op_type: str) -> bool:
    return "PyFunc" in op_type


def is_collective(op_type: str) -> bool:
    return op_type.startswith("Collective") or op_type == "NcclAllReduce"


def is_cudnn_rnn(op_type: str) -> bool:
    return re.fullmatch(_CUDNN_RNNS, op_type) is not None


def reads_files(op_type: str) -> bool:
    return re.fullmatch(_FILE_READS, op_type) is not None


def looks_up(op_type: str) -> bool:
    """Whether it reads a lookup table."""
    return re.fullmatch(_LOOKUPS, op_type) is not None


def writes_variable(op_type: str) -> bool:
    return listed(op_type) is Effect.WRITES_VARIABLE


def advances_generator(op_type: str) -> bool:
    """Whether the variable that it writes to is the state of a `tf.random.Generator`."""
    return re.fullmatch(_GENERATOR_OPS, op_type) is not None


def draws_numbers(op_type: str) -> bool:
    """Whether it is random: with a generator of its own or with a seed as an input."""
    has_seed_input = re.match("Stateless(Random|TruncatedNormal|Parameterized|Multinomial|SampleDistorted)", op_type)
    return listed(op_type) is Effect.RANDOM or has_seed_input is not None


def builds_dataset(op_type: str) -> bool:
    """Whether it makes a dataset, or a placeholder for one's state. TensorFlow marks many of these as stateful."""
    return re.search(r"Dataset(V\d)?$|^Dummy", op_type) is not None


def opens_iterator(op_type: str) -> bool:
    return op_type in ("MakeIterator", "MultiDeviceIteratorInit", "ReduceDataset", "DatasetToSingleElement")


def prints(op_type: str) -> bool:
    """Whether it prints or writes a summary. The old `Print` also passes its first input on."""
    return op_type == "Print" or listed(op_type) is Effect.REPORTS


def reads_state(op_type: str) -> bool:
    """Whether it may give something else on the same inputs, at another time of the same run."""
    stateful = Effect.READS_VARIABLE, Effect.WRITES_VARIABLE, Effect.RANDOM, Effect.OTHER
    return listed(op_type) in stateful or looks_up(op_type)
