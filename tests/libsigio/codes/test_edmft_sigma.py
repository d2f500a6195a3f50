import gzip
import re
import shutil

import numpy as np
import pytest

from edmft_fixtures import (
    D_ORBITALS,
    QUARTER_TURN,
    SCREW_AXES,
    indmfl_text,
    matrix_text,
    screw_struct_text,
    write_run,
)
from fake_edmft import exact_mu_eV, exact_sigma_eV, write_sig_inp
from libsigio.codes import edmft
from libsigio.dmft.orbitals import real_harmonics
from libsigio.errors import InputError

D_NAMES = ["z^2", "x^2-y^2", "xz", "yz", "xy"]


def edit(path, change):
    path.write_text(change(path.read_text()))


def test_lanio2_folder(shared):
    found = edmft.read_sigma(shared / "edmft/LaNiO2_500K")
    setup, (block,) = found.setup, found.setup.blocks
    assert (setup.beta_per_eV, setup.interaction, setup.double_counting) == (23.2, "full", "exactd")
    assert (setup.subspace, setup.structure.symbols) == ("projector 5", ["La", "Ni", "O", "O"])
    assert (block.atoms, block.element, block.U_eV, block.J_eV, block.orbitals) == ([1], "Ni", 7, 1, D_NAMES)
    assert np.abs(block.harmonics).tolist() == np.eye(5)[[2, 4, 3, 1, 0]].tolist()
    assert block.axes == np.eye(3).tolist()
    assert found.mu_eV == pytest.approx(9.983573, abs=1e-6)
    assert found.double_counting_eV == pytest.approx(np.loadtxt(shared / "edmft/LaNiO2_500K/Edc.dat"))


def test_three_conventions_give_the_solvers_own_self_energy(shared):
    folder = shared / "edmft/LaNiO2_500K"
    table = np.loadtxt(folder / "imp.0/Sig.out.7.1")
    for name in ("sig.inp", "sig.inp.7.1", "imp.0/sig.out", "imp.0/Sig.out.7.1"):
        found = edmft.read_sigma(folder / name)
        assert abs(found.sigma_eV - (table[:, 1::2] + 1j * table[:, 2::2]).T).max() < 1e-12
        assert (found.mu_eV is not None) == (name == "sig.inp")
        assert (found.double_counting_eV is None) == ("Sig" in name)
        assert bool(found.setup.blocks) == name.startswith("sig.inp")


def test_every_real_file_is_read_or_refused_with_its_reason(shared):
    refusals = {
        "d_shell_beta100/Sig.out": "real axis",
        "odd_headers/no_s_oo.sig.inp": "no static part",
        "LaNiO2_500K/sig.inp1": "no static part",
        "Fe_5000K_rattled/sigma_dynamic.npz": "no static part",
    }
    for path in (shared / "edmft").rglob("*.*"):
        name = str(path.relative_to(shared / "edmft"))
        if path.is_dir() or re.search("dmftwdft|zero_start", name):
            continue
        assert edmft.claims(path) == (path.suffix not in (".md", ".extxyz")), name
        if name not in refusals and re.search(r"[sS]ig\.", path.name):
            assert edmft.read_sigma(path).sigma_eV[0].imag.max() < 0
        elif edmft.claims(path):
            with pytest.raises(InputError, match=refusals.get(name, "it holds no self-energy")):
                edmft.read_sigma(path)


def test_a_lone_iron_file_has_no_layout(shared):
    path = shared / "edmft/Fe_5000K_md/0_sig.dat"
    found = edmft.read_sigma(path)
    assert (found.setup.blocks, found.setup.structure, found.mu_eV, edmft.run_of(path)) == (
        [],
        None,
        None,
        None,
    )
    assert (found.setup.beta_per_eV, found.sigma_eV.shape) == (2.32, (20, 110))
    assert found.sigma_eV[0, 0] == pytest.approx(25.941913671 + 0.423885125 - 0.298863451j)


def test_cluster_blocks_keep_only_orbitals_with_a_self_energy(shared):
    blocks = edmft.read_sigma(shared / "edmft/cuprate_cluster").setup.blocks
    assert [block.atoms for block in blocks[:4]] == [[0, 2, 4, 6], [1, 3, 5, 7], [0], [1]]
    assert blocks[0].components == [[1, 2, 2, 3], [2, 1, 3, 2], [2, 3, 1, 2], [3, 2, 2, 1]]
    assert (blocks[0].harmonics, blocks[0].orbitals) == (None, ["x2y2-loc"] * 4)
    assert (blocks[9].components, blocks[9].orbitals) == ([[4, 0], [0, 5]], D_NAMES[:2])


def test_magnetic_degenerate_run_with_two_impurities(tmp_path):
    options = {"impurities": 2, "degenerate": True, "magnetic": True, "settings": 'iparams1["U"][0] = 4\n'}
    found = edmft.read_sigma(write_run(tmp_path, finish=20, **options))
    summary = [(b.atoms, b.spin, b.U_eV, np.diag(b.components).tolist()) for b in found.setup.blocks]
    assert summary == [
        ([0], "up", 5, [1, 1, 2, 2, 2]),
        ([0], "down", 5, [3, 3, 4, 4, 4]),
        ([1], "up", 4, [5, 5, 6, 6, 6]),
        ([1], "down", 4, [7, 7, 8, 8, 8]),
    ]
    assert found.setup.blocks[0].orbitals == D_NAMES
    assert (found.setup.spin_polarised, found.setup.double_counting) == (True, "nominal nf0=6")
    assert abs(found.sigma_eV - exact_sigma_eV(found.omega_eV, 8, 12)).max() < 1e-5
    assert found.mu_eV == pytest.approx(exact_mu_eV(12), abs=1e-5)


def test_axes_follow_the_bonds_of_equivalent_atoms(shared, tmp_path):
    """Rutile's two Cr octahedra differ by a quarter turn, and a local axis points at an oxygen of each."""
    shutil.copyfile(shared / "edmft/wien2k/CrO2-sp.struct", tmp_path / "case.struct")
    turned = [[0, 0, 1], [0.5**0.5, 0.5**0.5, 0], [-(0.5**0.5), 0.5**0.5, 0]]
    for axes, apical in ((None, 0), (turned, 2)):
        (tmp_path / "case.indmfl").write_text(indmfl_text([0, 1], [np.diag([1, 2, 3, 4, 5])] * 2, axes))
        setup = edmft.read_setup(tmp_path)
        for block in setup.blocks:
            bond_A = np.array(block.axes[apical]) * 0.3 * 2**0.5 * setup.structure.cell[0, 0]
            end = (setup.structure.positions[block.atoms[0]] + bond_A) @ np.linalg.inv(setup.structure.cell)
            misses = end - setup.structure.fractional[2:]
            assert abs(misses - misses.round()).max(axis=1).min() < 1e-6


def test_mixed_orbitals_agree_with_scipys_spherical_harmonics(tmp_path):
    from scipy.special import sph_harm_y

    rng = np.random.default_rng(3)
    transformation = np.linalg.qr(rng.normal(size=(5, 5)))[0] @ D_ORBITALS
    write_run(tmp_path, finished=False)
    (tmp_path / "case.indmfl").write_text(indmfl_text([0], [np.diag([1, 2, 3, 4, 5])], None, transformation))
    polar, azimuth = rng.uniform(0, 3, (2, 9))
    points = np.column_stack(
        [np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)]
    )
    theirs = transformation @ np.array([sph_harm_y(2, m, polar, azimuth) for m in range(-2, 3)])
    ours = np.array(edmft.read_setup(tmp_path).blocks[0].harmonics) @ real_harmonics(2, points).T
    assert ours * (15 / 16 / np.pi) ** 0.5 == pytest.approx(theirs.real, abs=1e-6)


def test_complex_orbitals_have_no_harmonics(tmp_path):
    write_run(tmp_path, finished=False)
    (tmp_path / "case.indmfl").write_text(indmfl_text([0], [np.diag([1, 2, 3, 4, 5])], None, np.eye(5)))
    assert edmft.read_setup(tmp_path).blocks[0].harmonics is None


def test_static_shifts_have_a_header_entry_and_no_columns(tmp_path):
    write_run(tmp_path, finished=False, degenerate=True)
    (tmp_path / "case.indmfl").write_text(indmfl_text([0], [np.diag([-1, -1, 2, 2, 3])]))
    (tmp_path / "case.indmfi").unlink()
    edit(
        tmp_path / "sig.inp",
        lambda text: "# s_oo= [9, 20, 30]\n#  Edc= [8,21,31,] # eV\n" + text.split("\n", 2)[2],
    )
    found = edmft.read_sigma(tmp_path)
    assert (found.sigma_eV[:, 0].tolist(), found.double_counting_eV.tolist()) == ([20, 30], [21, 31])
    assert found.setup.blocks[0].components == np.diag([1, 1, 2]).tolist()
    assert found.setup.blocks[0].orbitals == D_NAMES[2:]
    with pytest.raises(InputError, match="static shifts"):
        edmft.read_sigma((tmp_path / "sig.inp").rename(tmp_path / "alone"))


@pytest.mark.parametrize(
    "change",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\n\n"),
        lambda data: re.sub(rb"(\d)e([+-])", rb"\1D\2", data),
        lambda data: data.rstrip(),
    ],
)
def test_other_spellings_of_a_run_read_the_same(tmp_path, change):
    before = edmft.read_sigma(write_run(tmp_path, finish=2))
    for path in tmp_path.iterdir():
        path.write_bytes(change(path.read_bytes()))
    after = edmft.read_sigma(tmp_path)
    assert (after.setup, after.mu_eV) == (before.setup, before.mu_eV)
    assert (after.sigma_eV == before.sigma_eV).all()


def test_compressed_and_binary_files(tmp_path):
    source = write_run(tmp_path / "run", finish=2) / "sig.inp"
    (packed := tmp_path / "any.gz").write_bytes(gzip.compress(source.read_bytes()))
    (noise := tmp_path / "noise").write_bytes(np.random.default_rng(0).bytes(9000))
    assert (edmft.claims(packed), edmft.claims(noise), edmft.claims(tmp_path)) == (True, False, False)
    assert (edmft.read_sigma(packed).sigma_eV == edmft.read_sigma(source).sigma_eV).all()


def without_row(text, row):
    lines = text.splitlines(keepends=True)
    del lines[row]
    return "".join(lines)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("sig.inp", lambda text: without_row(text, -1), "cut off"),
        ("sig.inp", lambda text: text[:-2], "cut off"),
        ("sig.inp", lambda text: text[:-90], "cut off"),
        ("sig.inp", lambda text: "", "no rows"),
        ("sig.inp", lambda text: without_row(text, 50), "row 49 .* rows are missing"),
        ("sig.inp", lambda text: without_row(text, 1), "lacks an Edc"),
        ("sig.inp", lambda text: text.split("\n", 2)[2], "no static part"),
        ("sig.inp", lambda text: text.replace("[25.175", "[nan"), "sig.inp:2: Edc is not a list"),
        (
            "params.dat",
            lambda text: text.replace('[5.0, "# 1', '[5.1, "# 1'),
            "beta = 5 and params.dat has 5.1",
        ),
        ("EF.dat", lambda text: "1 2", "exactly one"),
        ("case.indmfl", lambda text: text[:-40], "indmfl:.*expected"),
        ("case.indmfl", lambda text: text.replace("\n1 1 0", "\n2 1 0"), "names atom 2"),
        ("case.indmfl", lambda text: text.replace("0 0 0 0 5", "0 0 0 0 4"), "has 5 components .* needs 4"),
    ],
)
def test_faults_are_named(tmp_path, name, change, words):
    edit(write_run(tmp_path, finish=2) / name, change)
    with pytest.raises(InputError, match=words):
        edmft.read_sigma(tmp_path)


def test_a_greens_function_under_the_solvers_header_is_refused(tmp_path):
    omega_eV = (2 * np.arange(300) + 1) * np.pi / 10
    green = 1 / (1j * omega_eV - 2)
    np.savetxt(tmp_path / "Gf.out", np.column_stack([omega_eV, green.real, green.imag]), header="nf=1 mu=2")
    with pytest.raises(InputError, match="Green's function"):
        edmft.read_sigma(tmp_path / "Gf.out")


def test_input_files_give_the_setup_of_their_run(tmp_path):
    setup = edmft.read_sigma(write_run(tmp_path, finished=False)).setup
    (tmp_path / "sig.inp").unlink()
    for name in (".", "params.dat", "case.struct", "case.indmfl"):
        assert edmft.claims(tmp_path / name)
        assert edmft.read_setup(tmp_path / name) == setup
    lone = edmft.read_setup((tmp_path / "case.struct").rename(tmp_path / "other.struct"))
    assert (lone.structure, lone.blocks, lone.beta_per_eV) == (setup.structure, [], None)


def test_only_a_runs_final_file_stands_for_the_run(tmp_path):
    run = write_run(tmp_path / "run", finish=2)
    write_sig_inp(tmp_path / "sig.inp", np.array([1.0, 3, 5]), np.zeros((1, 3), complex), [0])
    paths = [run, run / "sig.inp", run / "sig.inp.1.1", tmp_path / "sig.inp", tmp_path]
    assert [edmft.run_of(path) for path in paths] == [run, run, None, None, None]


# All 95 frequencies below 300 eV at beta = 2.
OMEGA_EV = (2 * np.arange(95) + 1) * np.pi / 2
SIGMA_EV = exact_sigma_eV(OMEGA_EV, 2, 12)
STATIC_EV, COUNTED_EV = SIGMA_EV[:, -1:].real, np.array([[24.0], [25.5]])
HEADER = f"s_oo= {STATIC_EV.ravel().tolist()}\nEdc= {COUNTED_EV.ravel().tolist()}"
SOLVER_HEADER = "nf=6.1 mu=30.5 T=0.5 mom=[3.0,3.1,]"


def write_table(path, columns_eV, header="", omega_eV=OMEGA_EV):
    np.savetxt(path, np.column_stack([omega_eV, columns_eV.T.copy().view(float)]), header=header)
    return path


@pytest.mark.parametrize(
    ("name", "removed_eV", "header"),
    [
        ("sig.inp", STATIC_EV, HEADER),
        ("7_sig.dat", STATIC_EV, HEADER),
        ("sig.out", COUNTED_EV, HEADER),
        ("Sig.out.3.1", 0, SOLVER_HEADER),
    ],
    ids=["sig.inp", "any name", "sig.out", "Sig.out"],
)
def test_a_lone_file_of_each_convention_gives_the_whole_self_energy(tmp_path, name, removed_eV, header):
    found = edmft.read_sigma(path := write_table(tmp_path / name, SIGMA_EV - removed_eV, header))
    assert abs(found.sigma_eV - SIGMA_EV).max() < 1e-12
    assert (found.setup.beta_per_eV, found.setup.blocks, found.setup.structure) == (2, [], None)
    assert (found.mu_eV, edmft.run_of(path), edmft.read_setup(path)) == (None, None, found.setup)
    if header == HEADER:
        assert found.double_counting_eV.tolist() == [24, 25.5]
    else:
        assert found.double_counting_eV is None


@pytest.mark.parametrize(
    ("name", "header", "omega_eV", "words"),
    [
        ("Sig.out", SOLVER_HEADER, np.linspace(-4, 6, 95), r"real axis \(-4 to 6 eV"),
        ("sig.inp1", "", [*OMEGA_EV[:-1], 5000], "scratch copy"),
        ("sig.inp", f"# {SOLVER_HEADER}", OMEGA_EV, "no static part"),
        ("table", "", OMEGA_EV, "no static part"),
    ],
    ids=["real axis", "scratch copy", "solver's header", "no header"],
)
def test_a_table_that_only_looks_like_a_self_energy_is_refused(tmp_path, name, header, omega_eV, words):
    path = write_table(tmp_path / name, SIGMA_EV - STATIC_EV, header, omega_eV)
    assert edmft.claims(path)
    with pytest.raises(InputError, match=words):
        edmft.read_sigma(path)


def test_arrays_of_dynamic_parts_are_told_from_others_and_refused_with_the_remedy(tmp_path):
    np.savez(tmp_path / "a.npz", id=[0], omega=OMEGA_EV, sigma=(SIGMA_EV - STATIC_EV)[None, None])
    np.savez(tmp_path / "b.npz", omega=OMEGA_EV)
    assert edmft.claims(tmp_path / "a.npz") and not edmft.claims(tmp_path / "b.npz")
    with pytest.raises(InputError, match=r"(?s)no static part.*--dynamic"):
        edmft.read_sigma(tmp_path / "a.npz")


def test_a_runs_other_files_say_what_they_are(tmp_path):
    write_run(tmp_path, finish=2)
    for name, kind in {
        "info.iterate": "iteration log",
        "case.struct": "WIEN2k structure",
        "case.scf": "energies and forces",
        "case.indmfl": "correlated orbitals",
        "params.dat": "settings",
        "EF.dat": "chemical potential",
        "case.in2": "working files",
    }.items():
        with pytest.raises(InputError, match=f"{kind}, it holds no self-energy"):
            edmft.read_sigma(tmp_path / name)
    copy = edmft.read_sigma(tmp_path / "sig.inp.1.1")
    assert (copy.mu_eV, copy.setup) == (None, edmft.read_setup(tmp_path))


GIVEN_AXES = np.array([[0.8, 0, -0.6], [0, 1, 0], [0.6, 0, 0.8]])


@pytest.mark.parametrize(
    ("locrot", "lines", "first_axes"),
    [
        (0, "", SCREW_AXES),
        (-1, matrix_text(GIVEN_AXES), GIVEN_AXES),
        (-2, matrix_text(GIVEN_AXES), GIVEN_AXES),
        (-3, "1 0 0\n", SCREW_AXES),
        (-4, matrix_text(GIVEN_AXES) + "1 0 0\n", GIVEN_AXES),
    ],
    ids=["the struct file's", "per atom", "per shell", "shifted", "per atom and shifted"],
)
def test_local_axes_turn_with_each_equivalent_atom(tmp_path, locrot, lines, first_axes):
    (tmp_path / "case.struct").write_text(screw_struct_text())
    text = indmfl_text(range(4), [np.diag([1, 2, 3, 4, 5])] * 4)
    (tmp_path / "case.indmfl").write_text(re.sub(r" 1 0\n(2 2 \d\n)", rf" 1 {locrot}\n\g<1>{lines}", text))
    blocks = edmft.read_setup(tmp_path).blocks
    assert [(b.atoms, b.element, b.orbitals) for b in blocks] == [([k], "Fe", D_NAMES) for k in range(4)]
    for turns, block in enumerate(blocks):
        assert block.axes == pytest.approx(first_axes @ np.linalg.matrix_power(QUARTER_TURN, turns).T)
        assert np.abs(block.harmonics) == pytest.approx(np.eye(5)[[2, 4, 3, 1, 0]])


def test_a_cluster_without_a_struct_file_numbers_its_own_atoms(tmp_path):
    """Atoms 5 and 9 share a block, in which only the second orbital of each has a self-energy."""
    sigind = np.zeros((10, 10), int)
    sigind[np.ix_([1, 6], [1, 6])] = [[1, 2], [2, 1]]
    text = "5 30 1 5\n1\n2\n5 1 0\n2 2 1\n9 1 0\n2 2 1\n1 10 2\n1 10 2\n'on site' 'bond'\n"
    transformation = np.kron(np.eye(2), D_ORBITALS).view(float)
    (tmp_path / "case.indmfl").write_text(text + matrix_text(sigind) + matrix_text(transformation))
    write_table(tmp_path / "sig.inp", SIGMA_EV - STATIC_EV, HEADER)
    (block,) = edmft.read_sigma(tmp_path).setup.blocks
    assert (block.atoms, block.components, block.orbitals) == ([0, 1], [[1, 2], [2, 1]], ["on site"] * 2)
    assert (block.element, block.harmonics, block.axes, block.U_eV) == (None,) * 4


def test_vdc_stands_for_edc_and_its_static_part_may_be_the_true_limit(tmp_path):
    omega_eV = (2 * np.arange(300) + 1) * np.pi / 30
    dynamic_eV = 1 / (1j * omega_eV - 1)
    table = np.column_stack([omega_eV, dynamic_eV.real, dynamic_eV.imag])
    np.savetxt(tmp_path / "sig.inpx", table, header="s_oo= [33.3]\nVdc= [31.6]")
    found = edmft.read_sigma(tmp_path / "sig.inpx")
    np.testing.assert_allclose(found.sigma_eV, [33.3 + dynamic_eV])
    assert found.double_counting_eV.tolist() == [31.6]
    np.savetxt(tmp_path / "sig.inpx", table[:9], header="s_oo= [33.3]\nVdc= [31.6]")
    with pytest.raises(InputError, match="cut off"):
        edmft.read_sigma(tmp_path / "sig.inpx")
