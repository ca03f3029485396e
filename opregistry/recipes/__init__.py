"""What several frameworks share, written once in standard ONNX."""
