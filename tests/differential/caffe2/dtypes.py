"""The other tables' calls again, in the other types that Caffe2 has kernels for."""

import numpy as np

from differential.caffe2 import elementwise, layers, sparse, tensors  # noqa: F401
from differential.caffe2.common import draws
from differential.draw import TABLE

_TYPES = {
    "float64 float16 int32 int64 bool uint8": """FlattenToVec Size IsEmpty HasElements Copy Reshape Flatten
        Squeeze ExpandDims PrependDim MergeDim Shape Concat Split SplitByLengths Slice Tile NumpyTile Gather
        BatchGather ResizeLike LengthsTile LengthsGather GatherRanges GatherRangesToDense PadEmptySamples
        Partition LengthsPartition GatherByKey SparseToDenseMask Scatter CopyRowsToTensor RemoveDataBlocks
        BooleanMask BooleanUnmask""",
    "float64 float16 int32 int64": "ScatterAssign",
    "float64 int32 int64": """Cube Negative Sign Sum ReduceSum ReduceMax ReduceMin ReduceFrontSum
        ReduceFrontMean ReduceBackSum ReduceBackMean ArgMax ArgMin PackRNNSequence UnpackRNNSequence
        LengthsPad AddPadding RemovePadding GatherPadding MergeSingleScalarFeatureTensors
        MergeMultiMapFeatureTensors MergeDenseFeatureTensors Transpose Expand ReversePackedSegs""",
    "float64": """Add Sub Mul Div EQ LT Mish Sqrt Scale SumSqrElements IsNaN ReplaceNaN SumReduceLike Mean
        Histogram LayerNorm RMSNorm BatchBoxCox Quantile""",
    "int32 int64": "PackSegments UnpackSegments SumRelu",
    "float16": """SparseLengthsSum SparseLengthsMean SparseLengthsWeightedSum
        SparseLengthsPositionalWeightedSum""",
}
_TYPES_OF = {name: types.split() for types, names in _TYPES.items() for name in names.split()}


@draws(" ".join(_TYPES_OF))
def retyped(d):
    drawn, dtype = TABLE[f"caffe2::{d.op}"][0](d), np.dtype(d.choice(*_TYPES_OF[d.op]))
    # An embedding table may be half, and its weights may not.
    count = 1 if d.op.startswith("SparseLengths") else len(drawn.inputs)
    drawn.inputs[:count] = [
        np.asarray(abs(x) if dtype.kind == "u" else x, dtype) if x.dtype == np.float32 else x
        for x in drawn.inputs[:count]
    ]
    return drawn if dtype == np.float64 else drawn.differentiating()
