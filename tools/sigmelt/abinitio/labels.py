"""The labels that a campaign asks for. Make computes them, one file for each frame and setup."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from libsigio import cli
from libsigio.errors import InputError
from libsigio.labelled import Labelled, format_labelled
from libsigio.storage.files import open_output, write_bytes

from .steps import read_all

LABELLER = "LABELLER"
AUDITOR = "AUDITOR"


class LabelsNeeded(Exception):
    """The campaign waits until these files of labels exist."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths


def write_frames(path: Path, frames: Iterable[Labelled]) -> Path:
    """Write the frames as extended XYZ, and return `path`."""
    with open_output(path) as stream:
        stream.writelines(format_labelled(frame, {}).encode() for frame in frames)
    return path


@dataclass(frozen=True)
class Labels:
    """A campaign's folders `frames` and `labels`."""

    folder: Path

    def of(
        self, wanted: Mapping[str, Sequence[Labelled]], may_fail: bool = False
    ) -> dict[str, list[Labelled]]:
        """Return the labelled frames of each setup, or raise LabelsNeeded. A frame's id names its files.

        A file NAME.extxyz.failed says that the labeller gave up. Unless all did, a fit can do without it.
        """
        paths = {
            setup: [self._requested(setup, frame) for frame in frames] for setup, frames in wanted.items()
        }
        every = [path for group in paths.values() for path in group]
        missing = [path for path in every if not path.exists()]
        if needed := [path for path in missing if not _failure(path).exists()]:
            cli.say(f"asking for {len(needed)} label{'s' * (len(needed) > 1)}")
            raise LabelsNeeded(needed)
        if missing and (not may_fail or len(missing) == len(every)):
            for path in missing:
                _failure(path).unlink()
            which = "no frame of the round has a label" if may_fail else "an audit may leave out no frame"
            remedy = "See the labeller's message above; the same command asks for them again"
            raise InputError(missing[0], f"its calculation failed, and {which}", remedy)
        return {setup: read_all(*(p for p in group if p.exists())) for setup, group in paths.items()}

    def _requested(self, setup: str, frame: Labelled) -> Path:
        source, label = (self.folder / part / f"{frame.id}.extxyz" for part in ("frames", f"labels/{setup}"))
        for path in (source, label):
            path.parent.mkdir(parents=True, exist_ok=True)
        if not source.exists():
            bare = replace(frame, energy_eV=None, forces_eV_per_A=None, stress_eV_per_A3=None)
            write_bytes(source, format_labelled(bare, {}).encode())
        return label


def _failure(label: Path) -> Path:
    return label.with_name(label.name + ".failed")
