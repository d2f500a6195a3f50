"""Tab in real shells, on a terminal. zsh and fish are tried where they are installed."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest

from commands import ENVIRONMENT, shell
from manual import COMMANDS

# How each starts without the user's files, and its line from docs/commands.md.
SHELLS = {
    "bash": ("bash --norc", 'eval "$(sigmelt completion bash)"'),
    "zsh": ("zsh -f", 'autoload compinit; compinit -uD; eval "$(sigmelt completion zsh)"'),
    "fish": ("fish --no-config", "sigmelt completion fish | source"),
}
LINES = {
    "sigmelt example mel": "melting",
    "sig-retrieve --method wei": "weighted",
    "sig-view --version --mat": "--matsubara",
    "rhea-gate --str": "--strain",
    "mlip-train -o x fra": "frames.extxyz",
    "mlip-eval --potential iro": "iron table",
    "coex-run --workdir fol": "folder",
}


def _wait_for(terminal, pattern):
    seen = b""
    while not (found := re.search(pattern, seen)):
        assert select.select([terminal], [], [], 60)[0], seen
        seen += (new := os.read(terminal, 65536))
        if b"\x1b[0c" in new:  # fish asks what the terminal is
            os.write(terminal, b"\x1b[?62c")
    return found


@pytest.mark.parametrize("name", SHELLS)
def test_tab_completes_options_choices_and_files(name, tmp_path):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    shell("touch frames.extxyz 'iron table'; mkdir folder", tmp_path)
    start, setup = SHELLS[name]
    terminal, inner = pty.openpty()
    options = {"cwd": tmp_path, "env": {**ENVIRONMENT, "HOME": str(tmp_path), "TERM": "vt100"}}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inner)
    job = subprocess.Popen(["setsid", "--ctty", *start.split()], **streams, **options)
    try:
        os.write(terminal, f"{setup}\n".encode())
        for typed, completed in LINES.items():
            # After the Tab, control-A leads back to the start, where printf takes the place of running it.
            os.write(terminal, f"{typed}\t END\x01printf '<%s>' ".encode())
            os.write(terminal, b"\n")
            assert _wait_for(terminal, rb"<([^<>]*?)/?><END>")[1].decode() == completed
    finally:
        job.kill()
        job.wait()
        os.close(terminal)
        os.close(inner)


def test_one_line_sets_up_every_command():
    listed = shell(f"{SHELLS['bash'][1]}; complete -p").stdout.splitlines()
    assert sorted(line.split()[-1] for line in listed) == sorted(COMMANDS)
