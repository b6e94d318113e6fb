"""`target_leak`: finds the targets among the model's inputs, and tries whether the model gets to see them there."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eagerdbg._tf import names
from eagerdbg._tf.ops import tensors
from eagerdbg._tf.ops.tensors import shape_of
from eagerdbg._tf.types import TfTensor
from eagerdbg.analysis.checks import places
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.stacks import ran_inside
from eagerdbg.checkup import copies
from eagerdbg.checkup.disturbance import Disturbance
from eagerdbg.checkup.step_ops import StepOps, place_of, size_of
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.trace.events import Place
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Array
from eagerdbg.trace.walk import walk

_CLASSIFIERS = frozenset({"SparseSoftmaxCrossEntropyWithLogits", "SoftmaxCrossEntropyWithLogits"})
_MAX_TERMS = 16
_MAX_FORMS = 12
#: Targets that hold less information than this may be among the inputs by chance.
_ENOUGH_BITS = 40


@dataclass(frozen=True)
class _Term:
    """Where a loss compares the model's output with targets."""

    op: ExecutedOp
    output: TfTensor
    #: Classes are given by their numbers.
    targets: Array
    has_classes: bool


@dataclass(frozen=True)
class _Sighting:
    place: Place
    message: str
    fix: str


def _is_of_cross_entropy(step: StepOps, op: ExecutedOp, output: TfTensor) -> bool:
    """For a product with the targets. Others are with masks, weights and rewards."""
    maker = step.maker(output)
    takes_logarithm = maker is not None and maker.type in ("Log", "LogSoftmax")
    return takes_logarithm or (ran_inside(op.location, names.BINARY_CROSS_ENTROPY) and size_of(output) > 1)


def _term(step: StepOps, op: ExecutedOp) -> _Term | None:
    if op.type not in _CLASSIFIERS | {"Sub", "SquaredDifference", "Mul"} or step.is_hidden(op):
        return None
    output, given = sorted(op.inputs, key=step.is_learned, reverse=True)
    if not step.is_learned(output) or step.is_learned(given) or step.is_weight(given) or step.is_drawn(given):
        return None
    targets = tensors.as_array(given)
    if targets is None or targets.size < 2 or (op.type == "Mul" and not _is_of_cross_entropy(step, op, output)):
        return None
    if op.type == "SparseSoftmaxCrossEntropyWithLogits":
        return _Term(op, output, targets, True)
    if targets.shape != shape_of(output):
        return None
    if targets.ndim > 1 and targets.shape[-1] > 1 and np.allclose(targets.sum(-1), 1) and targets.max() > 0.5:
        return _Term(op, output, targets.argmax(-1), True)
    return _Term(op, output, targets, False)


def _terms(step: StepOps) -> list[_Term]:
    found = (_term(step, op) for op in step.ops if id(op) in step.to_loss and not op.location.backward)
    return list(filter(None, found))[:_MAX_TERMS]


class _Input:
    """One form of what a first layer gets."""

    def __init__(self, step: StepOps, layer: ExecutedOp, tensor: TfTensor, values: Array) -> None:
        self._step = step
        self.layer = layer
        self.tensor = tensor
        self.values = values

    def effect(self, where: Array, term: _Term) -> Array | None:
        """Which of the term's outputs move, by rows, when the values `where` are exchanged for others of them."""
        kinds, numbers = np.unique(self.values[where], return_inverse=True)
        other = self.values.copy()
        other[where] = kinds[(numbers + max(len(kinds) // 2, 1)) % len(kinds)]
        disturbance = Disturbance(self._step.ops, self.tensor, [other])
        for op in disturbance:
            if any(output is term.output for output in op.outputs) and (moved := disturbance.moved(term.output)):
                return np.asarray(moved[0].reshape(term.targets.size, -1).any(1).reshape(len(self.values), -1))
        return None

    def moves_earlier_outputs(self, term: _Term) -> bool | None:
        """For sequences. None if the later outputs stay as they are too."""
        length = self.values.shape[1]
        later = np.zeros(self.values.shape, bool)
        later[:, length // 2 :] = True
        if (moved := self.effect(later, term)) is None or not moved.any():
            return None
        return bool(moved.reshape(len(moved), length, -1)[:, : length // 2].any())

    def _layers_after(self) -> list[ExecutedOp]:
        def users(op: ExecutedOp) -> list[ExecutedOp]:
            return [user for output in op.outputs for user in self._step.users(output)]

        later = set(map(id, walk([self.layer], users, key=id)))
        return [op for op, _ in self._step.layers if id(op) in later]

    def is_condition(self) -> bool:
        """Whether a second network has to read it off the first one's output, as in a conditional GAN."""
        return not all(map(self._step.trains, self._layers_after()))

    def mixes_steps_at(self) -> Place:
        """The line at which the first step of a sequence begins to depend on the later ones."""
        rows, length = self.values.shape[:2]
        other = self.values.copy()
        other[:, 1:] = np.roll(self.values[:, 1:], 1, axis=0)
        disturbance = Disturbance(self._step.ops, self.tensor, [other])
        for op in disturbance:
            is_sequence = len(shape_of(op.outputs[0])) > 2 and shape_of(op.outputs[0])[:2] == (rows, length)
            if is_sequence and (moved := disturbance.moved(op.outputs[0])) and moved[0][:, 0].any():
                return place_of(op)
        return place_of(self.layer)


def _inputs(step: StepOps) -> Iterator[list[_Input]]:
    """For each first layer, the forms of its data, nearest first."""
    seen = set[int]()
    for layer, data in step.first_layers():
        forms = [form for form in step.earlier_forms(data) if not (step.is_drawn(form) or id(form) in seen)]
        seen.update(map(id, forms))
        arrays = [(form, tensors.as_array(form)) for form in forms[:_MAX_FORMS]]
        yield [_Input(step, layer, form, values) for form, values in arrays if copies.is_table(values)]


def _with_sequence(inputs: list[list[_Input]], term: _Term, shift: int) -> list[_Input]:
    """Of each input that has the targets so many steps later, the nearest form that does."""
    having = ([form for form in forms if copies.has_sequence(form.values, term.targets, shift)] for forms in inputs)
    return [forms[0] for forms in having if forms]


def _in_sequence(inputs: list[list[_Input]], term: _Term) -> Iterator[tuple[_Sighting, float]]:
    shifted = _with_sequence(inputs, term, shift=1)
    # Where a model is to copy a sequence, its encoder may see all of it.
    if shifted and all(each.moves_earlier_outputs(term) for each in shifted):
        message = "each target is the input of the next step, and the output for a step changes with later inputs"
        fix = "make the model causal: mask the attention, pad convolutions on the left, and run no RNN backwards"
        yield _Sighting(shifted[0].mixes_steps_at(), message, fix), copies.bits_in(term.targets)
    for each in _with_sequence(inputs, term, shift=0) if term.has_classes else ():
        # An autoencoder's outputs come from the whole sequence.
        if each.moves_earlier_outputs(term) is False:
            message = "the target of each step is the token that the model gets at that same step"
            fix = "shift the targets by one step against the inputs"
            yield _Sighting(place_of(term.op), message, fix), copies.bits_in(term.targets)


def _in_columns(given: _Input, terms: list[_Term]) -> Iterator[tuple[_Sighting, float]]:
    found = [(term, copy) for term in terms if (copy := copies.among_columns(given.values, term.targets))]
    # An autoencoder has to give back most of what it gets.
    if not found or np.any([copy.where for _, copy in found], axis=0).mean() > 0.5 or given.is_condition():
        return
    for term, copy in found:
        if (moved := given.effect(copy.where, term)) is not None and moved.any():
            message = f"the target is in the model's input, as {copy.name}, and the output changes with it"
            fix = "take the target out of the features, or end the window before it"
            yield _Sighting(place_of(term.op), message, fix), copies.bits_in(term.targets)


class Leaks:
    """Those of one loss. One counts if every step has it, and the targets of those steps rule out chance."""

    def __init__(self) -> None:
        self._bits: dict[_Sighting, float] | None = None

    def look_at(self, step: StepOps) -> bool:
        """False if the step has nothing to tell."""
        terms = [term for term in _terms(step) if copies.bits_in(term.targets)]
        inputs = list(_inputs(step))
        if not terms or not any(inputs):
            return False
        found = dict[_Sighting, float]()
        for term in terms:
            found.update(_in_sequence(inputs, term))
        for forms in inputs:
            found.update(next(filter(None, (dict(_in_columns(form, terms)) for form in forms)), {}))
        before = dict.fromkeys(found, 0.0) if self._bits is None else self._bits
        self._bits = {sighting: bits + found[sighting] for sighting, bits in before.items() if sighting in found}
        return True

    @property
    def is_settled(self) -> bool:
        return self._bits == {}

    def problems(self) -> Iterator[Problem]:
        for sighting, bits in (self._bits or {}).items():
            if bits >= _ENOUGH_BITS:
                yield places.problem(ProblemKind.TARGET_LEAK, "likely", sighting.place, sighting.message, sighting.fix)
