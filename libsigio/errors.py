"""The error that a user can act on, and the exit codes."""

from enum import IntEnum
from pathlib import Path


class Exit(IntEnum):
    DONE = 0
    NO = 1
    BAD_INPUT = 2
    PARTIAL = 3
    RUNNING = 4
    BUG = 70
    RESUMABLE = 75


class NoInput(Exception):
    """Standard input was to be read, and it is a terminal. No tool goes on to its next item."""


class InputError(Exception):
    """Input that cannot be used: where (file, line, record), why, and what to do about it."""

    def __init__(self, where: str | Path, cause: str, remedy: str) -> None:
        super().__init__(str(where), cause, remedy)
        self.where = str(where)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}.\n  {self.remedy}."


class CutOff(InputError):
    """The input's writer stopped early. All that came before is sound."""
