"""Calls of Paddle's operators. 3.3.1 answers for PIR, and 1.8.5 and 2.6.2 in turn for ProgramDesc.

The other releases are optional, and stand in for those now and then.
"""

ERAS = ("3", "1.8", "2.6", "2.4", "2.0", "2.1", "2.2", "2.3", "3.0b", "3.0", "3.1", "3.2")
_FOLDERS = {"3": "v3", "1.8": "v1", "2.6": "v2"}
INTERPRETERS = tuple(f"paddle/{_FOLDERS.get(era, 'v' + era)}/bin/python" for era in ERAS)
