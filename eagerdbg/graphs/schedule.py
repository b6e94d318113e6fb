"""Works out, once per traced function, how each of its nodes is run and what running them does."""

import enum
import functools
import re
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field

from eagerdbg._python import frames
from eagerdbg._tf.ops import function_defs, functions
from eagerdbg._tf.ops.function_defs import Node, TracedFunction
from eagerdbg._tf.ops.node_notes import NodeNote
from eagerdbg._tf.ops.tracing import ABSOLUTE, TracedPass
from eagerdbg._tf.types import TfTensor
from eagerdbg.graphs.copies import RuntimeFunction
from eagerdbg.graphs.unwritten import is_unwritten
from eagerdbg.op_callbacks.functions import scalars
from eagerdbg.op_callbacks.locations import Location
from eagerdbg.trace import dtypes
from eagerdbg.trace.events import MismatchKind
from eagerdbg.trace.records import Frame
from eagerdbg.training import steps


class Kind(enum.IntEnum):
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
    MEETS = enum.auto()
    #: Anything else that has state.
    EFFECT = enum.auto()
    #: Works only inside a graph.
    GRAPH_ONLY = enum.auto()


_KINDS = {
    Kind.CONSTANT: "Const",
    Kind.PASSES_ON: "Identity|IdentityN|NoOp",
    Kind.CHECK: "Assert",
    Kind.READS_VARIABLE: "ReadVariableOp|ResourceGather(Nd)?|VariableShape|VarIsInitializedOp",
    Kind.WRITES_VARIABLE: r"Assign(Add|Sub)?VariableOp|Resource(Apply|SparseApply|Scatter|StridedSliceAssign)\w*"
    r"|ResourceCountUpTo|Rng(ReadAnd)?Skip|Stateful(Uniform|StandardNormal|TruncatedNormal|RandomBinomial)\w*",
    Kind.REPORTS: r"PrintV2|Write\w*Summary|FlushSummaryWriter",
    Kind.PULLS: "IteratorGetNext(Sync|AsOptional)?",
    Kind.CALL: "(Stateful)?PartitionedCall",
    Kind.BRANCH: "(Stateless)?(If|Case)",
    Kind.LOOP: "(Stateless)?While",
    Kind.GRAPH_ONLY: r"(Ref)?(Switch|Merge|Enter|Exit|NextIteration)|_SwitchN|_?(Host)?(Send|Recv)|Nccl\w+|\w*TPU\w*"
    r"|(Temporary)?Variable(V2)?|(In|Out)feed\w+|CrossReplicaSum|TensorArray\w*|Stack(Push|Pop|Close)?V2"
    r"|Relayout\w*|CopyToMesh\w*|Xla(?!Sharding)\w+",
    Kind.PURE: "CheckNumerics(V2)?|Empty|DeepCopy|GuaranteeConst|DeviceIndex|StatelessRandomGetAlg|ReadFile"
    "|LookupTable(Find|Size|Export)V2|ComputeAccidentalHits|Cudnn\\w*Params\\w*",
}
_CALLED = {
    Kind.CALL: ("f",),
    Kind.BRANCH: ("else_branch", "then_branch", "branches"),
    Kind.LOOP: ("cond", "body"),
    Kind.DATASET_LOOP: ("f", "predicate"),
}
_WHOLE_VARIABLE = "ReadVariableOp", "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"
_PLAIN_NUMBERS = "float16", "bfloat16", "float32", "float64", "int32", "int64"
_LOOP_STAGES = ("ScanDataset", "TakeWhileDataset", "ReduceDataset")


@functools.lru_cache(maxsize=4096)
def _kind_by_type(op_type: str) -> Kind | None:
    if function_defs.is_function(op_type):
        return Kind.CALL
    return next((kind for kind, types in _KINDS.items() if re.fullmatch(types, op_type)), None)


def _kind(node: Node) -> Kind:
    if kind := _kind_by_type(node.type):
        return kind
    if node.has("seed2") and not re.search("Queue|Dataset|LearnedUnigram|ThreadUnsafe", node.type):
        return Kind.RANDOM
    return Kind.EFFECT if node.stateful or "PyFunc" in node.type else Kind.PURE


def _dataset_loops(nodes: list[Node]) -> Iterator[Node]:
    """AutoGraph puts the body in a `scan`, any `break` in a `take_while`, and runs them by a `reduce`."""
    producers = {node.outputs.start: node for node in nodes if node.type in _LOOP_STAGES[:2]}
    for node in nodes:
        if node.type == _LOOP_STAGES[2]:
            chain = [node]
            while chain[-1].type != _LOOP_STAGES[0] and chain[-1].inputs[0] in producers:
                chain.append(producers[chain[-1].inputs[0]])
            scan = chain[-1].definition.attr
            if "use_default_device" in scan and not scan["use_default_device"].b:
                yield from chain


@dataclass(eq=False)
class Step:
    node: Node
    kind: Kind
    note: NodeNote
    #: For a branch, by the number that chooses it; for a loop, the condition and the body.
    called: list["Schedule"]
    #: False if the runtime would leave it out, as nothing uses it.
    needed: bool = False
    #: False if it is not worth showing either: a gradient that nobody asked for, such as that of a model's input.
    wanted: bool = False
    is_arithmetic: bool = False
    #: The slots that no later step reads.
    last_uses: list[int] = field(default_factory=list)
    #: The backward passes that end with this step.
    passes: list[TracedPass] = field(default_factory=list)
    constant: TfTensor | None = None
    #: If it reads or assigns a whole variable of plain numbers, their dtype.
    whole_dtype: int | None = None
    #: The node as a function, where it cannot be run as an eager op; by whether XLA compiles it.
    alone: dict[bool, RuntimeFunction] = field(default_factory=dict)


class Schedule:
    def __init__(self, function: TracedFunction, known: dict[str, "Schedule"] | None = None) -> None:
        """`known` has the schedules made so far for the functions that it may call."""
        self.function, self.body, self.notes = function, function.body, function.notes
        self.name = functions.compiled_name(function.name) or function.name
        self._known = {} if known is None else known
        special = dict.fromkeys(_dataset_loops(self.body.nodes), Kind.DATASET_LOOP)
        special |= {node: Kind.MEETS for node, meeting in self.body.meetings.items() if meeting.is_local}
        self.steps = [self._step(node, special.get(node) or _kind(node)) for node in self.body.nodes]
        #: The slots whose origins a backward pass reports, long after their values are freed.
        self.reported: set[int] = set()
        #: Those of sparse gradients, of which it needs the values too.
        self._sparse: set[int] = set()
        self._place_passes()
        self._find_uses()
        self._locations = weakref.WeakKeyDictionary[Location, dict[Step, Location]]()
        #: Once it is known that this function has to stay compiled, the reason.
        self.stays_compiled = self._keras_workaround()
        #: For each way in which the compiled function has differed: the node at which it did, behind any calls.
        self.mismatches: dict[MismatchKind, tuple[str, ...]] = {}
        self.warned_of: set[MismatchKind] = set()

    def _step(self, node: Node, kind: Kind) -> Step:
        attrs = [attr for attr in _CALLED.get(kind, ()) if attr in node.definition.attr]
        names = [name for attr in attrs for name in node.functions(attr)]
        if kind is Kind.CALL and not names:
            names = [node.type]
        for name in names:
            if name not in self._known:
                self._known[name] = Schedule(self.function.library[name], self._known)
        step = Step(node, kind, self.notes.nodes.get(node.name, NodeNote()), [self._known[name] for name in names])
        step.is_arithmetic = scalars.is_arithmetic(node)
        if node.type in _WHOLE_VARIABLE and dtypes.name_of(node.definition.attr["dtype"].type) in _PLAIN_NUMBERS:
            step.whole_dtype = node.definition.attr["dtype"].type
        return step

    def slot(self, tensor: object) -> int | None:
        return self.body.slots.get(tensor) if isinstance(tensor, str) else None

    def _place_passes(self) -> None:
        for traced in self.notes.passes:
            of_outputs = [name for gradients in traced.of_outputs.values() for name in gradients]
            sparse: list[object] = []
            for position, indices in traced.indices.items():
                sparse += [traced.sources[position], traced.gradients[position], indices]
            named = map(self.slot, [*traced.targets, *traced.sources, *traced.gradients, *of_outputs, *sparse])
            slots = {slot for slot in named if slot is not None}
            last = next((step for step in self.steps if max(slots, default=-1) in step.node.outputs), None)
            if last is not None:
                last.passes.append(traced)
                self.reported |= slots
                self._sparse |= slots.intersection(map(self.slot, sparse))

    def _find_uses(self) -> None:
        needed_slots, needed_nodes = set(self.body.results), set(self.body.effects)
        read_later, wanted_slots = {*self.body.results, *self._sparse}, set(self.reported)
        for step in reversed(self.steps):
            node = step.node
            step.needed = node.stateful or node.name in needed_nodes or not needed_slots.isdisjoint(node.outputs)
            if step.needed:
                needed_slots.update(node.inputs)
                needed_nodes.update(node.after)
            step.wanted = step.needed or not step.note.backward or not wanted_slots.isdisjoint(node.outputs)
            if step.wanted:
                wanted_slots.update(node.inputs)
            step.last_uses = list({*node.inputs, *node.outputs} - read_later)
            read_later.update(node.inputs)

    def _keras_workaround(self) -> str | None:
        files = (file for step in self.steps for file, _, _ in step.note.stack[:3])
        if self.function.xla and any(map(functions.is_keras_workaround, files)):
            return "Keras compiles it with XLA, as its ops fail or overflow without"
        return None

    @functools.cached_property
    def variables_read(self) -> dict[int, int]:
        """The slot and the dtype of each input that is a variable which a node reads as a whole."""
        computed = {slot for step in self.steps for slot in step.node.outputs}
        return {
            step.node.inputs[0]: step.whole_dtype
            for step in self.steps
            if step.kind is Kind.READS_VARIABLE and step.whole_dtype is not None and step.node.inputs[0] not in computed
        }

    @functools.cached_property
    def all_called(self) -> list["Schedule"]:
        """This one, and all that it can call."""
        below = (each for step in self.steps for called in step.called for each in called.all_called)
        return list(dict.fromkeys([self, *below]))

    def all_steps(self, kind: Kind) -> Iterator[Step]:
        return (step for each in self.all_called for step in each.steps if step.kind is kind)

    @functools.cached_property
    def kinds(self) -> frozenset[Kind]:
        return frozenset(step.kind for each in self.all_called for step in each.steps)

    @functools.cached_property
    def random_ops(self) -> dict[TracedFunction, list[Node]]:
        """Those outside XLA, by function. A function on the way to one has an entry too."""
        if self.function.xla:
            return {}
        found = {f: n for step in self.steps for called in step.called for f, n in called.random_ops.items()}
        own = [step.node for step in self.steps if step.kind is Kind.RANDOM]
        return {self.function: own, **found} if own or found else {}

    @functools.cached_property
    def lasting_random_ops(self) -> list[Node]:
        """Those whose generators go on from call to call: not under XLA, and not in a loop over a dataset."""
        if self.function.xla:
            return []
        found = []
        for step in self.steps:
            if step.kind is Kind.RANDOM:
                found.append(step.node)
            elif step.kind is not Kind.DATASET_LOOP:
                for called in step.called:
                    found += called.lasting_random_ops
        return found

    @functools.cached_property
    def draws_alike_in_each_call(self) -> bool:
        """Whether each of the lasting random ops runs once in a call, on constants."""
        constants = {step.node.outputs.start for step in self.steps if step.kind is Kind.CONSTANT}
        for step in self.steps:
            if step.kind is Kind.RANDOM and not constants.issuperset(step.node.inputs):
                return False
            if step.kind is Kind.CALL and not step.called[0].draws_alike_in_each_call:
                return False
            if step.kind in (Kind.BRANCH, Kind.LOOP) and any(called.lasting_random_ops for called in step.called):
                return False
        return True

    @functools.cached_property
    def unwritten(self) -> frozenset[int]:
        """The slots that can hold memory which no kernel wrote."""
        found: set[int] = set()
        for step in self.steps:
            node = step.node
            if step.kind is Kind.PASSES_ON:
                found.update(slot for given, slot in zip(node.inputs, node.outputs, strict=True) if given in found)
            elif step.kind in (Kind.CALL, Kind.BRANCH):
                for called in step.called:
                    pairs = zip(called.body.results, node.outputs, strict=True)
                    found.update(slot for result, slot in pairs if result in called.unwritten)
            elif node.attrs:
                attrs = dict(zip(node.attrs[::2], node.attrs[1::2], strict=True))
                found.update(slot for n, slot in enumerate(node.outputs) if is_unwritten(node.type, attrs, n))
        return frozenset(found)

    @functools.cached_property
    def can_be_rehearsed(self) -> bool:
        """Whether it can be run op by op in a way that leaves no mark, and then again, compiled."""
        if not self.kinds.isdisjoint({Kind.EFFECT, Kind.DATASET_LOOP, Kind.GRAPH_ONLY}):
            return False
        inner = [] if self.function.xla else self.all_called
        if any(each.function.xla and Kind.RANDOM in each.kinds for each in inner):  # XLA's generator would run on.
            return False
        # Each element would have to be held until the loop is over.
        return not any(Kind.PULLS in called.kinds for step in self.all_steps(Kind.LOOP) for called in step.called)

    @functools.cached_property
    def has_unchecked_floats(self) -> bool:
        """Whether, if it cannot be rehearsed, some of its floating-point ops never run compiled."""
        for step in self.steps:
            if step.kind is Kind.PURE and step.node.computes_floats():
                return True
            if any(each.has_unchecked_floats for each in step.called if not each.is_checked_as(step.kind)):
                return True
        return False

    @functools.cached_property
    def lone_collectives(self) -> list[Node]:
        """Those whose peers, if it has any, are not in the same function."""
        nodes = (node for each in self.all_called for node in each.body.nodes if node not in each.body.meetings)
        return [node for node in nodes if node.type.startswith("Collective")]

    def is_checked_as(self, kind: Kind) -> bool:
        """Inside a function that cannot be rehearsed."""
        # Called by itself, it would have one random kernel for all the places that call it.
        return kind is Kind.CALL and self.can_be_rehearsed and not self.random_ops

    def locations(self, caller: Location) -> dict[Step, Location]:
        """Where each step is, when the function is called from there."""
        if caller not in self._locations:
            self._locations[caller] = _Locations(caller)
        return self._locations[caller]


class _Locations(dict[Step, Location]):
    def __init__(self, caller: Location) -> None:
        # The caller is the weak key to this, so it must not be held.
        self._caller = caller.stack, caller.scope, caller.thread, caller.backward
        self._stage = caller.fallback, caller.consumer_frames

    def __missing__(self, step: Step) -> Location:
        stack, scope, thread, backward = self._caller
        note = step.note
        if note.scope.startswith(ABSOLUTE):
            scope = steps.current_scope()
        own = frames_of(note)
        scope += note.scope.removeprefix(ABSOLUTE)
        location = self[step] = Location((*stack, *own), scope, thread, backward or note.backward, *self._stage)
        return location


def frames_of(note: NodeNote) -> list[Frame]:
    return [Frame(*entry) for entry in note.stack if frames.owner_of(entry[0]) is not frames.Owner.EAGERDBG]
