"""The checkpoint of rhea-correct: a line that describes the job, then each record as it is finished."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from libsigio import cli
from libsigio.errors import InputError
from libsigio.formats.jsonl import to_line
from libsigio.formats.lattice_labels import Label, label_from_dict
from libsigio.storage.files import append_bytes, writer_lock
from libsigio.storage.journal import damaged, exit_when_asked_to_stop, finished_lines, of_another_run

_OF_THE_FRAME = "index", "structure_hash", "e_dft_eV_per_atom", "surrogate", "set_id"


class Journal:
    def __init__(self, path: Path, job: dict[str, Any]) -> None:
        self.path = path
        self.fit_path, self.base_path = (path.with_name(path.name + end) for end in (".fit", ".base"))
        self._done = finished_lines(path, "rhea-correct", job, "with other options")[::-1]
        self.holds_work = bool(self._done)
        if self._done:
            cli.say(f"resuming after {len(self._done)} frames")

    def check_surrogate(self, name: str) -> None:
        """Raise InputError unless the earlier run's records came from the surrogate of this name."""
        if self._done and self._next().surrogate != name:
            raise of_another_run(self.path, "on other frames")

    def finished(self, label: Label) -> Label | None:
        """Return the next record of the earlier run, which must be of the frame that `label` begins."""
        if not self._done:
            return None
        earlier = self._next()
        if any(getattr(earlier, name) != getattr(label, name) for name in _OF_THE_FRAME):
            raise of_another_run(self.path, "on other frames, or with another surrogate")
        self._done.pop()
        return msgspec.structs.replace(earlier, id=label.id, source=label.source, info=label.info)

    def add(self, label: Label) -> None:
        """Append a finished record to the checkpoint."""
        append_bytes(self.path, to_line(label))
        self.holds_work = True

    def check_used_up(self) -> None:
        """Frames that end before the earlier run's did, as from a pipe that broke, must not cost its work."""
        if self._done:
            raise of_another_run(self.path, "on more frames")

    def _next(self) -> Label:
        try:
            return label_from_dict(msgspec.json.decode(self._done[-1]), str(self.path))
        except ValueError, RecursionError, InputError:
            raise damaged(self.path) from None


@contextmanager
def open_journal(path: Path, job: dict[str, Any]) -> Iterator[Journal]:
    """The checkpoint is removed once the block succeeds. A signal leaves it, with the exit code for that."""
    exit_when_asked_to_stop()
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
