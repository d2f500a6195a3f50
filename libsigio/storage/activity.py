"""Whether a job is at work in a run folder."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from ..dmft.runs import History
from ..errors import InputError
from .files import STATE_FOLDER, writer_lock
from .locks import is_locked
from .scratch import clear_leftovers

# A job on another machine cannot be seen. Its log is trusted to be dead after this long a silence.
QUIET_S = 1800


def solver_lock(folder: Path) -> Path:
    """The file that `dmft-run` locks and hands to the solver, so that the lock lasts as long as the job."""
    return folder / STATE_FOLDER / "solver.lock"


@contextmanager
def supervisor_lock(folder: Path) -> Iterator[None]:
    """The lock that `dmft-run` holds from before it reads the folder until it is done with it."""
    with ExitStack() as held:
        try:
            held.enter_context(writer_lock(folder / STATE_FOLDER / "supervisor"))
        except InputError:
            raise InputError(folder, "another dmft-run is at work here", "Wait for it to end") from None
        clear_leftovers(folder)
        yield


def require_unsupervised(folder: Path) -> None:
    """Refuse a folder whose job is about to begin."""
    if (folder / STATE_FOLDER).is_dir():
        with supervisor_lock(folder):
            pass


@cache
def _files_being_written() -> set[str]:
    import psutil

    paths = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            paths |= {file.path for file in process.open_files() if getattr(file, "mode", "w") != "r"}
    return paths


def is_running(path: Path, history: History) -> bool:
    """Say whether a job of `dmft-run`, or a process on this machine, is writing this run."""
    if is_locked(solver_lock(path if path.is_dir() else path.parent)):
        return True
    if history.ended or _silence_s(history) > 7 * 86400:
        return False
    return any(os.path.realpath(log) in _files_being_written() for log in history.logs)


def require_idle(folder: Path, history: History, assume_idle: bool = False) -> None:
    """Refuse a folder in which a job is, or may be, running."""
    if is_running(folder, history):
        raise InputError(folder, "a job is running here, so the folder is left alone", "Wait for it to end")
    if not solver_lock(folder).exists():
        require_quiet(folder, history, assume_idle)


def require_quiet(folder: Path, history: History, assume_idle: bool) -> None:
    """Where no lock can tell, only a long silence shows that a job is over."""
    if not (assume_idle or history.ended) and _silence_s(history) < QUIET_S:
        raise InputError(
            folder,
            f"a job may be running here on another machine: its log changed {_silence_s(history):.0f} s ago",
            "If you know that it is over, pass --assume-idle",
        )


def _silence_s(history: History) -> float:
    return time.time() - max((log.stat().st_mtime for log in history.logs if log.exists()), default=0)
