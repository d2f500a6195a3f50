"""The manual's pages, the commands that they show, and our real option parsers."""

import re
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from tempfile import TemporaryDirectory

import typer

from commands import ROOT
from libsigio import cli
from sigmelt import overview

COMMANDS = ("sigmelt", *overview.TOOLS)
PAGES = [
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "docs/*.md", "formats/*.md", "tools/sigmelt/examples/*/README.md")
    for path in sorted(ROOT.glob(pattern))
]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# With nothing on PATH, bash hands every command to this function, with its words already split.
RECORDER = r"""
exec 9>&1 > /dev/null
command_not_found_handle() { printf '%s\37' "$@" $'\36' >&9; }
cd() { :; }
"""


def blocks(page, language):
    return [text for kind, text in FENCED.findall((ROOT / page).read_text()) if kind == language]


def prose(page):
    return FENCED.sub("", (ROOT / page).read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def calls(block):
    """Return the words of each command that the block would run, without running any."""
    script = RECORDER + block.replace(".venv/bin/", "")
    with TemporaryDirectory() as empty:
        environment = {"PATH": empty, "HOME": empty, "SLURM_ARRAY_TASK_ID": "1"}
        options = {"cwd": empty, "env": environment, "stdin": subprocess.DEVNULL, "capture_output": True}
        done = subprocess.run([shutil.which("bash"), "-euc", script], text=True, **options)
    assert not done.returncode and not done.stderr, f"{block}\n{done.stderr}"
    return [call.split("\37")[:-1] for call in done.stdout.split("\36\37")[:-1]]


@cache
def parser(name):
    """`name` is a command, or `sigmelt` and its subcommand."""
    first, *rest = name.split()
    command = typer.main.get_command(
        cli.app_of(overview.app if first == "sigmelt" else overview.main_of(first))
    )
    return command.commands[rest[0]] if rest else command


def parse(words):
    """Raise what the command would for a wrong option, value or number of arguments."""
    length = 2 if words[0] == "sigmelt" and words[1:] and not words[1].startswith("-") else 1
    name = " ".join(words[:length])
    with suppress(typer.Exit):  # --help or --version
        parser(name).make_context(name, words[length:])
