"""The call of a dataset op that made a variant tensor, from which the stage can be built again."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from eagerdbg._python.reachable import reachable
from eagerdbg._tf.data import Spec, Tensors, Variant, bodies, streams
from eagerdbg._tf.data.streams import GraphFunction, Specs, Stream
from eagerdbg._tf.types import ConcreteFunction, TfTensor

_INPUTS = "selector_input_dataset", "input_dataset", "another_dataset", "input_datasets", "data_input_datasets"
#: The place of a stage that was built unseen.
NO_PLACE = "<unknown>", 0


def known_value(argument: Any) -> Any:
    """None if a graph computes it."""
    return tf.get_static_value(argument) if tf.is_tensor(argument) else argument


@dataclass(eq=False)
class CallSite:
    """What the program said when it built a stage."""

    #: The method or class that it called: a key of `stage_table.STAGES`.
    method: str
    place: tuple[str, int]
    #: The user's callable, if the stage was given one.
    function: Any = None
    #: Whether tf.data made it for its own use, as it makes the counter of `enumerate`.
    is_helper: bool = False
    #: The `args` of `from_generator`.
    generator_arguments: Any = None


@dataclass(eq=False)
class Call:
    """It does not refer to the variant that it made, which holds on to it."""

    op: str
    arguments: dict[str, Any]
    site: CallSite
    #: Whatever a user of the call wants to keep with it.
    notes: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, argument: str) -> Any:
        return self.arguments[argument]

    def known(self, argument: str) -> Any:
        """An argument's value, or None if there is no such argument or a graph computes it."""
        return known_value(self.arguments.get(argument))

    @property
    def functions(self) -> list[ConcreteFunction]:
        values = self.arguments.values()
        return [value for value in values if isinstance(value, tf.types.experimental.ConcreteFunction)]

    def captured_by(self, function: str) -> Tensors:
        """The tensors that follow the element in each call of the function of this name."""
        return list(self.arguments[captured_argument(function)])

    def calling(self, name: str, function: ConcreteFunction) -> "Call":
        """With another function, which takes what the old one captured, and then what it captures itself."""
        captured = [*self.captured_by(name), *function.captured_inputs]
        return self.changed(**{name: function, captured_argument(name): captured})

    @property
    def inputs(self) -> list[Variant]:
        names = ("graph_def",) if self.op == "DatasetFromGraph" else _INPUTS
        return tf.nest.flatten([self.arguments[name] for name in names if name in self.arguments])

    def changed(self, **changes: Any) -> "Call":
        return dataclasses.replace(self, arguments={**self.arguments, **changes})

    def on(self, inputs: list[Variant]) -> "Call":
        names = [name for name in (*_INPUTS, "graph_def") if name in self.arguments]
        packed = tf.nest.pack_sequence_as([self.arguments[name] for name in names], inputs)
        return self.changed(**dict(zip(names, packed, strict=True)))

    def giving(self, specs: Specs) -> "Call":
        types = streams.type_attrs(specs)
        return self.changed(**{name: value for name, value in types.items() if name in self.arguments})

    def keeping_remainder(self) -> "Call":
        return self.changed(drop_remainder=False) if "drop_remainder" in self.arguments else self

    def run(self) -> Variant:
        return getattr(tf.raw_ops, self.op)(**self.arguments)

    def over(self, inputs: Sequence[Stream], specs: Specs) -> Stream:
        """The same op on other inputs. Its elements then have these `specs`."""
        call = self.on([stream.variant for stream in inputs]) if inputs else self
        return Stream(call.giving(specs).run(), specs)

    def over_packed(self, packed: TfTensor, specs: Specs) -> Stream:
        """A batching op on a vector of elements with these `specs`, each made one scalar by `streams.pack`."""
        dtypes = streams.dtypes_of(specs)
        rows = Stream.slices(packed).map(GraphFunction(streams.unpack, specs, (dtypes,)))
        given = self.arguments.get("output_types") or dtypes
        return self.keeping_remainder().over([rows], tuple(tf.TensorSpec(None, dtype) for dtype in given))

    def detached(self, input_name: str = "input_dataset") -> "Call | None":
        """A copy that Python can run later: without one input, and with eager tensors for the constants of a graph.

        None if a graph computes one of its other arguments.
        """
        arguments = {**self.arguments, input_name: None}
        for name, given in arguments.items():
            values = list(given) if isinstance(given, list | tuple) else [given]
            if not any(map(tf.is_symbolic_tensor, values)):
                continue
            constants = _constants(values)
            if constants is None:
                return None
            arguments[name] = constants if isinstance(given, list | tuple) else constants[0]
        return Call(self.op, arguments, self.site)


def captured_argument(function: str) -> str:
    """The name of the argument that has what the function of this name has captured."""
    return "other_arguments" if function in ("f", "predicate") else f"{function}_other_arguments"


def _constants(values: list[Any]) -> Tensors | None:
    constants = []
    for value in values:
        if tf.is_symbolic_tensor(value):
            value = bodies.constant_value(value)
            if value is None:
                return None
        constants.append(value)
    return constants


def call_of(variant: Variant) -> Call | None:
    return getattr(variant, "_eagerdbg_call", None)


def set_call(variant: Variant, call: Call | None) -> None:
    variant._eagerdbg_call = call


def forget(variant: Variant) -> None:
    """Have a dataset pass for one that was built unseen."""
    set_call(variant, None)
    set_description(variant, None)


def description_of(variant: Variant) -> Any:
    """Whatever `set_description` has put on a variant, or None."""
    return getattr(variant, "_eagerdbg_description", None)


def set_description(variant: Variant, description: object) -> None:
    variant._eagerdbg_description = description


def cardinality(variant: Variant) -> int:
    return int(tf.raw_ops.DatasetCardinality(input_dataset=variant))


def name_of(variant: Variant) -> str | None:
    """For a stage of the user's whose call is not noted, the method that made it."""
    return getattr(variant, "_eagerdbg_name", None)


def set_name(variant: Variant, name: str) -> None:
    variant._eagerdbg_name = name


def specs_of(variant: Variant) -> Specs:
    """Those of the flat tensors of an element."""
    return getattr(variant, "_eagerdbg_specs", ())


def set_specs(variant: Variant, specs: Specs) -> None:
    variant._eagerdbg_specs = specs


def structure_of(variant: Variant) -> Spec:
    """The `element_spec` of its dataset, or None if that is not known."""
    return getattr(variant, "_eagerdbg_structure", None)


def set_structure(variant: Variant, structure: Spec) -> None:
    variant._eagerdbg_structure = structure


def stand_in(variant: Variant, original: Variant) -> None:
    """Say that `variant` gives the elements of another."""
    if variant is not original:
        variant._eagerdbg_original = original


def original_of(variant: Variant) -> Variant:
    return getattr(variant, "_eagerdbg_original", variant)


def upstream(variant: Variant) -> Iterator[Variant]:
    """This dataset and all that feed it, each once, leaving out those inside functions."""

    def inputs(dataset: Variant) -> Sequence[Variant]:
        call = call_of(dataset)
        return call.inputs if call else ()

    return reachable(variant, inputs)
