"""Rewrites of a lowered graph, which every back end shares."""
