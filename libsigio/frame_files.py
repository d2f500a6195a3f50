"""Files and folders of frames, in whichever format."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from . import extxyz
from .files import display_name, read_head, read_lines
from .raw_frames import BadFrame, RawFrame


def read_raw(path: str | Path, elements: Sequence[str] = ()) -> Iterator[RawFrame | BadFrame]:
    """Yield what a file holds (`-` is stdin), as it arrives."""
    if str(path) != "-" and _is_other_format(Path(path)):
        lines: Iterator[str] = iter(extxyz.convert_with_ase(Path(path)).split("\n"))
    else:
        lines = read_lines(path)
    return extxyz.parse(lines, display_name(path), elements)


def _is_other_format(path: Path) -> bool:
    # A named pipe can be read only once.
    if path.exists() and not path.is_file():
        return path.is_dir()
    start = read_head(path).decode("utf-8-sig", "replace").replace("\r", "")
    return bool(start.strip()) and extxyz.needs_ase(path, start)
