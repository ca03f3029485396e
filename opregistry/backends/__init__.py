"""The runtimes. They know standard ONNX, core and training nodes, and nothing of any framework."""
