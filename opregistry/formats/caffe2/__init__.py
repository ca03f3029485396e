"""Caffe2's files and operators."""
