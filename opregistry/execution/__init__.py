"""Chooses a back end, and owns compiled variants, devices and direct calls."""
