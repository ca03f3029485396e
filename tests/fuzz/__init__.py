"""Fuzzers for the parsers and the lowerings. They are not part of the default run."""
