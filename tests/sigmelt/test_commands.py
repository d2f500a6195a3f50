"""What every command promises to a shell."""

import os
import pty
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib

import pytest

import manual
import toy
from commands import ENVIRONMENT, EXAMPLE, ROOT, records_of, shell
from crystals import rattled_fe
from libsigio.version import VERSION
from sigmelt import campaigns
from sigmelt.overview import TOOLS

NEEDS = {
    "sig-select": "-n 1",
    "sig-retrieve": "--archive a.h5",
    "sig-init": "--into run",
    "sig-train": "-o model",
    "sig-predict": f"--model {ROOT}/formats/samples/sigma-model/valid-ridge.model",
    "sig-score": "- a.h5",
    "rhea-score": "--field mine",
    "mlip-train": "-o a.nequip.zip",
    "mlip-eval": "--potential ase.calculators.emt:EMT",
    "coex-fit": "--at 330",
    "fep-audit": "--survey --sampled ase.calculators.emt:EMT --temperature 300",
}
READERS = sorted(set(TOOLS) - {"coex-run", "mlip-sample", "abinitio-next", "abinitio-melt"})


@pytest.fixture
def folder(tmp_path):
    records = [toy.record(rattled_fe(seed), seed, history=[{"tool": "toy"}]) for seed in range(3)]
    toy.save(tmp_path / "a.h5", records)
    toy.save(tmp_path / "a.jsonl", records)
    return tmp_path


@pytest.mark.parametrize("tool", [*TOOLS, "sigmelt"])
def test_help_imports_nothing_heavy(tool):
    done = shell(f"PYTHONPROFILEIMPORTTIME=1 {tool} --help && {tool} --version")
    assert done.stdout.startswith(f"Usage: {tool}") and done.stdout.endswith(f"{tool} {VERSION}\n")
    assert "typer" in done.stderr and not re.search(r"\| +(torch|numba|ase|numpy|h5py|rich)\b", done.stderr)


def test_a_command_that_loads_torch_ends_without_chatter():
    """With the CUDA build, triton lists what the last collection of garbage did not free."""
    script = "from libsigio import cli; cli.run_command(lambda: __import__('torch._dynamo') and None)"
    assert shell(f'python -c "{script}"').stderr == ""


def test_one_version_of_python_is_required_everywhere():
    version = (ROOT / ".python-version").read_text().strip()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert project["project"]["requires-python"].startswith(f">={version},")
    assert project["tool"]["mypy"]["python_version"] == version
    assert project["tool"]["ruff"]["target-version"] == "py" + version.replace(".", "")
    assert f"Python {version}" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("source", ["path", "conda", "none"])
def test_make_finds_the_python_of_the_project(tmp_path, source):
    for name in ("Makefile", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    (programs := tmp_path / "bin").mkdir()
    for name in ("bash", "cat", "make", "mkdir", "ln"):
        (programs / name).symlink_to(shutil.which(name))
    ours = f'[ "$1" = -c ] && exec {sys.executable} "$@"; echo "$0 $*"'
    scripts = {"python3": "exit 1", f"python{sysconfig.get_python_version()}": "exit 127", "ours": ours}
    if source == "path":
        scripts["python"] = ours
    if source == "conda":
        scripts["conda"] = f'echo "$*"; mkdir -p .python/bin; ln -s {programs}/ours .python/bin/python'
    for name, text in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{text}\n")
        (programs / name).chmod(0o755)
    done = shell(f"MAKEFLAGS= PATH={programs} make -s venv", tmp_path, ok=(2,) if source == "none" else (0,))
    assert done.stdout.endswith("python -m venv --clear .venv\n") == (source != "none")
    assert ("conda-forge" in done.stdout) == (source == "conda")
    assert done.stderr.startswith(f"Python {sysconfig.get_python_version()} is needed") == (source == "none")


def test_help_describes_the_arguments():
    assert "this archive or these records" in shell("sig-view --help").stdout


def test_every_command_has_its_script():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    scripts = {tool: f"sigmelt.commands.{tool.replace('-', '_')}:run" for tool in TOOLS}
    assert project["project"]["scripts"] == {"sigmelt": "sigmelt.overview:run", **scripts}


@pytest.mark.parametrize("tool", READERS)
def test_empty_input_is_an_error(folder, tool):
    done = shell(f"{tool} {NEEDS.get(tool, '')}", folder, ok=(2,))
    assert done.stderr.startswith(f"{tool}: error: <stdin>: ") and not done.stdout


@pytest.mark.parametrize("tool", READERS)
def test_no_input_on_a_terminal_shows_the_usage(folder, tool):
    ends = pty.openpty()
    options = {"cwd": folder, "env": ENVIRONMENT, "capture_output": True, "text": True, "timeout": 120}
    done = subprocess.run(f"exec {tool} {NEEDS.get(tool, '')}", shell=True, stdin=ends[1], **options)
    for end in ends:
        os.close(end)
    assert done.returncode == 2 and not done.stdout and done.stderr.startswith(f"Usage: {tool}")


def test_a_cut_off_line_is_named_and_the_rest_is_kept(folder):
    done = shell("head -c -100 a.jsonl | sig-view", folder, ok=(3,))
    assert len(done.stdout.splitlines()) == 2 and "<stdin>:3" in done.stderr


def test_a_closed_pipe_is_silent(folder):
    assert shell("sig-view a.h5 --matsubara 2000 | head -c 1", folder, ok=(141,)).stderr == ""


def test_a_failed_command_leaves_its_earlier_output(folder):
    before = (folder / "a.jsonl").read_bytes()
    shell("echo nonsense | sig-view -o a.jsonl", folder, ok=(2,))
    assert (folder / "a.jsonl").read_bytes() == before


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/stderr", "/dev/fd/3", "/proc/self/fd/1", "link"])
def test_a_log_that_is_appended_to_is_not_erased(folder, name):
    (folder / "link").unlink(missing_ok=True)
    (folder / "link").symlink_to("/dev/stdout")
    shell(f"echo earlier > log; sig-view a.h5 -o {name} >> log 2>&1 3>&1", folder)
    assert (folder / "log").read_text() == "earlier\n" + shell("sig-view a.h5", folder).stdout


@pytest.mark.parametrize(
    "command",
    [
        "sig-view --matsubara 2 -o a.jsonl < a.jsonl",
        "chmod a-w a.jsonl; sig-view a.h5 --matsubara 2 -o a.jsonl",
        "chmod a-w a.h5; sig-encode a.jsonl -o a.h5",
    ],
)
def test_an_output_that_is_stdin_or_read_only_is_refused(folder, command):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    shell(command, folder, ok=(2,))
    assert {path: path.read_bytes() for path in before} == before


def test_withholding_every_prediction_leaves_the_earlier_output(folder):
    before = (folder / "a.jsonl").read_bytes()
    toy.save(folder / "far.extxyz", [rattled_fe(0, 13.0)])
    shell(f"sig-predict far.extxyz {NEEDS['sig-predict']} --min-coverage 0.9 -o a.jsonl", folder, ok=(1,))
    assert (folder / "a.jsonl").read_bytes() == before


@pytest.mark.parametrize("name", ["a.h5", "link", "new.h5"])
def test_text_is_not_written_over_an_archive(folder, name):
    before = (folder / "a.h5").read_bytes()
    shell(f"ln -s a.h5 link; sig-view a.h5 -o {name}", folder, ok=(2,))
    assert (folder / "a.h5").read_bytes() == before


def test_unknown_fields_pass_through_an_archive(folder):
    command = """sed 's/^{/{"mine":[1,"é"],/' a.jsonl | sig-encode -o b.h5 && sig-view b.h5"""
    assert records_of(command, folder) == [{**r, "mine": [1, "é"]} for r in records_of("cat a.jsonl", folder)]


def test_the_example_writes_its_starts_without_abinit(tmp_path):
    shell("sigmelt example warmstart .", tmp_path)
    done = shell("make ABINIT=", tmp_path)
    assert "micromamba install" in done.stdout and list(tmp_path.glob("runs/new-warm/*Self-omega*"))


def test_the_example_does_not_replace_a_changed_file(tmp_path):
    (tmp_path / "run.abi").write_text("mine")
    shell("sigmelt example warmstart .", tmp_path, ok=(2,))
    assert [path.name for path in tmp_path.iterdir()] == ["run.abi"]


def test_the_example_leaves_out_what_pip_compiled(tmp_path, monkeypatch):
    shutil.copytree(campaigns.EXAMPLES / "melting", tmp_path / "installed/melting")
    shell("python -m compileall installed", tmp_path)
    monkeypatch.setattr(campaigns, "EXAMPLES", tmp_path / "installed")
    campaigns.write_example("melting", tmp_path / "mine")
    assert [path.name for path in tmp_path.glob("mine/**/*.py*")] == ["iron.py"]


def test_the_python_in_the_manual_runs(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    blocks = manual.blocks("docs/python.md", "python")
    assert blocks and shutil.which("python", path=ENVIRONMENT["PATH"])
    shell("python -", tmp_path, stdin="\n".join(blocks))
    assert list(tmp_path.glob("runs/new/*Self-omega*"))
