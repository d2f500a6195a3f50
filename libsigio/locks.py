"""Taking turns, between processes on any machines that share a file system."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .errors import InputError

_LOCK_WAIT_S = 60


@contextmanager
def exclusive(target: Path) -> Iterator[None]:
    """Hold a lock beside `target`, and leave nothing behind."""
    path = target.with_name(f".{target.name}.lock")
    with ExitStack() as held:
        try:
            held.enter_context(_kernel_lock(path))
        except OSError as error:
            # Lustre without its flock option, or NFS without its lock daemon.
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            path.unlink(missing_ok=True)
            held.enter_context(_folder_lock(path.with_suffix(".held"), target))
        yield


@contextmanager
def _kernel_lock(path: Path) -> Iterator[None]:
    while True:
        with path.open("ab") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX)
            # The previous holder removes the file, so the lock may be on a name that is gone.
            current = False
            with suppress(FileNotFoundError):
                current = os.path.samestat(os.fstat(stream.fileno()), path.stat())
            if current:
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


@contextmanager
def _folder_lock(path: Path, target: Path) -> Iterator[None]:
    """Making a folder is atomic everywhere. It outlives a killed holder, and only the user can tell that."""
    deadline = time.monotonic() + _LOCK_WAIT_S
    while True:
        with suppress(FileExistsError):
            path.mkdir()
            break
        if time.monotonic() > deadline:
            cause = "another job is writing it, or one was killed while it did"
            raise InputError(target, cause, f"Try again later; if no such job is running, remove {path}")
        time.sleep(0.05)
    try:
        yield
    finally:
        path.rmdir()
