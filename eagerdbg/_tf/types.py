"""Names for TensorFlow's objects, which ship without type information."""

from typing import Any, TypeAlias

#: Eager or symbolic.
TfTensor: TypeAlias = Any
TfDType: TypeAlias = Any
Variable: TypeAlias = Any
#: A resource tensor, such as that of a variable.
Handle: TypeAlias = Any
#: An op's attrs, as names and values in turn; or None.
Attrs: TypeAlias = Any
Graph: TypeAlias = Any
#: A node of a graph.
Operation: TypeAlias = Any
Session: TypeAlias = Any
#: What `tf.function` returns.
TfFunction: TypeAlias = Any
ConcreteFunction: TypeAlias = Any
