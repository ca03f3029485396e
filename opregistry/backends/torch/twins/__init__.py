"""Fills a twin, which is a module that someone else wrote for the same network, with a model's weights."""
