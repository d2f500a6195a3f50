"""Steering a running job. eDMFT has no stop file, but it re-reads `finish`, its number of cycles."""

from bisect import bisect_left
from contextlib import suppress
from pathlib import Path

from ...dmft.runs import History, Job
from ...errors import InputError
from ...storage.changes import keep_copies, replace_keeping
from ...storage.files import read_bytes, write_bytes
from .folder import saved_sigmas
from .history import read_history, read_jobs
from .layout import find_layout
from .params import Params, need_params
from .problem import read_mu_eV, read_sigma
from .sigfile import read_sig_file

_TOOL = "dmft-run"
_LOST_ON_START = ("*.scf", "*.dayfile", "dmft_info.out", "sig.inp.*")


def open_job(folder: Path) -> Job:
    """Return the means to start, follow and stop eDMFT in `folder`."""
    return _Job(folder)


class _Job:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._log = folder / "info.iterate"
        self._history: History | None = None
        self._size: int | None = None  # of the log, when it was last read and acted on
        self._before: tuple[int, int] | None = None  # while steering: the jobs and solves before this job
        self._stop = False

    def prepare(self, command: list[str] | None) -> tuple[list[str], Path]:
        if not command:
            remedy = "Give the command that starts it, as in --command run_dmft.py"
            raise InputError(self._folder, "an eDMFT run needs --command", remedy)
        self.finish()
        if not self.solves_left():
            cause = f"its {self._solves()} solves have used up the cycles that finish allows"
            raise InputError(self._folder / "params.dat", cause, "Raise finish to go on")
        if not (self._folder / "sig.inp").exists():
            raise InputError(self._folder, "it has no sig.inp", "Write a start with sig-init or szero.py")
        self._repair()
        read_sigma(self._folder)  # eDMFT itself does not notice a start of another temperature
        lost = [path for pattern in _LOST_ON_START for path in self._folder.glob(pattern) if path.is_file()]
        keep_copies(self._folder, [path.name for path in lost])
        self._before = len(read_jobs(self._log)) if self._log.exists() else 0, self._solves()
        self._steer()
        return command, self._folder / "dmft-run.log"

    def poll(self) -> History:
        size = self._log.stat().st_size if self._log.exists() else 0
        if self._history is None or size != self._size:
            try:
                self._history = read_history(self._folder)
                self._steer()
                self._size = size
            except InputError as error:
                # Users edit params.dat while the job runs, so a fault in it is retried at the next poll.
                if self._history is None or not error.where.startswith(str(self._folder / "params.dat")):
                    raise
        return self._history

    def request_stop(self, wanted: bool) -> None:
        self._stop = wanted
        self._size = None
        self._before = self._before or (0, 0)
        self.poll()

    def finish(self) -> None:
        self._before = None
        self._stop = False
        self._write(self._users_params().content)

    def solves_left(self) -> int:
        return max(_budget(self._users_params()) - self._solves(), 0)

    def _solves(self) -> int:
        solves = self.poll().solves
        return solves[-1].number if solves else 0

    def _users_params(self) -> Params:
        return need_params(self._folder).undone(_TOOL)

    def _steer(self) -> None:
        """Set `finish` to what this job should run: what is left of the budget, or what it has begun."""
        if self._before is None:
            return
        n_jobs, n_solves = self._before
        params = self._users_params()
        allowed = params.count("finish")
        left = _budget(params) - n_solves
        cycles = bisect_left(range(allowed), left, key=lambda n: _budget(params, n))
        jobs = read_jobs(self._log)[n_jobs:] if self._log.exists() else []
        if not jobs:
            # Until it logs its header the job may not have read the file, and below 2 it skips the first DFT.
            cycles = max(cycles, min(allowed, 2))
        elif self._stop:
            cycles = min(cycles, max([*jobs[-1], params.count("GoodGuess")]) + 1)
        # A running job keeps the last value that it read, so taking a stop back must state the default too.
        unchanged = cycles == allowed and ("finish" in params.values or not jobs)
        self._write(params.content if unchanged else params.edited({"finish": cycles}, _TOOL))

    def _write(self, content: bytes) -> None:
        path = self._folder / "params.dat"
        if content != path.read_bytes():
            if path.is_symlink():  # other runs may share the file that it leads to
                replace_keeping(self._folder, {path.name: content})
            else:
                write_bytes(path, content)

    def _repair(self) -> None:
        """Replace what a kill left half written."""
        layout = find_layout(self._folder)
        for path in [self._folder / "sig.inp", *saved_sigmas(self._folder)[::-1], self._folder / "sig.inp.0"]:
            with suppress(InputError, FileNotFoundError):
                read_sig_file(path, layout)
                if path.name != "sig.inp":
                    replace_keeping(self._folder, {"sig.inp": read_bytes(path)})
                break
        try:
            read_mu_eV(self._folder)
        except InputError:
            if solves := self.poll().solves:
                replace_keeping(self._folder, {"EF.dat": f"{solves[-1].mu_eV}\n".encode()})


def _budget(params: Params, cycles: int | None = None) -> int:
    """Return the solves in a job of so many cycles; by default, of as many as `finish` allows."""
    cycles = params.count("finish") if cycles is None else cycles
    first, second, later = (params.solves_in_cycle(n, bool(params.count("GoodGuess"))) for n in range(3))
    return first * (cycles > 0) + second * (cycles > 1) + later * max(cycles - 2, 0)
