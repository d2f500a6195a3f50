"""Whether a set of frames that one of our commands wrote is all there.

Each frame's comment line ends in its place, and the last one's also has the count. A set is cut off if its
places run on from 0 and stop short of that. Any other selection was made on purpose, and so was one that a
program has written anew, which leaves the key elsewhere in the line.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ..reading.raw_frames import BadFrame
from ..storage.files import open_output

KEY = "place_in_set"
_PLACE = re.compile(rf"{KEY}=(\d{{1,12}})(/\d+)?\s*")


class SetWriter:
    """Each frame waits for the next, which shows that it is not the last."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._held = ""
        self._place = 0
        # False if the frames come from a set that was itself cut off.
        self.is_whole = True

    def write(self, texts: Iterable[str]) -> None:
        """`texts` are frames of extended XYZ."""
        for text in filter(None, texts):
            self.release(is_last=False)
            self._held = text

    def release(self, is_last: bool) -> None:
        """Write the frame that was held back, with its place in the set, and the set's size if `is_last`."""
        if self._held:
            count, comment, rows = self._held.split("\n", 2)
            place = f"{self._place}/{self._place + 1}" if is_last else self._place
            self._held = ""
            self._place += 1
            self._stream.write(f"{count}\n{comment} {KEY}={place}\n{rows}".encode())


@contextmanager
def open_frames(target: str | Path) -> Iterator[SetWriter]:
    """As `open_output`. The set gets its end only if the block succeeds."""
    with open_output(target) as stream:
        writer = SetWriter(stream)
        try:
            yield writer
            writer.release(is_last=writer.is_whole)
        finally:
            writer.release(is_last=False)


class SetReader:
    """Follows the places of a file's frames."""

    def __init__(self) -> None:
        # The frames of a set that has begun and not ended, and where the last of them is.
        self._count = 0
        self._source = ""

    def take(self, comment: str, source: str) -> tuple[str, BadFrame | None]:
        """Return the comment line without its place, and the set that this frame shows to be cut off."""
        rest, _, last = comment.rstrip().rpartition(" ")
        found = _PLACE.fullmatch(last)
        place = int(found[1]) if found else 0
        cut = None if place else self.end()
        self._count = place + 1 if found and not found[2] and place == self._count else 0
        self._source = source
        return rest if found else comment, cut

    def end(self) -> BadFrame | None:
        """Close the set in hand. Return its fault if its last frame has not come."""
        count = self._count
        self._count = 0
        if not count:
            return None
        cause = f"the set is cut off here, after {count} of its frames: its last one is missing"
        remedy = f"Write it again. If you took these on purpose, pass --partial or remove their key {KEY}"
        return BadFrame(self._source, cause, remedy, ends_file=True, is_cut=True, is_cut_between_frames=True)
