"""Importing this defines torch.ops.caffe2, torch.ops.mxnet and the others, for every core operator."""

from opregistry.backends.torch.library import register_all

register_all()
