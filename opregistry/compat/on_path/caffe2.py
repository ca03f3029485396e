"""A child process finds this on PYTHONPATH, and gets the served package in its place."""

from opregistry.compat.serving import take_over

take_over(__name__)
