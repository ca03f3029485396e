"""Caffe2's operators in standard ONNX, a module to a family."""
