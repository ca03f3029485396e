"""ONNX files that onnxruntime refuses or misreads.

file -> tree -> plan (binding, early_files, exporters) -> to_legacy -> the lowering pass, in which
`standard` brings each standard node to the builder's opset.
"""
