"""Calls of Paddle's operators. 3.3.1 answers for PIR, and 1.8.5 and 2.6.2 in turn for ProgramDesc."""

INTERPRETERS = ("paddle/v3/bin/python", "paddle/v1/bin/python", "paddle/v2/bin/python")
