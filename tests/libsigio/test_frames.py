import gzip

import ase.io
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import toy
from crystals import rattled_feo
from libsigio.errors import InputError
from libsigio.frames import format_frame, parse_frames, read_frames
from libsigio.structure import Structure, frame_axes, structure_hash

CLEAN = '2\nLattice="3 0 0 0 3 0 0 0 3" Properties=species:S:1:pos:R:3 id=007\nFe 0 0 0\nO 1.5 1.5 1.25\n'


@pytest.mark.parametrize("name", ["a.extxyz", "a.xyz.gz", "POSCAR", "a.traj"])
def test_what_ase_writes_is_read(tmp_path, name):
    structure = rattled_feo(1)
    ase.io.write(tmp_path / name, toy.atoms_of(structure))
    (frame,) = read_frames(tmp_path / name)
    assert (frame.id, structure_hash(frame.structure)) == ("0", structure_hash(structure))


def test_ase_reads_what_is_written(tmp_path):
    structure, forces = rattled_feo(2), np.array([[1.0, 2, 3], [-1, -2, -3]])
    (tmp_path / "a.extxyz").write_text(format_frame(structure, {"energy": -1.5, "note": 'a "b" c'}, forces))
    atoms = ase.io.read(tmp_path / "a.extxyz")
    assert (atoms.get_potential_energy(), atoms.info["note"]) == (-1.5, 'a "b" c')
    np.testing.assert_allclose(atoms.get_forces(), forces)
    np.testing.assert_allclose(atoms.positions, structure.positions)


@given(st.text(st.characters(categories=["L", "N", "P", "S"]) | st.just(" "), min_size=1))
def test_any_id_comes_back(identity):
    assert parse_frames(format_frame(rattled_feo(0), {"id": identity}), "a")[0].id == identity


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        f"\n{CLEAN}\n\n".encode(),
        CLEAN.rstrip().encode(),
        CLEAN.upper().encode(),
        CLEAN.replace("1.25", "0.125D+01").replace("Fe ", "Fe\t").encode(),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
    ids=["windows", "byte-order mark", "blank lines", "no line end", "upper", "fortran", "gzip"],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "a.xyz").write_bytes(content)
    (frame,) = read_frames(tmp_path / "a.xyz")
    assert (frame.id, frame.structure) == ("007", parse_frames(CLEAN, "a")[0].structure)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN[:-16], "cut off"),
        (CLEAN.replace("Lattice", "Cell"), "not periodic"),
        (CLEAN.replace("id=", 'pbc="T T F" id='), "not periodic"),
        (CLEAN.replace("1.25", "nan"), "not finite"),
        (CLEAN.replace("Fe", "Xx"), "not an element"),
        (CLEAN.replace(" 1.25", ""), "columns"),
    ],
)
def test_a_bad_frame_is_named_and_the_good_one_kept(text, cause):
    errors = []
    assert len(parse_frames(CLEAN + text, "a.xyz", errors.append)) == 1
    assert errors[0].where.startswith("a.xyz:5") and cause in errors[0].cause


def test_a_python_file_is_not_run(tmp_path):
    (tmp_path / "a.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError):
        read_frames(tmp_path / "a.py")
    assert not (tmp_path / "ran").exists()


@given(st.integers(0, 999))
def test_the_hash_and_wien2ks_frame_follow_a_rotation(seed):
    before, turn = rattled_feo(seed), Rotation.random(rng=seed).as_matrix()
    after = Structure.of(before.symbols, before.cell @ turn, (before.positions + before.cell[1]) @ turn)
    assert structure_hash(before) == structure_hash(after) != structure_hash(rattled_feo(seed + 1))
    cell = after.cell @ frame_axes(after, "wien2k").T
    assert abs(np.tril(cell, -1)).max() < 1e-12 and (np.diag(cell) > 0).all()
