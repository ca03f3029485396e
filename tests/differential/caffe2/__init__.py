"""Calls of Caffe2's operators, which the Caffe2 inside PyTorch 1.8.1 answers on the CPU."""

INTERPRETERS = ("caffe2/bin/python",)
