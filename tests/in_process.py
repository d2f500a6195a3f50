"""As `commands`, but our commands run in this process, which has their imports and kernels already."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, chdir
from functools import cache
from importlib.metadata import entry_points
from tempfile import TemporaryFile
from unittest import mock

from commands import ENVIRONMENT, read_records
from libsigio import cli
from sigmelt.overview import TOOLS

ODD_NAME = """-a b'c"d [1]*?{x} ${y}@0:1 é%s"""


@cache
def _scripts():
    return {p.name: p for p in entry_points(group="console_scripts") if p.name in TOOLS}


def shell(command, cwd=".", ok=(0,), stdin=""):
    """Run the stages of a pipe in turn. Those that start with one of our commands take plain words only."""
    data, said, status = stdin.encode(), b"", 0
    with chdir(cwd):
        for stage in command.split(" | "):
            if stage.split()[0] in _scripts():
                code, data, more = _run(shlex.split(stage), data)
            else:
                done = subprocess.run(["bash", "-c", stage], env=ENVIRONMENT, input=data, capture_output=True)
                code, data, more = done.returncode, done.stdout, done.stderr
            said, status = said + more, code or status
    if status not in ok or b"Traceback" in said:
        raise AssertionError(f"{command}\nexit status {status}\n{said.decode()}")
    return subprocess.CompletedProcess(command, status, data.decode(), said.decode())


def records_of(command, cwd=".", ok=(0,)):
    return read_records(shell(command, cwd, ok).stdout)


def _run(words, data):
    with ExitStack() as stack:
        files = [stack.enter_context(TemporaryFile(buffering=0)) for _ in range(3)]
        files[0].write(data)
        files[0].seek(0)
        for number, file in enumerate(files):
            stack.callback(os.close, kept := os.dup(number))
            stack.callback(os.dup2, kept, number)
            os.dup2(file.fileno(), number)
        for number in (signal.SIGPIPE, *cli.STOP_SIGNALS):
            stack.callback(signal.signal, number, signal.getsignal(number))
        streams = [stack.enter_context(os.fdopen(n, mode, closefd=False)) for n, mode in enumerate("rww")]
        names = dict(zip(("stdin", "stdout", "stderr"), streams, strict=True))
        stack.enter_context(mock.patch.multiple(sys, argv=words, **names))
        for environment in (os.environ, cli.USER_ENVIRONMENT):
            stack.enter_context(mock.patch.dict(environment, PATH=ENVIRONMENT["PATH"]))
        try:
            _scripts()[words[0]].load()()
        except SystemExit as end:
            status = end.code
        sys.stdout.flush()
        sys.stderr.flush()
        return status, *(os.pread(file.fileno(), 2**28, 0) for file in files[1:])
