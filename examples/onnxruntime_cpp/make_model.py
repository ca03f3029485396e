"""Writes a small file with Caffe2 nodes, as detectron2's exporter wrote them, and its inputs, to a folder."""

import sys
from pathlib import Path

import numpy as np
import onnx

MODEL = """
<ir_version: 6, opset_import: ["": 9, "org.pytorch._caffe2": 1]>
box_head (float[1, 1, 8, 8] image, float[2, 5] rois) => (float[2, 1, 2, 2] pooled) {
    data = org.pytorch._caffe2.AliasWithName <name = "data", is_backward = 0> (image)
    features = org.pytorch._caffe2.ResizeNearest
        <order = "NCHW", width_scale = 2.0, height_scale = 2.0> (data)
    pooled = org.pytorch._caffe2.RoIAlign
        <order = "NCHW", spatial_scale = 2.0, pooled_h = 2, pooled_w = 2, sampling_ratio = 0, aligned = 1>
        (features, rois)
}
"""

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
onnx.save(onnx.parser.parse_model(MODEL), folder / "model.onnx")
np.arange(64, dtype=np.float32).tofile(folder / "image.bin")
np.array([[0, 1, 1, 3, 3], [0, 2, 2, 6, 6]], np.float32).tofile(folder / "rois.bin")
