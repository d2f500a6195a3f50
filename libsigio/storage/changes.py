"""Changing several files of a folder together, and keeping what they replace.

All the new files are written under other names first. Then a list of them is saved, and they are renamed.
A full disk or a kill before the list changes nothing; after it, the next writer completes the renaming.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

from .files import STATE_FOLDER, atomic_path, naming, write_bytes, writer_lock
from .scratch import scratch_beside, short_name

# By name within the folder, in order. A path makes a link to it, and None removes the file.
Changes = Mapping[str, bytes | Path | None]
# For each name, the digests of what it holds before and after.
_PENDING = ".sigmelt.pending"


@contextmanager
def changing(folder: Path) -> Iterator[Callable[[Changes], Path | None]]:
    """Keep other writers out of `folder`, and yield a `replace_keeping` for it."""
    with writer_lock(folder, queue=True):
        _complete(folder)
        yield partial(_replace, folder)


def replace_keeping(folder: Path, files: Changes) -> Path | None:
    """Write `files` into `folder`. Return the folder with copies of what they replaced, if there was any."""
    with changing(folder) as replace:
        return replace(files)


def settle(folder: Path) -> None:
    """Complete a change that was cut short. Without one, the folder need not be writable."""
    if (folder / _PENDING).exists():
        replace_keeping(folder, {})


def keep_copies(folder: Path, names: Iterable[str]) -> Path | None:
    """Copy the named files of `folder` into a new `.sigmelt/replaced/N`."""
    home = folder / STATE_FOLDER / "replaced"
    kept = None
    for name in names:
        kept = kept or next(path for number in count(1) if not (path := home / str(number)).exists())
        (kept / name).parent.mkdir(parents=True, exist_ok=True)
        # Under one name for all N, so that the next call finds what a killed one left.
        with naming(kept / name), scratch_beside(home) as copy:
            shutil.copy2(folder / name, copy)
            copy.replace(kept / name)
    return kept


def _replace(folder: Path, files: Changes) -> Path | None:
    changes = {name: content for name, content in files.items() if not _holds(folder / name, content)}
    if not changes:
        return None
    try:
        for name, content in changes.items():
            _stage(folder / name, content)
        kept = keep_copies(folder, [name for name in changes if (folder / name).is_file()])
        digests = {name: [_digest(folder / name), _digest(_staged(folder / name))] for name in changes}
        write_bytes(folder / _PENDING, json.dumps(digests).encode())
    finally:
        _complete(folder)
        _discard(folder, changes)
    return kept


def _holds(path: Path, content: bytes | Path | None) -> bool:
    if isinstance(content, Path):
        return path.is_symlink() and path.readlink() == content
    return content == (path.read_bytes() if path.is_file() else None)


def _staged(path: Path) -> Path:
    return path.with_name(short_name(path.name) + ".new")


def _stage(path: Path, content: bytes | Path | None) -> None:
    (staged := _staged(path)).unlink(missing_ok=True)
    if content is None:
        return
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            staged.symlink_to(content)
            return
        with atomic_path(staged, mode_of=None if path.is_symlink() else path) as temporary:
            temporary.write_bytes(content)


def _digest(path: Path) -> str | None:
    if path.is_symlink():
        return f"link to {path.readlink()}"
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None


def _complete(folder: Path) -> None:
    if not (pending := folder / _PENDING).exists():
        return
    listed = _listed(pending)
    left = {name: pair for name, pair in listed.items() if _digest(folder / name) != pair[1]}
    # If a person or a solver has changed one of the files since, that stands.
    if all((_digest(folder / n), _digest(_staged(folder / n))) == pair for n, pair in left.items()):
        for name, (_, after) in left.items():
            if after is None:
                (folder / name).unlink()
            else:
                # This replaces a link, and not the file behind it, which other runs may share.
                _staged(folder / name).replace(folder / name)
    _discard(folder, listed)
    pending.unlink()


def _listed(pending: Path) -> dict[str, tuple[str | None, str | None]]:
    """A list that is damaged, or leads out of the folder, is not followed."""
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        listed = {name: (old, new) for name, (old, new) in json.loads(pending.read_bytes()).items()}
        paths = map(Path, listed)
        if all(path.name and not path.is_absolute() and os.pardir not in path.parts for path in paths):
            return listed
    return {}


def _discard(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        with suppress(OSError):
            _staged(folder / name).unlink()
