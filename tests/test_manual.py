"""The manual is true to the commands. SIGMELT_SLOW_DOCS=1 also runs its expensive blocks."""

import os
import re
import shlex

import pytest

import command_reference
from commands import ROOT, shell
from libsigio.errors import Exit
from manual import COMMANDS, PAGES, anchors, blocks, calls, parse, parser, prose

# Its blocks need Slurm: `make slurm` runs them.
SHOWN = [page for page in PAGES if page != "docs/cluster.md"]
# A reader follows each of these from an empty folder, page after page.
GUIDES = [["warm-start"], ["learning"], ["labels"], ["training", "potentials"], ["melting"]]
EXPENSIVE = re.compile(r"dmft-run|sig-train|coex-run|\.nequip\.zip|icet")
NEEDS_DOWNLOADS = re.compile(r"sevenn|mace")
# Stand-ins for the runs, structures and input that a reader of docs/warm-start.md brings.
WARM_START_FILES = """
sigmelt example warmstart example; cp -r example/done example/run.abi example/*.xml .
cp example/new.extxyz trajectory.extxyz
"""
# Stand-ins for the DFT runs and the calculator that a reader of docs/melting.md brings.
MELTING_FILES = r"""
sigmelt example melting example; python example/iron.py teacher.eam.fs; mkdir dft
for phase in solid liquid; do for state in 5800:280 6800:380; do
  mlip-sample --potential teacher.eam.fs --element Fe --lattice fcc --phase $phase --atoms 100 -n 8 \
    --temperature ${state%:*} --pressure ${state#*:} -o dft/$phase-${state#*:}.extxyz
done; done
printf 'from sigmelt.potentials.loading import load_potential\nmake = lambda: load_potential("%s")\n' \
  "$PWD/teacher.eam.fs" > dft.py
"""
SLOW = bool(os.environ.get("SIGMELT_SLOW_DOCS"))


def test_the_command_reference_is_current():
    assert command_reference.PAGE.read_text() == command_reference.current_page(), "run `make docs`"


def test_the_reference_has_every_exit_status():
    assert re.findall(r"^\| (\d+) \|", prose("docs/commands.md"), re.MULTILINE) == [str(n) for n in Exit]


@pytest.mark.parametrize("page", [page for page in SHOWN if blocks(page, "sh")])
def test_our_parsers_accept_the_commands(page):
    families = tuple({name.split("-")[0] + "-" for name in COMMANDS})
    for block in blocks(page, "sh"):
        found = calls(block)
        assert found, block
        for words in found:
            if words[0] in COMMANDS or words[0].startswith(families):
                parse(words)


@pytest.mark.parametrize("page", SHOWN)
def test_the_options_in_the_text_exist(page):
    def options(*names):
        parameters = [parameter for name in names for parameter in parser(name).params]
        return {"--help", *(word for p in parameters for word in (*p.opts, *p.secondary_opts))}

    for span in re.findall(r"`((?:--|\w+-\w+ )[^`|]*)", prose(page)):
        words = shlex.split(span)
        if words[0] in COMMANDS or words[0].startswith("--"):
            known = options(words[0]) if words[0] in COMMANDS else options(*COMMANDS)
            assert {word for word in words if re.match(r"--?[a-zA-Z]", word)} <= known, span


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    for name, anchor in links:
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


def test_every_page_with_commands_is_a_guide():
    pages = {page for page in SHOWN if page.startswith("docs/") and blocks(page, "sh")}
    assert pages == {f"docs/{name}.md" for guide in GUIDES for name in guide}


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide[0])
def test_a_reader_can_follow_the_guide(guide, tmp_path):
    pages = [f"docs/{name}.md" for name in guide]
    steps = [block for page in pages for block in blocks(page, "sh")]
    steps += [f"python - <<'END'\n{block}END\n" for page in pages for block in blocks(page, "python")]
    steps = [
        step for step in steps if not NEEDS_DOWNLOADS.search(step) and (SLOW or not EXPENSIVE.search(step))
    ]
    if guide == ["warm-start"]:
        steps = [WARM_START_FILES, *steps]
    if guide == ["melting"]:
        steps = [MELTING_FILES, *steps] if SLOW else []
    if not steps:
        pytest.skip("all of it is expensive; set SIGMELT_SLOW_DOCS=1")
    # `set -e` overlooks a failure before `&&`.
    shell("set -eu\n" + "".join(steps).replace(" && ", "; "), tmp_path)
