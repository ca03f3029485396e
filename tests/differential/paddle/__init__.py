"""Calls of Paddle's operators. 3.3.1 answers for PIR, and 1.8.5, 2.4.2 and 2.6.2 in turn for ProgramDesc."""

INTERPRETERS = tuple(f"paddle/{version}/bin/python" for version in ("v3", "v1", "v2", "v2.4"))
