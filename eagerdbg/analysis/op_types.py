"""The families of op types that more than one analysis knows. A list that only one of them needs is in its file."""

#: These hand an element of a dataset to the program.
DELIVERIES = frozenset("IteratorGetNext IteratorGetNextSync OptionalGetValue".split())
#: Their output is the value of the variable that is their first input, or a part of it.
VARIABLE_READS = frozenset("ReadVariableOp ResourceGather".split())

#: Their output is their first input, perhaps in another shape.
RESHAPES = frozenset("CheckNumerics EnsureShape ExpandDims Identity Reshape Squeeze".split())
RESHAPES_AND_CASTS = RESHAPES | {"Cast"}
#: Their output has the values of their first input, or some of them.
PICKS = RESHAPES | set(
    """BroadcastTo GatherNd GatherV2 MatrixDiagPartV3 ReverseV2 Slice SplitV StopGradient StridedSlice Tile Transpose
    Unpack""".split()
)
SELECTS = frozenset("Select SelectV2".split())
BOUNDS = frozenset("Maximum Minimum".split())

ADDITIONS = frozenset("Add AddV2".split())
MATRIX_PRODUCTS = frozenset("MatMul BatchMatMulV2 BatchMatMulV3 Einsum".split())
#: With a variable as one operand, each of these is a layer.
PRODUCTS = MATRIX_PRODUCTS | set("Conv Conv2D Conv3D DepthwiseConv2dNative".split())
#: They divide by their last input, and are not finite where that is 0.
DIVISIONS = frozenset("RealDiv Div FloorDiv FloorMod Mod Reciprocal Inv Xdivy Rsqrt".split())
#: These can take a root of their first input.
ROOTS = frozenset("Sqrt Rsqrt Pow".split())
EXPONENTIALS = frozenset("Exp Expm1 Cosh Sinh".split())
#: They take values from -1 to 1.
UNIT_DOMAIN = frozenset("Acos Asin Atanh".split())
RELUS = frozenset("Relu Relu6".split())
SOFTMAXES = frozenset("Softmax LogSoftmax".split())

#: Each value of their output comes from those at the same place in their inputs.
ELEMENTWISE = frozenset(
    """Abs Acos Acosh Add AddN AddV2 Asin Atanh BiasAdd Cast Cos Cosh Div DivNoNan Exp Expm1 FloorDiv FloorMod Identity
    Inv Lgamma Log Log1p Maximum Minimum Mul Neg Pow RealDiv Reciprocal Relu Rsqrt Select SelectV2 Sigmoid Sin Sinh
    Softplus Sqrt Square SquaredDifference StopGradient Sub Tanh Xdivy Xlogy""".split()
)
