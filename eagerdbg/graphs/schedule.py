"""Works out, once per traced function, how each of its nodes is run and what running them does."""

import functools
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from eagerdbg._python import frames
from eagerdbg._tf.ops import functions
from eagerdbg._tf.ops.function_defs import Node, TracedFunction
from eagerdbg._tf.ops.node_notes import NodeNote
from eagerdbg._tf.ops.runtime_functions import RuntimeFunction
from eagerdbg._tf.ops.tracing import TracedPass
from eagerdbg._tf.types import ConcreteFunction, TfTensor
from eagerdbg.graphs import signatures
from eagerdbg.graphs.effects import Effect, is_collective
from eagerdbg.graphs.unwritten import is_unwritten
from eagerdbg.trace import dtypes
from eagerdbg.trace.events import MismatchKind
from eagerdbg.trace.records import Frame

#: The way from the function that the program called to a node. The runtime makes a kernel for each.
Path = tuple[str, ...]

_CALLED = {
    Effect.CALL: ("f",),
    Effect.BRANCH: ("else_branch", "then_branch", "branches"),
    Effect.LOOP: ("cond", "body"),
    Effect.DATASET_LOOP: ("f", "predicate"),
}
_WHOLE_VARIABLE = "ReadVariableOp", "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"
_PLAIN_NUMBERS = "float16", "bfloat16", "float32", "float64", "int32", "int64"
_ARITHMETIC = frozenset({"AddV2", "Sub", "Mul", "RealDiv", "Pow", "Sqrt", "Cast"})
_ARITHMETIC_DTYPES = "float32", "float64", "int32", "int64"
_LOOP_STAGES = ("ScanDataset", "TakeWhileDataset", "ReduceDataset")


def _is_arithmetic(node: Node) -> bool:
    if node.type not in _ARITHMETIC or node.attrs is None:
        return False
    types = [attr.type for attr in node.definition.attr.values() if attr.HasField("type")]
    return all(dtypes.name_of(number) in _ARITHMETIC_DTYPES for number in types)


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
class PlannedNode:
    node: Node
    effect: Effect
    note: NodeNote
    #: For a branch, by the number that chooses it; for a loop, the condition and the body.
    called: list["Schedule"]
    #: False if the runtime would leave it out, as nothing uses it.
    needed: bool = False
    #: False if it is not worth showing either: a gradient that nobody asked for, such as that of a model's input.
    wanted: bool = False
    #: Whether it is plain arithmetic, whose result on single numbers is worth remembering.
    is_arithmetic: bool = False
    #: The slots that no later node reads.
    last_uses: list[int] = field(default_factory=list)
    #: The backward passes that end with this node.
    passes: list[TracedPass] = field(default_factory=list)
    constant: TfTensor | None = None
    #: If it reads or assigns a whole variable of plain numbers, their dtype.
    whole_dtype: int | None = None
    #: The node as a function, where it cannot be run as an eager op; by whether XLA compiles it.
    alone: dict[bool, RuntimeFunction] = field(default_factory=dict)
    #: Whether its own kernel has refused what XLA, which compiles its function, accepts.
    needs_xla: bool = False
    #: What a replay runs in its place outside XLA, as this machine lacks the kernel that the real run had.
    stand_in: ConcreteFunction | None = None


class Schedule:
    def __init__(self, function: TracedFunction, known: dict[str, "Schedule"] | None = None) -> None:
        """`known` has the schedules made so far for the functions that it may call."""
        self.function = function
        self.body = function.body
        self.notes = function.notes
        self.name = functions.compiled_name(function.name) or function.name
        self._known = {} if known is None else known
        special = dict.fromkeys(_dataset_loops(self.body.nodes), Effect.DATASET_LOOP)
        special |= {
            node: Effect.LOCAL_COLLECTIVE for node, group in self.body.collective_groups.items() if group.is_local
        }
        self.nodes = [
            self._plan(node, special.get(node) or signatures.effect_of_node(node)) for node in self.body.nodes
        ]
        #: The slots whose origins a backward pass reports, long after their values are freed.
        self.reported: set[int] = set()
        #: Those of sparse gradients, of which it needs the values too.
        self._sparse: set[int] = set()
        self._place_passes()
        self._find_uses()
        #: For whoever runs it: by the place that it is called from, what is worked out for that place.
        self.by_caller = weakref.WeakKeyDictionary[Any, Any]()
        #: Its nodes as the native core takes them, once that has run it.
        self.for_core: tuple[Any, ...] = ()
        #: Once it is known that this function has to stay compiled, the reason.
        self.stays_compiled = self._keras_workaround()
        #: For each way in which the compiled function has differed: the node at which it did, behind any calls.
        self.mismatches: dict[MismatchKind, tuple[str, ...]] = {}
        self.warned_of: set[MismatchKind] = set()

    def _plan(self, node: Node, effect: Effect) -> PlannedNode:
        attrs = [attr for attr in _CALLED.get(effect, ()) if attr in node.definition.attr]
        names = [name for attr in attrs for name in node.functions(attr)]
        if effect is Effect.CALL and not names:
            names = [node.type]
        for name in names:
            if name not in self._known:
                self._known[name] = Schedule(self.function.library[name], self._known)
        planned = PlannedNode(
            node, effect, self.notes.nodes.get(node.name, NodeNote()), [self._known[name] for name in names]
        )
        planned.is_arithmetic = _is_arithmetic(node)
        if node.type in _WHOLE_VARIABLE and dtypes.name_of(node.definition.attr["dtype"].type) in _PLAIN_NUMBERS:
            planned.whole_dtype = node.definition.attr["dtype"].type
        return planned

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
            last = next((planned for planned in self.nodes if max(slots, default=-1) in planned.node.outputs), None)
            if last is not None:
                last.passes.append(traced)
                self.reported |= slots
                self._sparse |= slots.intersection(map(self.slot, sparse))

    def _find_uses(self) -> None:
        needed_slots = set(self.body.results)
        needed_nodes = set(self.body.effects)
        read_later = {*self.body.results, *self._sparse}
        wanted_slots = set(self.reported)
        for planned in reversed(self.nodes):
            node = planned.node
            planned.needed = node.stateful or node.name in needed_nodes or not needed_slots.isdisjoint(node.outputs)
            if planned.needed:
                needed_slots.update(node.inputs)
                needed_nodes.update(node.after)
            planned.wanted = planned.needed or not planned.note.backward or not wanted_slots.isdisjoint(node.outputs)
            if planned.wanted:
                wanted_slots.update(node.inputs)
            planned.last_uses = list({*node.inputs, *node.outputs} - read_later)
            read_later.update(node.inputs)

    def _keras_workaround(self) -> str | None:
        files = (file for planned in self.nodes for file, _, _ in planned.note.stack[:3])
        if self.function.xla and any(map(functions.is_keras_workaround, files)):
            return "Keras compiles it with XLA, as its ops fail or overflow without"
        return None

    @functools.cached_property
    def variables_read(self) -> dict[int, int]:
        """The slot and the dtype of each input that is a variable which a node reads as a whole."""
        computed = {slot for planned in self.nodes for slot in planned.node.outputs}
        return {
            planned.node.inputs[0]: planned.whole_dtype
            for planned in self.nodes
            if planned.effect is Effect.READS_VARIABLE
            and planned.whole_dtype is not None
            and planned.node.inputs[0] not in computed
        }

    @functools.cached_property
    def all_called(self) -> list["Schedule"]:
        """This one, and all that it can call."""
        below = (each for planned in self.nodes for called in planned.called for each in called.all_called)
        return list(dict.fromkeys([self, *below]))

    def all_nodes(self, effect: Effect) -> Iterator[PlannedNode]:
        return (planned for called in self.all_called for planned in called.nodes if planned.effect is effect)

    @functools.cached_property
    def effects(self) -> frozenset[Effect]:
        return frozenset(planned.effect for called in self.all_called for planned in called.nodes)

    @functools.cached_property
    def random_ops(self) -> dict[TracedFunction, list[Node]]:
        """Those outside XLA, by function. A function on the way to one has an entry too."""
        if self.function.xla:
            return {}
        found = {f: n for planned in self.nodes for called in planned.called for f, n in called.random_ops.items()}
        own = [planned.node for planned in self.nodes if planned.effect is Effect.RANDOM]
        return {self.function: own, **found} if own or found else {}

    @functools.cached_property
    def lasting_random_ops(self) -> list[Node]:
        """Those whose generators go on from call to call: not under XLA, and not in a loop over a dataset."""
        if self.function.xla:
            return []
        found = []
        for planned in self.nodes:
            if planned.effect is Effect.RANDOM:
                found.append(planned.node)
            elif planned.effect is not Effect.DATASET_LOOP:
                for called in planned.called:
                    found += called.lasting_random_ops
        return found

    @functools.cached_property
    def draws_alike_in_each_call(self) -> bool:
        """Whether each of the lasting random ops runs once in a call, on constants."""
        constants = {planned.node.outputs.start for planned in self.nodes if planned.effect is Effect.CONSTANT}
        for planned in self.nodes:
            if planned.effect is Effect.RANDOM and not constants.issuperset(planned.node.inputs):
                return False
            if planned.effect is Effect.CALL and not planned.called[0].draws_alike_in_each_call:
                return False
            if planned.effect in (Effect.BRANCH, Effect.LOOP) and any(
                called.lasting_random_ops for called in planned.called
            ):
                return False
        return True

    @functools.cached_property
    def unwritten(self) -> frozenset[int]:
        """The slots that can hold memory which no kernel wrote."""
        found: set[int] = set()
        for planned in self.nodes:
            node = planned.node
            if planned.effect is Effect.PASSES_ON:
                found.update(slot for given, slot in zip(node.inputs, node.outputs, strict=True) if given in found)
            elif planned.effect in (Effect.CALL, Effect.BRANCH):
                for called in planned.called:
                    pairs = zip(called.body.results, node.outputs, strict=True)
                    found.update(slot for result, slot in pairs if result in called.unwritten)
            elif node.attrs:
                attrs = node.named_attrs
                found.update(slot for n, slot in enumerate(node.outputs) if is_unwritten(node.type, attrs, n))
        return frozenset(found)

    @functools.cached_property
    def can_be_rehearsed(self) -> bool:
        """Whether it can be run op by op in a way that leaves no mark, and then again, compiled."""
        if not self.effects.isdisjoint({Effect.OTHER, Effect.DATASET_LOOP, Effect.GRAPH_ONLY}):
            return False
        inner = [] if self.function.xla else self.all_called
        if any(each.function.xla and Effect.RANDOM in each.effects for each in inner):  # XLA's generator would run on.
            return False
        # Each element would have to be held until the loop is over.
        return not any(
            Effect.PULLS in called.effects for planned in self.all_nodes(Effect.LOOP) for called in planned.called
        )

    @functools.cached_property
    def has_unchecked_floats(self) -> bool:
        """Whether, if it cannot be rehearsed, some of its floating-point ops never run compiled."""
        for planned in self.nodes:
            if planned.effect is Effect.PURE and planned.node.computes_floats():
                return True
            if any(
                called.has_unchecked_floats for called in planned.called if not called.is_checked_as(planned.effect)
            ):
                return True
        return False

    @functools.cached_property
    def lone_collectives(self) -> list[Node]:
        """Those whose peers, if it has any, are not in the same function."""
        nodes = (
            node
            for called in self.all_called
            for node in called.body.nodes
            if node not in called.body.collective_groups
        )
        return [node for node in nodes if is_collective(node.type)]

    def is_checked_as(self, effect: Effect) -> bool:
        """Inside a function that cannot be rehearsed."""
        # Called by itself, it would have one random kernel for all the places that call it.
        return effect is Effect.CALL and self.can_be_rehearsed and not self.random_ops


def frames_of(note: NodeNote) -> list[Frame]:
    return [Frame(*entry) for entry in note.stack if frames.owner_of(entry[0]) is not frames.Owner.EAGERDBG]
