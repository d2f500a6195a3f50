"""Results that are slow to make, kept between runs.

An entry is named by the hash of all that went into it and is written atomically, so any number of jobs, on
any mix of processors, can share the folder without a lock.
"""

import hashlib
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from libsigio.errors import InputError
from libsigio.storage.files import write_bytes

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def digest(parts: Iterable[object]) -> str:
    """Return a name for `parts`. A path stands for its file's content."""
    total = hashlib.sha256()
    for part in parts:
        total.update(
            hashlib.sha256(part.read_bytes() if isinstance(part, Path) else str(part).encode()).digest()
        )
    return total.hexdigest()[:32]


def fetch(name: str) -> bytes | None:
    """Return what was stored under `name`, if it is there and whole."""
    for folder in _folders():
        with suppress(OSError), (folder / name).open("rb") as stream:
            # Entries hold machine code, and the last of the folders is in a place that others can write to.
            if os.fstat(stream.fileno()).st_uid == os.getuid():
                checksum = stream.read(_CHECKSUM_BYTES)
                content = stream.read()
                if checksum == _checksum(name, content):
                    return content
    return None


def store(name: str, content: bytes) -> None:
    """Keep `content` in the first folder that takes it. With none, the next run makes it again."""
    for folder in _folders():
        with suppress(OSError, InputError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if folder.stat().st_uid == os.getuid():
                write_bytes(folder / name, _checksum(name, content) + content)
                return


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _folders() -> list[Path]:
    if chosen := os.environ.get("SIGMELT_CACHE"):
        return [Path(chosen)]
    folders = []
    with suppress(RuntimeError):  # a container's user may have no home
        folders.append(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sigmelt")
    with suppress(OSError):
        folders.append(Path(tempfile.gettempdir()) / f"sigmelt-{os.getuid()}")
    return folders
