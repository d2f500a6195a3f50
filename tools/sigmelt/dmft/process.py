"""A solver's process, and the locks that keep a second one out of its folder."""

import fcntl
import os
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from libsigio.errors import InputError

_GRACE_S = 5


@contextmanager
def held(path: Path, folder: Path, holder: str) -> Iterator[int]:
    """Lock `path`, and yield the descriptor, which a child may inherit to keep the lock if we are killed."""
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as stream:
        for _ in range(20):
            # Commands that only look hold the lock for an instant.
            with suppress(BlockingIOError):
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
        else:
            raise InputError(folder, f"{holder} is at work here", "Wait for it to end")
        try:
            yield stream.fileno()
        finally:
            # Explicitly, since an MPI daemon may outlive the solver with the descriptor open.
            fcntl.flock(stream, fcntl.LOCK_UN)


class Solver:
    def __init__(
        self, command: Sequence[str], folder: Path, log: Path, lock: int, environment: Mapping[str, str]
    ) -> None:
        program = command[0]
        # A script is looked for in the run folder, and then where dmft-run was called.
        if "/" in program and not (folder / program).exists():
            program = str(Path(program).absolute())
        with log.open("ab") as stream:
            try:
                self._process = subprocess.Popen(
                    [program, *command[1:]],
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=stream,
                    stderr=subprocess.STDOUT,
                    env=environment,
                    pass_fds=[lock],
                )
            except OSError as error:
                raise InputError(
                    folder, f"{program} cannot be started: {error.strerror}", "Check --command"
                ) from None
        self.cpu_s = 0.0

    @property
    def status(self) -> int | None:
        return self._process.returncode

    def alive(self) -> bool:
        if self._process.returncode is None:
            pid, status, usage = os.wait4(self._process.pid, os.WNOHANG)
            if pid:
                self._process.returncode = os.waitstatus_to_exitcode(status)
                self.cpu_s = usage.ru_utime + usage.ru_stime
        return self._process.returncode is None

    def kill(self) -> None:
        """End the solver and all that it started."""
        if not self.alive():
            return
        root = psutil.Process(self._process.pid)
        family = [root, *root.children(recursive=True)]
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in family:
                with suppress(psutil.Error):
                    end(process)
            deadline = time.monotonic() + _GRACE_S
            while (self.alive() or any(map(_at_work, family[1:]))) and time.monotonic() < deadline:
                time.sleep(0.02)


def _at_work(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
