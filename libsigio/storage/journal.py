"""A checkpoint that grows by a line for each finished item, so that a kill loses only the item in hand."""

import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from .. import cli
from ..errors import Exit, InputError
from ..version import VERSION
from .files import append_bytes


def whole_lines(path: Path) -> list[bytes]:
    """Return a growing file's lines, and cut off one that was being written when its job died."""
    with path.open("a+b") as stream:
        stream.seek(0)
        lines = [line for line in stream if line.endswith(b"\n")]
        stream.truncate(sum(map(len, lines)))
    return lines


def check_release(path: Path, release: str | None) -> None:
    """Refuse the checkpoint of another release, which may have meant something else by the same numbers."""
    if release != VERSION:
        writer = f"sigmelt {release}" if release else "a release of sigmelt before 0.5.0"
        remedy = "Finish the job with that release, or delete this file to start again"
        raise InputError(path, f"{writer} wrote this checkpoint, and {VERSION} cannot resume it", remedy)


def damaged(path: Path) -> InputError:
    """Return the error for a checkpoint that cannot be read."""
    return InputError(path, "the checkpoint is damaged", "Delete it to start again")


def of_another_run(path: Path, how: str) -> InputError:
    """Return the error for a checkpoint of another job. `how` says what differs: "on other frames"."""
    remedy = "Repeat that run's command, or delete this file to start again"
    return InputError(path, f"it is the checkpoint of a run {how}", remedy)


def finished_lines(path: Path, tool: str, job: dict[str, Any], other_job: str) -> list[bytes]:
    """Start the checkpoint, or return the lines that follow its first, which must describe the same job."""
    start = msgspec.json.encode({"checkpoint": tool})[:-1]
    with path.open("a+b") as stream:
        stream.seek(0)
        if not start.startswith(stream.read(len(start))):
            raise InputError(path, f"it exists, and is no checkpoint of {tool}", "Name another --checkpoint")
    header = msgspec.json.encode({"checkpoint": tool, "release": VERSION, **job}) + b"\n"
    lines = whole_lines(path)
    if len(lines) < 2:
        os.truncate(path, 0)
        append_bytes(path, header)
    elif lines[0] != header:
        try:
            release = msgspec.json.decode(lines[0]).get("release")
        except ValueError, RecursionError:
            raise damaged(path) from None
        check_release(path, release)
        raise of_another_run(path, other_job)
    return lines[1:]


def exit_when_asked_to_stop() -> None:
    """From now on, a signal to stop ends the command at once, with the status that says it can resume."""

    def stop() -> None:
        cli.say("stopped; the same command resumes")
        sys.exit(Exit.RESUMABLE)

    cli.on_stop_signal(stop)
