import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from libsigio.codes import dmftwdft
from libsigio.errors import InputError

HEADER = "  # # DMFT  Nd_latt   Nd_imp (Sigoo-Vdc)_latt  (Sigoo-Vdc)_imp  TOT_E(Tr(SigG))  TOT_E(EPOT_imp)\n"
LOG = HEADER + "1 1 8.25 8.0 1.5 1.6 -70.0 -68.0 0.0\n2 1 8.125 8.0 1.5 1.6 -69.0 -67.5 0.1\n"
TOML = """[p]
atomnames = ["Ni", "O"]
cor_at = [["Ni2", "Ni1"]]
cor_orb = [[["d_z2", "d_x2y2"], ["d_xz", "d_yz", "d_xy"]]]
U = [5.0]
J = [1]
dc_type = 3
"""
PYTHON = """open("executed", "w")
p = {"nspin": 2, "cor_at": [["Ni1"], ["Ni2"]], "cor_orb": [[["d_z2"]], [["d_xy"]]], "q": [2 * 12],
     "U": [5.0, 5.0], "J": [1.0, 0.9]}
p["U"] = [5.0, 6.0]
"""


def sigma_text(n_components=2, kt_eV=0.1):
    """Component c is 30 + c + 1 / (iω), on four frequencies."""
    lines = [
        f"# nom,ncor_orb= 4 {n_components}",
        f"# T= {kt_eV}",
        "# s_oo-Vdc= " + " ".join(str(c + 1.0) for c in range(n_components)),
        f"# s_oo= {[30.0 + c for c in range(n_components)]}",
        f"# Vdc= {[29.0] * n_components}",
    ]
    lines += [f"{w:.12e}" + f" 0.0 {-1 / w:.12e}" * n_components for w in np.pi * 0.1 * np.arange(1, 8, 2)]
    return "\n".join(lines) + "\n"


@pytest.fixture
def run(tmp_path):
    for name, text in {"sig.inp": sigma_text(), "INFO_ITER": LOG, "DMFT_mu.out": " 7.5\n"}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_lanio3_self_energy(shared):
    folder = shared / "edmft/dmftwdft_LaNiO3"
    sigma = dmftwdft.read_sigma(folder)
    assert sigma.sigma_eV.shape == (2, 1432)
    assert sigma.sigma_eV[0, 0] == pytest.approx(34.051435 - 0.211768 - 0.133756j, abs=2e-6)
    assert sigma.double_counting_eV == pytest.approx([32.554094] * 2)
    assert (sigma.setup.beta_per_eV, sigma.mu_eV) == pytest.approx((30, 7.922172))
    assert sigma.setup.blocks == []
    assert dmftwdft.read_sigma(folder / "sig.inp.10.1").mu_eV is None


def test_lanio3_is_within_tolerance_from_the_ninth_of_thirty_solves(shared):
    solves = dmftwdft.read_history(shared / "edmft/dmftwdft_LaNiO3").solves
    outside = [s.number for s in solves if abs(s.n_lat[0] - s.n_imp[0]) >= 0.05]
    assert (len(solves), outside) == (30, [2, 3, 4, 5, 6, 7, 8])
    assert np.abs(np.diff([s.energy_eV for s in solves[7:]])).max() < 0.04


def test_only_its_own_files_are_claimed_among_the_real_ones(shared):
    root = shared / "edmft"
    claimed = {path for path in root.rglob("*") if dmftwdft.claims(path)}
    run = root / "dmftwdft_LaNiO3"
    assert claimed == {run, *run.iterdir(), root / "odd_headers/zero_start.sig.inp"}
    assert (dmftwdft.read_sigma(root / "odd_headers/zero_start.sig.inp").sigma_eV == 34).all()


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
        lambda text: text.replace("e-", "D-").replace("e+", "D+").encode(),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_encodings_give_the_closed_form(tmp_path, encode):
    sigma_file, log = tmp_path / "a", tmp_path / "b"
    sigma_file.write_bytes(encode(sigma_text()))
    log.write_bytes(encode(LOG))
    assert dmftwdft.claims(sigma_file) and dmftwdft.claims(log)
    sigma = dmftwdft.read_sigma(sigma_file)
    assert sigma.sigma_eV == pytest.approx(np.array([[30], [31]]) + 1 / (1j * sigma.omega_eV))
    assert [(s.n_lat, s.n_imp) for s in dmftwdft.read_history(log).solves] == [
        ((8.25,), (8,)),
        ((8.125,), (8,)),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (sigma_text().rsplit("\n", 2)[0], "3 rows of 5 numbers"),
        (sigma_text(kt_eV=0.2), "T = 0.2"),
        (sigma_text().replace("3.14159", "-3.14159"), "real axis"),
        (sigma_text().replace("[30.0, 31.0]", "[30.0]"), "sig.inp:4: expected 2"),
        (sigma_text().replace("[29.0, 29.0]", "exit()"), "sig.inp:5: expected 2"),
        (sigma_text().replace("# Vdc=", "#"), "no Vdc line"),
        (sigma_text().replace(" 0.0 ", " nan ", 1), "sig.inp:6: a value is not finite"),
    ],
)
def test_bad_self_energies_are_refused(run, text, message):
    (run / "sig.inp").write_text(text)
    with pytest.raises(InputError, match=message):
        dmftwdft.read_sigma(run)


@given(st.integers(len(HEADER), 2 * len(LOG)))
def test_a_restarted_log_cut_anywhere_gives_its_whole_rows(tmp_path_factory, size):
    text = (LOG + LOG)[:size]
    log = tmp_path_factory.mktemp("cut") / "INFO_ITER"
    log.write_text(text)
    solves = dmftwdft.read_history(log).solves
    *ended, last = text.split("\n")
    # Without its line end, a row counts only if the one before shows that it is whole.
    count = sum("#" not in line for line in ended) + (last == LOG.splitlines()[-1])
    assert [(s.number, s.energy_eV) for s in solves] == [(1, -68), (2, -67.5), (3, -68), (4, -67.5)][:count]


def test_only_the_final_state_belongs_to_the_run(run):
    (run / "sig.inp.1.1").write_text(sigma_text())
    assert dmftwdft.run_of(run) == dmftwdft.run_of(run / "sig.inp") == run
    assert dmftwdft.run_of(run / "sig.inp.1.1") is None
    assert dmftwdft.read_sigma(run / "sig.inp").mu_eV == 7.5
    (run / "INFO_ITER").unlink()
    assert dmftwdft.run_of(run / "sig.inp") is None
    assert dmftwdft.read_history(run).solves == []


def test_a_run_is_found_in_the_launchers_subfolder(run):
    names = list(run.iterdir())
    (run / "DMFT").mkdir()
    for file in names:
        file.rename(run / "DMFT" / file.name)
    assert dmftwdft.claims(run) and not dmftwdft.read_history(run).ended
    (run / "DMFT/INFO_TIME").write_text("Calculation Ends at noon\n")
    assert dmftwdft.read_history(run).ended
    assert dmftwdft.read_sigma(run).mu_eV == 7.5


def test_the_input_gives_the_layout(run):
    (run / "input.toml").write_text(TOML)
    setup = dmftwdft.read_setup(run)
    assert [(b.atoms, b.element, b.U_eV, b.J_eV) for b in setup.blocks] == [
        ([1], "Ni", 5, 1),
        ([0], "Ni", 5, 1),
    ]
    assert np.diag(setup.blocks[1].components).tolist() == [1, 1, 2, 2, 2]
    assert (setup.double_counting, dmftwdft.read_history(run).n_sites) == ("nominal", 2)
    (run / "sig.inp").write_text(sigma_text(3))
    with pytest.raises(InputError, match="3 components and the input beside it 2"):
        dmftwdft.read_sigma(run)


def test_a_python_input_is_read_without_running_it(run, monkeypatch):
    monkeypatch.chdir(run)
    (run / "INPUT.py").write_text(PYTHON)
    (run / "sig.inp").write_text(sigma_text(4))
    blocks = dmftwdft.read_setup(run).blocks
    assert [(b.spin, b.components[0][0], b.U_eV) for b in blocks] == [
        ("up", 1, 5),
        ("down", 2, 5),
        ("up", 3, 6),
        ("down", 4, 6),
    ]
    assert not (run / "executed").exists()
    # The log has the first impurity alone, so it cannot show that the worst one has converged.
    assert dmftwdft.read_history(run).solves[0].n_lat == ()
    (run / "INPUT.py").write_text(PYTHON + 'p["U"] = 2 * [4.0]\n')
    assert dmftwdft.read_setup(run).blocks == []


def test_labels_hold_the_solvers_energy_and_no_forces(run):
    labels = dmftwdft.read_labels(run)
    assert (labels.energy_eV, labels.energy_kind, labels.forces_eV_per_A) == (-67.5, "internal", None)
    (run / "INFO_ITER").write_text(HEADER)
    with pytest.raises(InputError, match="no results"):
        dmftwdft.read_labels(run)


@pytest.mark.parametrize("function", [dmftwdft.read_target, dmftwdft.open_job])
def test_runs_cannot_be_started(run, function):
    with pytest.raises(InputError, match="DMFTwDFT"):
        function(run)


def test_the_header_gives_the_double_counting_and_temperature_and_a_numbered_copy_has_no_mu(run):
    (run / "sig.inp.1.1").write_text(sigma_text())
    sigma = dmftwdft.read_sigma(run / "sig.inp.1.1")
    assert (sigma.double_counting_eV.tolist(), sigma.setup.beta_per_eV) == ([29, 29], 10)
    assert (sigma.mu_eV, sigma.setup.blocks) == (None, [])
