"""Each program's files belong to it, and to no program that is asked before it."""

import pytest

from libsigio.codes.registry import CODES, code_of, load_code
from readable import KINDS


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.split()[0] in CODES])
def test_a_file_and_its_folder_go_to_their_own_program(tmp_path, kind):
    path, _ = KINDS[kind](tmp_path / "run")
    owner = kind.split()[0]
    # DMFTwDFT's inputs are read beside its results, and do not stand for the run.
    for place in [path.parent] if path.name in ("input.toml", "INPUT.py") else [path.parent, path]:
        assert code_of(place)[0] == owner
        # It is asked last, so the order alone would hide a false claim.
        assert load_code("solid_dmft").claims(place) == (owner == "solid_dmft")
