"""Temporary files that say whose they are, so that a later job can clear away those of a killed one."""

import os
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from threading import Event, Thread

_PREFIX = ".sigmelt-"
_BEAT_S = 5.0
# Far more than the clocks of a cluster differ by.
_ABANDONED_S = 3600


def short_name(name: str) -> str:
    """Return a hidden name for something that belongs to `name`, which no pattern for `name` matches."""
    return f"{_PREFIX}{zlib.crc32(os.fsencode(name)):08x}"


def is_temporary(path: object) -> bool:
    """Say whether `path` is one of our temporary files, or lies within one."""
    return any(part.startswith(_PREFIX) for part in Path(str(path)).parts)


@cache
def _machine() -> str:
    """Name the set of processes among which our process id has a meaning."""
    parts = [os.uname().nodename]
    with suppress(OSError):
        parts += [
            Path("/proc/sys/kernel/random/boot_id").read_text(),
            str(Path("/proc/self/ns/pid").readlink()),
        ]
    return f"{zlib.crc32(os.fsencode(' '.join(parts))):08x}"


def maker_is_dead(path: Path) -> bool:
    """Say whether the process that named `path` is known to be gone. On another machine it never is."""
    with suppress(ValueError, OverflowError, PermissionError):
        machine, process, _ = path.stem.split("-")[-3:]
        try:
            if machine == _machine():
                os.kill(int(process), 0)
        except ProcessLookupError:
            return True
    return False


@contextmanager
def heartbeat(path: Path) -> Iterator[None]:
    """Meanwhile, keep touching `path`, to show other machines that it is in use."""

    def beat() -> None:
        while not done.wait(_BEAT_S):
            with suppress(OSError):
                os.utime(path)

    done = Event()
    thread = Thread(target=beat, daemon=True)
    try:
        thread.start()
        yield
    finally:
        done.set()


def clear_leftovers(folder: Path, prefix: str = _PREFIX) -> None:
    """Remove the temporary files of jobs that are gone."""
    with suppress(OSError), os.scandir(folder) as entries:
        for path in [Path(entry) for entry in entries if fnmatch(entry.name, f"{prefix}*.part")]:
            with suppress(OSError):
                if maker_is_dead(path) or time.time() - path.lstat().st_mtime > _ABANDONED_S:
                    _remove(path)


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """Yield a free name for a file or folder, and remove whatever has that name at the end."""
    prefix = short_name(target.name) + "-"
    clear_leftovers(target.parent, prefix)
    path = target.with_name(f"{prefix}{_machine()}-{os.getpid()}-{os.urandom(4).hex()}.part")
    try:
        with heartbeat(path):
            yield path
    finally:
        with suppress(OSError):
            _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
