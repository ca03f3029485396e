"""The `mxnet`, `paddle` and `caffe2` Python APIs for inference, built on opregistry's public API."""

from opregistry.compat.programs import run_program
from opregistry.compat.serving import install

__all__ = ["install", "run_program"]
