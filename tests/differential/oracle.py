"""A real framework, in a process of its own."""

import os
import select
import subprocess
from pathlib import Path

from differential import protocol

_PATIENCE_SECONDS = 180


class Oracle:
    """It starts at the first question, and again after a crash, which counts as a refusal."""

    def __init__(self, interpreter, module):
        path = Path(os.environ.get("OPREGISTRY_ORACLES", ""), interpreter)
        self.interpreter, self.is_installed = interpreter, path.exists()
        self._command = [str(path), "-m", module]
        self._process = None

    def ask(self, call):
        if self._process is None:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None if os.environ.get("OPREGISTRY_ORACLE_LOG") else subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "OMP_NUM_THREADS": "1"},
                text=True,
            )
        try:
            self._process.stdin.write(protocol.dumps(vars(call)) + "\n")
            self._process.stdin.flush()
            while select.select([self._process.stdout], [], [], _PATIENCE_SECONDS)[0]:
                line = self._process.stdout.readline()
                if line.startswith("{"):
                    return protocol.loads(line)
                if not line:
                    break
        except BrokenPipeError:
            pass
        self.close()
        return protocol.CRASH

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None
