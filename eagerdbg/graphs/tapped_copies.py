"""Makes the two copies of a step's function: one writes down what its tapped nodes give, one reads that back."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from eagerdbg._tf.ops import function_defs
from eagerdbg._tf.ops.runtime_functions import RuntimeFunction
from eagerdbg.graphs import effects
from eagerdbg.graphs.call_tree import CalledFunction
from eagerdbg.graphs.edits import FunctionEdit, Output
from eagerdbg.graphs.effects import Effect
from eagerdbg.graphs.schedule import PlannedNode, Schedule
from eagerdbg.graphs.tables import Counter, Table
from eagerdbg.graphs.taps import TappedNode, Taps


def _unscaled(slot: int, schedule: Schedule) -> int:
    """Loss scaling differentiates the loss times a variable."""
    makers = {slot: planned.node for planned in schedule.nodes for slot in planned.node.outputs}

    def is_variable(slot: int) -> bool:
        maker = makers.get(slot)
        if maker is not None and maker.type in ("Cast", "Identity"):
            return is_variable(maker.inputs[0])
        return maker is not None and maker.type == "ReadVariableOp"

    product = makers[slot]
    is_scaled = product.type == "Mul" and is_variable(product.inputs[1]) and product.inputs[0] in makers
    return product.inputs[0] if is_scaled else slot


def own_losses(schedule: Schedule) -> list[Output]:
    """What the function's tapes differentiate with respect to variables."""
    outputs = {
        slot: output
        for planned in schedule.nodes
        for slot, output in zip(planned.node.outputs, function_defs.outputs_of(planned.node.definition), strict=True)
    }
    passes = [
        backward_pass
        for backward_pass in schedule.notes.passes
        if any(not isinstance(s, str | None) for s in backward_pass.sources)
    ]
    slots = [schedule.slot(target) for backward_pass in passes for target in backward_pass.targets]
    return [outputs[_unscaled(slot, schedule)] for slot in dict.fromkeys(slots) if slot in outputs]


def _is_plain_call(part: CalledFunction) -> bool:
    return part.caller is not None and part.caller.effect is Effect.CALL and "Tout" in part.caller.node.definition.attr


def has_loss(part: CalledFunction) -> bool:
    return bool(own_losses(part.schedule)) or any(map(has_loss, filter(_is_plain_call, part.children)))


class _Copy:
    """A part that needs no change is not copied, so XLA does not compile it again."""

    def __init__(self, top: CalledFunction, tapped: Taps, losses_of: Sequence[CalledFunction]) -> None:
        self._top = top
        self._taps = tapped
        self._losses_of = losses_of
        self._functions: list[RuntimeFunction] = []
        #: Each new name, with the one that it stands for.
        self.originals: dict[str, str] = {}
        #: Whether the function has the loss as one more result.
        self.gives_loss = top in losses_of
        self.name = self._copy(top, self.gives_loss, in_xla=False)

    def _change(self, part: CalledFunction, edit: "_LazyEdit") -> None:
        raise NotImplementedError

    def _step_ended(self, step: CalledFunction, edit: "_LazyEdit", loss: str | None) -> None:
        """`edit` is of the step's own function, or of the one that calls it."""

    def _copy(self, part: CalledFunction, gives_loss: bool, in_xla: bool) -> str:
        edit = _LazyEdit(part)
        losses = list[str]()
        in_xla |= part.schedule.function.xla
        if not in_xla:
            self._change(part, edit)
        sums_losses = gives_loss or part in self._losses_of
        for child in part.children:
            assert child.caller is not None
            node = child.caller.node.definition.name
            old = child.schedule.function.name
            is_lifted = _is_plain_call(child) and (child in self._losses_of or (sums_losses and has_loss(child)))
            if (new := self._copy(child, is_lifted, in_xla)) != old:
                edit.function.call_instead(node, old, new)
            loss = edit.function.take_added_result(node, tf.float32) if is_lifted else None
            if loss is not None and sums_losses:
                losses.append(loss)
            elif _is_plain_call(child):
                self._step_ended(child, edit, loss)
        total = self._add_total(part, edit.function, losses) if sums_losses else None
        if total is not None and gives_loss:
            edit.function.add_result(total, tf.float32)
        if part is not self._top and not _is_plain_call(part):
            self._step_ended(part, edit, total)
        if not edit.is_begun:
            return part.schedule.function.name
        self._functions.append(made := edit.function.finish())
        self.originals[made.name] = part.schedule.function.name
        return made.name

    def _add_total(self, part: CalledFunction, edit: FunctionEdit, terms: list[str]) -> str:
        for name, dtype in own_losses(part.schedule):
            cast = edit.add("Cast", [edit.current(name)], SrcT=tf.as_dtype(dtype), DstT=tf.float32)[0]
            flat = edit.add("Reshape", [cast, edit.constant([-1], tf.int32)], T=tf.float32)[0]
            terms.append(edit.add("Sum", [flat, edit.constant(0, tf.int32)], T=tf.float32)[0])
        return edit.add("AddN", terms, N=len(terms), T=tf.float32)[0]

    def _tapped(self, part: CalledFunction, planned: PlannedNode) -> tuple[TappedNode, Table] | None:
        path = *part.path, planned.node.name
        return (self._taps.sites[path], self._taps.tables[path]) if path in self._taps.sites else None


class _LazyEdit:
    def __init__(self, part: CalledFunction) -> None:
        self._part = part

    @functools.cached_property
    def function(self) -> FunctionEdit:
        return FunctionEdit(self._part.schedule.function)

    @property
    def is_begun(self) -> bool:
        return "function" in vars(self)


class WritingCopy(_Copy):
    """Runs in the function's place, and gives the same results."""

    def __init__(
        self,
        top: CalledFunction,
        tapped: Taps,
        inner_steps: Sequence[CalledFunction],
        losses_of: Sequence[CalledFunction],
    ) -> None:
        self._inner_steps = inner_steps
        #: How many of those steps have run, and the loss of each.
        self.count = Counter() if inner_steps else None
        self.losses = Table([tf.float32], 1 << 20) if inner_steps and losses_of else None
        super().__init__(top, tapped, losses_of)

    def _write(self, edit: FunctionEdit, outputs: list[Output], site: TappedNode, table: Table) -> None:
        names = [name for name, _ in outputs]
        dtypes = [tf.as_dtype(dtype) for _, dtype in outputs]
        optional = names[0]
        if not site.planned.node.type.endswith("AsOptional"):
            optional = edit.add("OptionalFromValue", names, table.device, Toutput_types=dtypes)[0]
        # What follows has to wait, or an op that raises could end the call before its input is written down.
        passed_on = edit.add("IdentityN", [*names, table.add_write(edit, optional)], site.planned.node.device, T=dtypes)
        edit.replace_uses(outputs, passed_on)

    def _change(self, part: CalledFunction, edit: _LazyEdit) -> None:
        if part.path[:-1] in self._taps.sites:
            site = self._taps.sites[part.path[:-1]]
            self._write(
                edit.function, edit.function.arguments()[site.element_arguments], site, self._taps.tables[site.path]
            )
        for planned in part.schedule.nodes:
            if planned.effect is not Effect.DATASET_LOOP and (tapped := self._tapped(part, planned)):
                self._write(edit.function, edit.function.outputs(planned.node.definition.name), *tapped)

    def _step_ended(self, step: CalledFunction, edit: _LazyEdit, loss: str | None) -> None:
        if self.count is None or step not in self._inner_steps:
            return
        # A step counts once it is over, as it may find that the data have ended.
        if _is_plain_call(step) and step.caller is not None:
            ends = [step.caller.node.definition.name]
        else:
            ends = list(step.schedule.function.definition.control_ret.values())
        edit.function.must_run(self.count.add_count(edit.function, [f"^{name}" for name in ends])[-1])
        if self.losses is not None and loss is not None:
            optional = edit.function.add("OptionalFromValue", [loss], self.losses.device, Toutput_types=[tf.float32])
            self.losses.add_write(edit.function, optional[0])


class ReadingCopy(_Copy):
    """Does again what the function did, and leaves out its prints and other effects."""

    def __init__(self, top: CalledFunction, tapped: Taps, with_loss: bool = False) -> None:
        super().__init__(top, tapped, [top] if with_loss and has_loss(top) else [])

    def _read(self, edit: FunctionEdit, site: TappedNode, table: Table) -> None:
        node = site.planned.node.definition.name
        outputs = edit.outputs(node)
        inputs = edit.inputs(node)
        # The compiler orders sums by their shapes, so it has to know as much of these as it did.
        like = outputs[0][0] if site.planned.effect is Effect.RANDOM else None
        if site.planned.node.type.startswith(("CollectiveReduce", "NcclAllReduce")):
            like = edit.current(inputs[0])
        after = f"^{node}" if site.planned.effect is Effect.RANDOM else edit.empty(node)
        found = [table.add_read(edit, [after])]
        if not site.planned.node.type.endswith("AsOptional"):
            found = edit.add("OptionalGetValue", found, output_types=site.dtypes, output_shapes=site.shapes)
        if like is not None and len(outputs) == 1:
            shape = edit.add("Shape", [like], T=site.dtypes[0])[0]
            found = edit.add("Reshape", [found[0], shape], site.planned.node.device, T=site.dtypes[0])
        edit.replace_uses(outputs, found)

    def _change(self, part: CalledFunction, edit: _LazyEdit) -> None:
        for planned in part.schedule.nodes:
            if tapped := self._tapped(part, planned):
                self._read(edit.function, *tapped)
            elif is_left_out(planned):
                edit.function.empty(planned.node.definition.name)
            elif planned.stand_in is not None:
                edit.function.turn_into_call(planned.node.definition.name, function_defs.name_of(planned.stand_in))


class IdleCopy(_Copy):
    """Takes the function's input and counts its steps, and trains nothing. TensorFlow prunes the rest."""

    def __init__(self, top: CalledFunction) -> None:
        super().__init__(top, Taps([], 1), [])

    def _copy(self, part: CalledFunction, gives_loss: bool, in_xla: bool) -> str:
        return super()._copy(part, gives_loss, in_xla=False)

    def _change(self, part: CalledFunction, edit: _LazyEdit) -> None:
        for planned in part.schedule.nodes:
            node = planned.node
            is_write = planned.effect is Effect.WRITES_VARIABLE and not node.outputs
            is_count = is_write and node.has("dtype") and tf.as_dtype(node.definition.attr["dtype"].type).is_integer
            if (is_write and not is_count) or is_left_out(planned):
                edit.function.empty(node.definition.name, waits_for_inputs=False)


def is_left_out(planned: PlannedNode) -> bool:
    """Whether a replay skips a node, as all that it has is an effect on the world."""
    return planned.effect in (Effect.REPORTS, Effect.OTHER) and not planned.node.outputs


def why_not_repeatable(top: CalledFunction) -> str | None:
    """What in a function may give something else the second time, and cannot be tapped."""
    if any(
        effects.calls_python(planned.node.type) and planned.node.outputs
        for planned in top.schedule.all_nodes(Effect.OTHER)
    ):
        return "it calls Python"
    if top.has_under_xla(Effect.RANDOM):
        return "XLA compiles tf.random ops of it that have a state of their own"
    if top.has_under_xla(Effect.OTHER):
        return "XLA compiles ops of it that have effects"
    return None
