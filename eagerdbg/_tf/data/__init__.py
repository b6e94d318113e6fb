"""The private parts of tf.data."""

from typing import Any, TypeAlias

from eagerdbg._tf import requirements
from eagerdbg._tf.types import TfTensor

requirements.check_imports()

Dataset: TypeAlias = Any
#: A TypeSpec, or a tuple or dict of them.
Spec: TypeAlias = Any
#: The scalar tensor by which kernels know a dataset.
Variant: TypeAlias = TfTensor
#: An element as kernels carry it, flat.
Tensors: TypeAlias = list[TfTensor]
