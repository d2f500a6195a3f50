"""Files and folders of frames, in whichever format. A file's start tells its format, whatever its name."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from ..errors import InputError
from ..formats import extxyz
from ..storage.files import display_name, read_lines
from .raw_frames import HEAD_BYTES, BadFrame, RawFrame, head_of

type Found = Iterator[RawFrame | BadFrame]
_EMPTY = "Run it again, or pass --partial to go on without it"


def read_raw(path: str | Path, elements: Sequence[str] = ()) -> Found:
    """Yield what a file or a tree of folders holds (`-` is stdin), as it arrives.

    `elements` are those of numbered types. In a tree, a file that cannot be read is one bad frame.
    """
    if str(path) == "-" or not Path(path).is_dir():
        yield from _read_file(path, elements)
        return
    from ..codes.run_folders import files_under

    for file, head in files_under(Path(path)):
        try:
            found = _read_file(file, elements, head)
            yield next(found, None) or BadFrame(display_name(file), "it has no frames", _EMPTY, is_cut=True)
            yield from found
        except InputError as error:
            yield BadFrame(error.where, error.cause, error.remedy)
        except OSError as error:
            yield BadFrame(display_name(file), str(error.strerror), "Check the name and the permissions")


def sources_at_risk(paths: Sequence[str], *outputs: str | Path | None) -> list[str | Path]:
    """Return `paths` for `check_outputs`, with the files of each folder that holds one of the `outputs`."""
    at_risk: list[str | Path] = [*paths]
    above = {up for path in outputs if path and Path(path).is_file() for up in Path(path).resolve().parents}
    for folder in map(Path, paths):
        if above and folder.resolve() in above:
            from ..codes.run_folders import files_under

            at_risk += [file for file, _ in files_under(folder)]
    return at_risk


def _read_file(path: str | Path, elements: Sequence[str], head: str | None = None) -> Found:
    lines = read_lines(path)
    # A pipe can be read only once.
    is_pipe = head is None and (str(path) == "-" or not Path(path).is_file())
    if is_pipe:
        start = _start_of(lines)
        head = "".join(start)
        lines = chain(start, lines)
    elif head is None:
        head = head_of(Path(path))
    if head.strip() and not extxyz.is_extended(head):
        from ..codes.frame_formats import read_other

        if found := read_other(Path(path), head, lines, is_pipe, elements):
            return found
    return extxyz.parse(lines, display_name(path), elements)


def _start_of(lines: Iterator[str]) -> list[str]:
    """Frames of extended XYZ must not wait for more to come."""
    start = []
    size = 0
    for line in lines:
        start.append(line)
        size += len(line)
        if size > HEAD_BYTES or (len(start) < 5 and extxyz.is_extended("".join(start))):
            break
    return start
