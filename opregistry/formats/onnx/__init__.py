"""ONNX files that onnxruntime refuses or misreads.

file -> tree -> plan (order, exporters, binding, stamps, element_types) -> to_legacy -> the lowering pass, in
which `writers` brings each standard node to the builder's opset.
"""
