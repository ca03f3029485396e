"""Runs a trial, and keeps whatever is neither a result nor a prompt opregistry.Error."""

import resource
import signal
import traceback
from pathlib import Path

import opregistry


class Hang(BaseException):
    pass


def _interrupt(*_):
    raise Hang


class Watch:
    def __init__(self, cpu_seconds, spare_bytes=3 << 29):
        self.trials, self.findings, self._cpu_seconds = 0, set(), cpu_seconds
        signal.signal(signal.SIGVTALRM, _interrupt)
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + spare_bytes, resource.RLIM_INFINITY))

    def finds_a_fault(self, trial, label):
        """Prints each fault once."""
        self.trials += 1
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, self._cpu_seconds)
            trial()
        except opregistry.Error as error:
            # Without the cap on memory, that allocation might have succeeded.
            while error is not None and not isinstance(error, MemoryError):
                error = error.__cause__ or error.__context__
            return error is not None and self._is_new(error, label)
        except (Exception, Hang) as error:
            return self._is_new(error, label)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        return False

    def _is_new(self, error, label):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        frames = traceback.extract_tb(error.__traceback__)
        ours = [each for each in frames if "/opregistry/" in each.filename] or frames
        ours = [
            each for each in ours if "/lowerings/" in each.filename or "/recipes/" in each.filename
        ] or ours
        place = (
            f"{type(error).__name__} at {ours[-1].filename.rpartition('/opregistry/')[2]}:{ours[-1].lineno}"
        )
        if place in self.findings:
            return False
        self.findings.add(place)
        print(f"FAULT {label}: {place}: {ours[-1].line} {str(error)[:100]}", flush=True)
        return True
