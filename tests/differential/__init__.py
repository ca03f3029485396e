"""Compares operators with the real frameworks, on random attributes and shapes. See __main__.py.

Each subpackage is a framework. It has a `worker` module, which runs in the oracle's own environment,
a tuple INTERPRETERS of paths under $OPREGISTRY_ORACLES, and any number of modules of `@draws` tables.
"""
