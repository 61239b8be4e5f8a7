"""What --operators and --dtypes take, for a shell to complete. The specs themselves import torch."""

_OPERATORS = """
    Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool
    BatchNormalization BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Cast
    CastLike CausalConvWithState Ceil Celu CenterCropPad Clip Col2Im Compress Concat ConcatFromSequence
    Constant ConstantOfShape Conv ConvInteger ConvTranspose Cos Cosh CumProd CumSum DFT DeformConv
    DepthToSpace DequantizeLinear DequantizePacked Det Div Dropout DynamicQuantizeLinear Einsum Elu Equal Erf
    Exp Expand Expm1 EyeLike Flatten Floor GRU Gather GatherElements GatherND GeGLU Gelu Gemm
    GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization
    GroupedMatMul HammingWindow HannWindow HardSigmoid HardSwish Hardmax Identity If InstanceNormalization
    IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual LinearAttention Log Log1p LogCumSumExp
    LogSoftmax Loop LpNormalization LpPool MatMul MatMulInteger Max MaxPool MaxRoiPool MaxUnpool Mean
    MeanVarianceNormalization MelWeightMatrix Min Mish Mod Mul Neg NegativeLogLikelihoodLoss NonMaxSuppression
    NonZero Not OneHot Optional OptionalGetElement OptionalHasElement Or PRelu Pack Pad Pow QLinearConv
    QLinearMatMul QuantizeLinear RMSNormalization RNN Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum
    ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize
    ReverseSequence RoiAlign RotaryEmbedding Round STFT Scan Scatter ScatterElements ScatterND Selu SequenceAt
    SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap Shape Shrink
    Sigmoid Sign Sin Sinh Size Slice Softmax SoftmaxCrossEntropyLoss Softplus Softsign SpaceToDepth Split
    SplitToSequence Sqrt Squeeze Sub Sum SwiGLU Swish Tan Tanh TensorScatter TfIdfVectorizer ThresholdedRelu
    Tile TopK Transpose Trilu Unique Unpack Unsqueeze Upsample Where Xor ai.onnx.ml.ArrayFeatureExtractor
    ai.onnx.ml.Binarizer ai.onnx.ml.FeatureVectorizer ai.onnx.ml.Imputer ai.onnx.ml.LabelEncoder
    ai.onnx.ml.LinearClassifier ai.onnx.ml.LinearRegressor ai.onnx.ml.Normalizer ai.onnx.ml.OneHotEncoder
    ai.onnx.ml.SVMRegressor ai.onnx.ml.Scaler ai.onnx.ml.TreeEnsembleRegressor com.microsoft.Attention
    com.microsoft.BiasGelu com.microsoft.BranchwiseRMSNorm com.microsoft.CDist
    com.microsoft.CausalConvWithState com.microsoft.ConvTransposeWithDynamicPads com.microsoft.CropAndResize
    com.microsoft.DecoderMaskedMultiHeadAttention com.microsoft.DequantizeLinear
    com.microsoft.DynamicQuantizeMatMul com.microsoft.EmbedLayerNormalization com.microsoft.EngramGate
    com.microsoft.ExpandDims com.microsoft.FastGelu com.microsoft.FusedConv com.microsoft.FusedGemm
    com.microsoft.FusedMatMul com.microsoft.GatedAdd com.microsoft.GatedDeltaNet com.microsoft.GatedRMSNorm
    com.microsoft.GatherBlockQuantized com.microsoft.GatherND com.microsoft.Gelu com.microsoft.GridSample
    com.microsoft.GroupQueryAttention com.microsoft.HyperConnectionPostMix com.microsoft.HyperConnectionPreMix
    com.microsoft.Inverse com.microsoft.LinearAttention com.microsoft.LinearAttentionGate
    com.microsoft.MRotaryEmbedding com.microsoft.MatMulBnb4 com.microsoft.MatMulInteger16
    com.microsoft.MatMulIntegerToFloat com.microsoft.MatMulNBits com.microsoft.MoE
    com.microsoft.MoEGroupRouter com.microsoft.MultiHeadAttention com.microsoft.NhwcMaxPool com.microsoft.Pad
    com.microsoft.QAttention com.microsoft.QEmbedLayerNormalization com.microsoft.QGemm
    com.microsoft.QLinearAdd com.microsoft.QLinearAveragePool com.microsoft.QLinearConcat
    com.microsoft.QLinearConv com.microsoft.QLinearGlobalAveragePool com.microsoft.QLinearLeakyRelu
    com.microsoft.QLinearMul com.microsoft.QLinearSigmoid com.microsoft.QLinearSoftmax
    com.microsoft.QLinearWhere com.microsoft.QuantizeLinear com.microsoft.QuickGelu com.microsoft.Range
    com.microsoft.RotaryEmbedding com.microsoft.ScaledSiLU com.microsoft.SkipLayerNormalization
    com.microsoft.SkipSimplifiedLayerNormalization com.microsoft.TransposeMatMul com.microsoft.Trilu
    com.microsoft.UnfoldTensor com.microsoft.VarlenCausalConvWithState
"""
_DTYPES = """
    bfloat16 bool float16 float32 float4_e2m1fn float64 float6_e2m3fn float6_e3m2fn float8_e4m3fn
    float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu int16 int2 int32 int4 int64 int8 uint16 uint2
    uint32 uint4 uint64 uint8
"""
OPERATOR_NAMES, DTYPE_NAMES = tuple(_OPERATORS.split()), tuple(_DTYPES.split())
