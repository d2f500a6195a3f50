"""The checkpoint of rhea-correct: a line that describes the job, then each record as it is finished."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from libsigio import cli
from libsigio.errors import Exit, InputError
from libsigio.files import append_bytes, writer_lock
from libsigio.lattice_labels import Label, label_from_dict
from libsigio.records import to_line

_START = b'{"checkpoint":"rhea-correct"'
_OF_THE_FRAME = "index", "structure_hash", "e_dft_eV_per_atom", "surrogate", "set_id"


def whole_lines(path: Path) -> list[bytes]:
    """Return a growing file's lines, and cut off one that was being written when its job died."""
    with path.open("a+b") as stream:
        stream.seek(0)
        lines = [line for line in stream if line.endswith(b"\n")]
        stream.truncate(sum(map(len, lines)))
    return lines


def damaged(path: Path) -> InputError:
    return InputError(path, "the checkpoint is damaged", "Delete it to start again")


class Journal:
    def __init__(self, path: Path, job: dict[str, Any]) -> None:
        self.path = path
        self.fit_path, self.base_path = (path.with_name(path.name + end) for end in (".fit", ".base"))
        with path.open("a+b") as stream:
            stream.seek(0)
            start = stream.read(len(_START))
        if not _START.startswith(start):
            raise InputError(
                path, "it exists, and is no checkpoint of rhea-correct", "Name another --checkpoint"
            )
        header, lines = msgspec.json.encode({"checkpoint": "rhea-correct", **job}) + b"\n", whole_lines(path)
        self._done = lines[:0:-1]
        self.holds_work = bool(self._done)
        if not self._done:
            os.truncate(path, 0)
            append_bytes(path, header)
        elif lines[0] != header:
            raise self._changed("with other options")
        else:
            cli.say(f"resuming after {len(self._done)} frames")

    def check_surrogate(self, name: str) -> None:
        if self._done and self._next().surrogate != name:
            raise self._changed("on other frames")

    def finished(self, label: Label) -> Label | None:
        """Return the next record of the earlier run, which must be of the frame that `label` begins."""
        if not self._done:
            return None
        earlier = self._next()
        if any(getattr(earlier, name) != getattr(label, name) for name in _OF_THE_FRAME):
            raise self._changed("on other frames, or with another surrogate")
        self._done.pop()
        return msgspec.structs.replace(earlier, id=label.id, source=label.source, info=label.info)

    def add(self, label: Label) -> None:
        append_bytes(self.path, to_line(label))
        self.holds_work = True

    def check_used_up(self) -> None:
        """Frames that end before the earlier run's did, as from a pipe that broke, must not cost its work."""
        if self._done:
            raise self._changed("on more frames")

    def _next(self) -> Label:
        try:
            return label_from_dict(msgspec.json.decode(self._done[-1]), str(self.path))
        except ValueError, RecursionError, InputError:
            raise damaged(self.path) from None

    def _changed(self, how: str) -> InputError:
        remedy = "Repeat that run's command, or delete this file to start again"
        return InputError(self.path, f"it is the checkpoint of a run {how}", remedy)


@contextmanager
def open_journal(path: Path, job: dict[str, Any]) -> Iterator[Journal]:
    """The checkpoint is removed once the block succeeds. A signal leaves it, with the exit code for that."""

    def stop(*_: object) -> None:
        cli.say("stopped; the same command resumes")
        sys.exit(Exit.RESUMABLE)

    for number in cli.STOP_SIGNALS:
        signal.signal(number, stop)
    with writer_lock(path):
        journal = Journal(path, job)
        try:
            yield journal
        except InputError:
            if not journal.holds_work:
                path.unlink()
            raise
        for done in (journal.fit_path, journal.base_path, path):
            done.unlink(missing_ok=True)
