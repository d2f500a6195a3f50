from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from libsigio.codes.edmft.params import Params
from libsigio.errors import InputError


def parse(text):
    return Params(text.encode(), Path("params.dat"))


def executed(content):
    names = {}
    exec(content, {}, names)
    return names


def test_values_are_those_that_python_gives():
    text = """
from copy import deepcopy
T = 500/11604.5
finish = 2**3 - -1; finish += 1
iparams0 = {"beta": [1/T, "# a # b"], "U": [7, ""], "J": [[0.8, 1.0], ""],}
iparams1 = iparams0
iparams2 = iparams0.copy()
iparams3 = deepcopy(iparams0)
iparams2["beta"] = [10, ""]
iparams1["U"][0] = 6
"""
    params, names = parse(text), executed(text)
    assert params.values == {name: value for name, value in names.items() if name != "deepcopy"}
    assert (params.count("finish"), params.number(0, "J"), params.count("recomputeEF")) == (10, 0.9, 1)


@pytest.mark.parametrize(
    "line",
    [
        "finish = int(input())",
        "finish = 9**9**9**9",
        "finish = 1/0",
        "finish = 'many'",
        "finish = [1] * 10**12",
        "finish = unknown",
        "if True: finish = 3",
        "finish = (",
        "iparams0.update({})",
        "iparams0 = {'beta': 20}",
        "iparams0 = {'beta': [-1, '']}",
    ],
)
def test_what_cannot_be_worked_out_names_its_line(line):
    with pytest.raises(InputError, match=r"params.dat:2: "):
        params = parse(f"cc = 1e-5\n{line}\n")
        _ = params.count("finish"), params.beta_per_eV


def test_code_in_a_setting_that_does_not_matter_is_neither_run_nor_an_error(tmp_path):
    call = f"open({str(tmp_path / 'ran')!r}, 'w')"
    assert parse(f"x = {call}\niparams0 = {{'exe': [{call}, ''], 'beta': [5, '']}}").beta_per_eV == 5
    assert not (tmp_path / "ran").exists()


LINES = [
    "finish = 7  # é",
    "a = 1; finish = 8",
    "finish = (\n9)",
    "b = finish = 3",
    "# finish = 1",
    "c = 2",
    "",
]


@given(st.lists(st.sampled_from(LINES), max_size=4), st.sampled_from(["\n", "\r\n"]))
def test_an_edit_changes_only_its_names_and_is_undone_to_the_byte(lines, newline):
    params = parse(newline.join(lines))
    changes = {"finish": 2, "GoodGuess": True}
    edited = params.edited(changes, "tool")
    assert executed(edited) == executed(params.content) | changes
    assert Params(edited, params.path).undone("tool").content == params.content
