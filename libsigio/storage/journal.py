"""A checkpoint that grows by a line for each finished item, so that a kill loses only the item in hand."""

import os
import signal
import sys
from pathlib import Path
from typing import Any

import msgspec

from .. import cli
from ..errors import Exit, InputError
from .files import append_bytes


def whole_lines(path: Path) -> list[bytes]:
    """Return a growing file's lines, and cut off one that was being written when its job died."""
    with path.open("a+b") as stream:
        stream.seek(0)
        lines = [line for line in stream if line.endswith(b"\n")]
        stream.truncate(sum(map(len, lines)))
    return lines


def damaged(path: Path) -> InputError:
    return InputError(path, "the checkpoint is damaged", "Delete it to start again")


def of_another_run(path: Path, how: str) -> InputError:
    remedy = "Repeat that run's command, or delete this file to start again"
    return InputError(path, f"it is the checkpoint of a run {how}", remedy)


def finished_lines(path: Path, tool: str, job: dict[str, Any], other_job: str) -> list[bytes]:
    """Start the checkpoint, or return the lines that follow its first, which must describe the same job."""
    start = msgspec.json.encode({"checkpoint": tool})[:-1]
    with path.open("a+b") as stream:
        stream.seek(0)
        if not start.startswith(stream.read(len(start))):
            raise InputError(path, f"it exists, and is no checkpoint of {tool}", "Name another --checkpoint")
    header = msgspec.json.encode({"checkpoint": tool, **job}) + b"\n"
    lines = whole_lines(path)
    if len(lines) < 2:
        os.truncate(path, 0)
        append_bytes(path, header)
    elif lines[0] != header:
        raise of_another_run(path, other_job)
    return lines[1:]


def exit_when_asked_to_stop() -> None:
    """From now on, a signal to stop ends the command at once, with the status that says it can resume."""

    def stop(*_: object) -> None:
        cli.say("stopped; the same command resumes")
        sys.exit(Exit.RESUMABLE)

    for number in cli.STOP_SIGNALS:
        signal.signal(number, stop)
