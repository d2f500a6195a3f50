"""Taking turns, between processes on any machines that share a file system."""

import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from enum import Enum, auto
from pathlib import Path
from typing import IO

from ..errors import InputError
from .scratch import heartbeat, maker_is_dead, scratch_beside

# Enough for a job that has just been killed to let go.
_PATIENCE_S = 3.0
# After so long without a heartbeat, the holder of a folder lock is taken to be dead.
_SILENCE_S = 120.0
_POLL_S = 0.05
# `is_locked` holds a lock for an instant.
_GLANCE_S = 0.2
# The folder locks that we hold: each one's token, and what it guards.
_held = ContextVar[tuple[tuple[Path, Path], ...]]("held", default=())


class _Answer(Enum):
    TAKEN = auto()
    BUSY = auto()
    NO_LOCKS = auto()


def _try_lock(stream: IO[bytes], operation: int = fcntl.LOCK_EX) -> _Answer:
    try:
        fcntl.flock(stream, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return _Answer.BUSY
    except OSError:
        # Each has its own number: Lustre without its flock option, NFS without its daemon, Cray's DVS.
        return _Answer.NO_LOCKS
    return _Answer.TAKEN


@contextmanager
def exclusive(target: Path, queue: bool) -> Iterator[None]:
    """Hold a lock beside a file or inside a folder, and leave nothing behind.

    With `queue`, wait for a holder that is alive. Otherwise that is an error.
    """
    path = target / ".sigmelt.lock" if target.is_dir() else target.with_name(f".{target.name}.lock")
    deadline = time.monotonic() + _PATIENCE_S

    def wait(holder_is_alive: bool) -> None:
        if holder_is_alive and not queue and time.monotonic() > deadline:
            raise InputError(target, "another job is writing it", "Wait for that to end, or use another name")
        time.sleep(_POLL_S)

    with ExitStack() as held:
        if not held.enter_context(_kernel_lock(path, wait)):
            path.unlink(missing_ok=True)
            held.enter_context(_folder_lock(marker_of(path), target, wait))
        yield


@contextmanager
def inheritable(path: Path, busy: InputError) -> Iterator[int]:
    """Lock a file that stays, and yield its descriptor, with which a child keeps the lock if we are killed.

    Where the file system has no locks, a marker names this machine instead. Hold an `exclusive` lock too.
    """
    with path.open("ab") as stream:
        deadline = time.monotonic() + _GLANCE_S
        while (answer := _try_lock(stream)) is _Answer.BUSY:
            if time.monotonic() > deadline:
                raise busy
            time.sleep(_POLL_S)
        if answer is _Answer.NO_LOCKS:
            marker_of(path).write_text(os.uname().nodename)
        try:
            yield stream.fileno()
        finally:
            if answer is _Answer.NO_LOCKS:
                check_held()  # if not, the marker is our successor's
                marker_of(path).unlink(missing_ok=True)
            else:
                # Explicitly, since an MPI daemon may outlive the solver with the descriptor open.
                _try_lock(stream, fcntl.LOCK_UN)


def is_locked(path: Path) -> bool:
    """Say whether an `inheritable` lock is held."""
    with suppress(FileNotFoundError, NotADirectoryError), path.open("rb") as stream:
        answer = _try_lock(stream, fcntl.LOCK_SH)
        return marker_of(path).exists() if answer is _Answer.NO_LOCKS else answer is _Answer.BUSY
    return False


def marker_of(path: Path) -> Path:
    """Return what stands for the lock on `path` where the file system has none. A kill leaves it behind."""
    return path.with_suffix(".held")


def check_held() -> None:
    """Call before writing. A job that was suspended looks dead, and may have lost its lock meanwhile."""
    for token, target in _held.get():
        if _last_beat(token) is None:
            cause = "another job took it over while this one was suspended"
            raise InputError(target, cause, "Let that job finish, then run this command again")


@contextmanager
def _kernel_lock(path: Path, wait: Callable[[bool], None]) -> Iterator[bool]:
    """Yield True while holding the lock, or False if the file system has none."""
    while True:
        with path.open("ab") as stream:
            answer = _try_lock(stream)
            if answer is _Answer.NO_LOCKS:
                break
            if answer is _Answer.BUSY:
                wait(True)
                continue
            # The previous holder removes the file, so the lock may be on a name that is gone.
            current = False
            with suppress(FileNotFoundError):
                current = os.path.samestat(os.fstat(stream.fileno()), path.stat())
            if current:
                try:
                    yield True
                finally:
                    path.unlink(missing_ok=True)
                return
    yield False


@contextmanager
def _folder_lock(path: Path, target: Path, wait: Callable[[bool], None]) -> Iterator[None]:
    """The lock is a folder with its holder's token in it. A folder can be renamed only onto an empty one.

    Each token has a name of its own, so that removing a dead holder's can never remove its successor's.
    """
    with scratch_beside(path) as offer:
        offer.mkdir()
        (offer / offer.name).touch()
        seen: dict[Path, tuple[int | None, float]] = {}
        while not _renamed(offer, path):
            wait(any(_shows_life(token, seen) for token in _tokens(path)))
    token = path / offer.name
    before = _held.get()
    try:
        _held.set((*before, (token, target)))
        with heartbeat(token):
            yield
    finally:
        _held.set(before)
        with suppress(OSError):
            token.unlink()
            path.rmdir()


def _renamed(offer: Path, path: Path) -> bool:
    try:
        offer.rename(path)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


def _tokens(path: Path) -> list[Path]:
    with suppress(FileNotFoundError):
        return list(path.iterdir())
    return []


def _shows_life(token: Path, seen: dict[Path, tuple[int | None, float]]) -> bool:
    """Say whether `token` has been touched since the last look, and remove it if its holder is dead."""
    # Timed by our own clock, since the holder's may differ.
    beat, now = _last_beat(token), time.monotonic()
    earlier, since = seen.setdefault(token, (beat, now))
    if beat != earlier:
        seen[token] = beat, now
        return beat is not None
    if maker_is_dead(token) or now - since > _SILENCE_S:
        token.unlink(missing_ok=True)
    return False


def _last_beat(token: Path) -> int | None:
    try:
        # Opening it makes NFS ask the server, where stat may answer from its cache.
        with token.open("rb") as stream:
            return os.fstat(stream.fileno()).st_mtime_ns
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
        return None
