"""A solver's process, and the locks that keep a second one out of its folder."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import psutil

from libsigio.errors import InputError
from libsigio.storage.activity import solver_lock, supervisor_lock
from libsigio.storage.files import STATE_FOLDER
from libsigio.storage.locks import inheritable, marker_of

_GRACE_S = 5


@contextmanager
def supervising(folder: Path, check_quiet: Callable[[], None]) -> Iterator[None]:
    """Hold the folder's lock. `check_quiet` refuses it if a solver may be at work on another machine."""
    (folder / STATE_FOLDER).mkdir(exist_ok=True)
    with supervisor_lock(folder):
        # Whoever made it is dead, or we would not have the lock. On another machine, its solver may not be.
        marker = marker_of(solver_lock(folder))
        if marker.exists() and marker.read_text() not in ("", os.uname().nodename):
            check_quiet()
        marker.unlink(missing_ok=True)
        yield


def solving(folder: Path) -> AbstractContextManager[int]:
    """Hold the solver's lock, and give its descriptor for the solver to inherit."""
    return inheritable(
        solver_lock(folder), InputError(folder, "a solver is at work here", "Wait for it to end")
    )


class Solver:
    """One launch of the solver, which appends its output to `log` and inherits the descriptor `lock`."""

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
        """The exit status, negative for a signal; None until `alive` has seen the end."""
        return self._process.returncode

    def alive(self) -> bool:
        """Say whether the solver is still at work. At its end, note its status and CPU time."""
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
