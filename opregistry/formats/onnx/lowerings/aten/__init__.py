"""PyTorch's own functions, which its exporter wrote as nodes where ONNX had no operator."""
