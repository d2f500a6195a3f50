"""A command in a fork of this process, which has its imports already, and the faults that can strike it."""

import errno
import fcntl
import mmap
import os
import pkgutil
import random
import resource
import shlex
import signal
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from threading import Thread

_CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.symlink", "os.chmod", "os.truncate"}
# What a job counts, in memory that outlives it.
CALLS, WORK, SAVED = range(3)


@dataclass(frozen=True)
class Kill:
    """`by` is what `at` counts: calls that change the disk, units of work, bytes of a file, or seconds."""

    by: str
    at: float
    number: signal.Signals = signal.SIGKILL


class Job:
    def __init__(
        self,
        command,
        folder,
        kill=None,
        *,
        work=None,
        flock=True,
        jitter=None,
        limit=None,
        stdin=os.devnull,
        stdout=os.devnull,
    ):
        """`work` names the function for one unit, `jitter` seeds pauses, and `limit` caps a file's size."""
        self.kill, self.counts = kill, memoryview(mmap.mmap(-1, 24)).cast("q")
        self._rng = None if jitter is None else random.Random(jitter)
        reader, writer = os.pipe()
        sys.stdout.flush()
        self.pid = os.fork()
        if not self.pid:
            status = 70
            try:
                os.setsid()
                os.chdir(folder)
                _redirect(os.open(stdin, os.O_RDONLY), os.open(stdout, os.O_WRONLY), writer)
                self._instrument(work, flock, limit)
                status = _run(shlex.split(command))
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)
        os.close(writer)
        self._reader = reader

    def wait(self):
        """Set `status`, `said` and `cpu_s`."""
        striker = Thread(target=self._strike_in_time)
        striker.start()
        with os.fdopen(self._reader, errors="replace") as stream:
            self.said = stream.read()
        striker.join()
        _, status, usage = os.wait4(self.pid, 0)
        self.status, self.cpu_s = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime
        return self

    def _strike_in_time(self):
        kill, began = self.kill, time.monotonic()
        if not kill or kill.by not in ("cpu", "clock"):
            return
        # The child's own CPU clock, since the machine may be busy.
        clock = ~self.pid << 3 | 2
        while not os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            spent_s = time.clock_gettime(clock) if kill.by == "cpu" else time.monotonic() - began
            if spent_s >= kill.at:
                with suppress(ProcessLookupError):
                    (os.killpg if kill.number == signal.SIGKILL else os.kill)(self.pid, kill.number)
                return
            time.sleep(min(max(kill.at - spent_s, 0.0003), 0.05))

    def _instrument(self, work, flock, limit):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.kill and self.kill.by == "byte":
            # The kernel then ends the process in the middle of a write.
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            limit = self.kill.at
        if limit is not None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        if not flock:
            fcntl.flock = no_flock
        if work:
            owner, _, name = work.rpartition(".")
            _after(pkgutil.resolve_name(owner), name, lambda *_: self._count(WORK, "work"))
        _after(os, "fsync", lambda _: self._count(CALLS, "call"))
        _after(os, "replace", self._replaced)
        sys.addaudithook(self._audit)

    def _audit(self, event, arguments):
        if event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            self._count(CALLS, "call")

    def _replaced(self, _, target, *__):
        if "checkpoint" in Path(target).name:
            self.counts[SAVED] = self.counts[WORK]
        self._count(CALLS, "call")

    def _count(self, counter, name):
        self.counts[counter] += 1
        if self._rng and counter == CALLS:
            time.sleep(self._rng.expovariate(300))
        if self.kill and (self.kill.by, self.kill.at) == (name, self.counts[counter]):
            # A solver outlives this, unless there are no locks by which the next run could find it.
            everyone = self.kill.number == signal.SIGKILL and fcntl.flock is no_flock
            os.kill(0 if everyone else os.getpid(), self.kill.number)


def no_flock(*_):
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))


def _after(owner, name, then):
    function = getattr(owner, name)

    def wrapped(*arguments, **options):
        result = function(*arguments, **options)
        then(*arguments)
        return result

    setattr(owner, name, wrapped)


def _redirect(*descriptors):
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin, sys.stdout = (os.fdopen(n, mode, closefd=False) for n, mode in enumerate("rw"))
    sys.stderr = os.fdopen(2, "w", buffering=1, closefd=False)


def _run(words):
    sys.argv = words
    try:
        module = "overview" if words[0] == "sigmelt" else "commands." + words[0].replace("-", "_")
        import_module(f"sigmelt.{module}").run()
    except KeyboardInterrupt:  # while the options were being declared
        return 130
    except SystemExit as end:
        # As the interpreter does on its way out.
        sys.stdout.flush()
        return int(end.code or 0)
