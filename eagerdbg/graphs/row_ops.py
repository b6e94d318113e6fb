"""The ops that are known to keep the rows of a batch in place. Any other may mix them. It needs no TensorFlow."""

#: Each value of the output comes from those at the same place in the inputs.
ELEMENTWISE = frozenset(
    """Abs Acos Acosh Add AddN AddV2 Asin AsString Atan Atan2 Atanh BiasAdd Bucketize Cast Ceil CheckNumerics
    ClipByValue ComplexAbs Cos Cosh DecodeCSV Digamma Div DivNoNan Elu EnsureShape Equal Erf Erfc Exp Expm1
    Floor FloorDiv FloorMod Greater GreaterEqual Identity Inv IsFinite IsInf IsNan LeakyRelu Less LessEqual
    Lgamma Log Log1p LogicalAnd LogicalNot LogicalOr LookupTableFindV2 Maximum Minimum Mul MulNoNan Neg NotEqual
    OnesLike Pow RealDiv Reciprocal Relu Relu6 Round Rsqrt SelectV2 Selu Sigmoid Sign Sin Sinh Softplus Softsign
    Sqrt Square SquaredDifference StaticRegexReplace StopGradient StringJoin StringLength StringLower
    StringStrip StringToHashBucketFast StringToNumber StringUpper Sub Tan Tanh Xdivy Xlog1py Xlogy ZerosLike""".split()
)
#: These treat each row of their first input on its own.
PER_ROW = frozenset(
    """AdjustContrastv2 AdjustHue AdjustSaturation AvgPool AvgPool3D Conv Conv2D Conv3D DecodeRaw DepthwiseConv2dNative
    HSVToRGB ImageProjectiveTransformV3 MaxPool MaxPool3D RGBToHSV ResizeArea ResizeBicubic ResizeBilinear
    ResizeNearestNeighbor ScaleAndTranslate""".split()
)
#: Their last input has the axes that they work along.
ALONG_AXIS = frozenset(
    """All Any ArgMax ArgMin ConcatV2 Cumprod Cumsum EuclideanNorm ExpandDims Max Mean Min Prod ReverseV2 SplitV
    Sum""".split()
)
