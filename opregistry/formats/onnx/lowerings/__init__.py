"""The operators that only ONNX files hold: removed ones, and those that exporters and runtimes added."""
