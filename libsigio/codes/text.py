"""What the text files of all the outside programs have in common."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError
from ..storage.files import read_head, read_text

# An input for 2000 atoms is a tenth of this, and parsing takes far more memory than the text.
MAX_INPUT_BYTES = 4 * 2**20
MAX_SIGMA_BYTES = 256 * 2**20
_HEAD_BYTES = 2**16


def head_of(path: Path) -> str:
    """Return enough of a file's start to tell what it is, even behind a long comment."""
    return read_head(path, _HEAD_BYTES).decode("utf-8-sig", "replace").replace("\r\n", "\n")


def _bounded(path: Path, limit: int, kind: str) -> Path:
    if len(read_head(path, limit + 1)) > limit:
        cause = f"it is larger than {limit >> 20} MB, the limit for {kind}"
        raise InputError(path, cause, "Check that a job's output was not written over it")
    return path


def small_input(path: Path) -> Path:
    """Return the path of a program's input, unless the file is too large to be one."""
    return _bounded(path, MAX_INPUT_BYTES, "an input file")


def read_input(path: Path) -> str:
    """Return the text of an input file. One past the size limit is refused."""
    return read_text(small_input(path))


def read_sigma_text(path: Path) -> str:
    """Return the text of a self-energy file. One over `MAX_SIGMA_BYTES` is refused."""
    return read_text(_bounded(path, MAX_SIGMA_BYTES, "a self-energy file"))


def finished_lines(log: Path) -> list[str]:
    """Return a log's lines, less one that is still being written.

    An editor may drop the last newline, so a row is also finished if it has the digits of the one before.
    """
    *lines, last = read_text(log).split("\n")

    def decimals(line: str) -> list[int]:
        return [len(digits) for digits in re.findall(r"(?<=\.)\S*", line)]

    return [*lines, last] if lines and decimals(last) and decimals(last) == decimals(lines[-1]) else lines


class Lines:
    """The non-blank lines of a positional input file, which know their numbers for an error."""

    def __init__(self, lines: list[str], path: Path, first_number: int = 1) -> None:
        self.left = [(n, line) for n, line in enumerate(lines, first_number) if line.strip()][::-1]
        self._path = path
        self._number = first_number

    def take(self) -> str:
        """Return the next line, or raise EOFError."""
        if not self.left:
            raise EOFError
        self._number, line = self.left.pop()
        return line

    @contextmanager
    def expecting(self, what: str) -> Iterator[None]:
        """Turn a failure to parse within the block into an error that names the line and `what` it lacks."""
        where = self._path
        try:
            yield
        except EOFError:
            raise InputError(where, f"it is cut off before {what}", "Copy it again") from None
        except ValueError, LookupError, OverflowError:
            raise InputError(f"{where}:{self._number}", f"expected {what}", "Correct the line") from None
