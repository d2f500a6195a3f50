import numpy as np
import pytest

import fake_edmft
from edmft_fixtures import NOMINAL_EV, indmfl_text, write_run
from libsigio.codes import edmft
from libsigio.dmft.runs import Start
from libsigio.errors import InputError
from libsigio.storage.changes import replace_keeping


def apply(folder, mu_eV=14.0, relax=True, cold=False):
    target = edmft.read_target(folder)
    sigma_eV = fake_edmft.exact_sigma_eV(target.omega_eV, len(target.double_counting_eV), 12)
    files, notes = target.files(None if cold else Start(sigma_eV, target.double_counting_eV, mu_eV), relax)
    replace_keeping(folder, files)
    return sigma_eV, files, " ".join(notes)


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_warm_start_is_at_its_answer_from_the_first_solve(tmp_path):
    write_run(tmp_path, finished=False, finish=3)
    replace(tmp_path / "params.dat", "max_dmft_iterations = 1\nmax_lda_iterations = 100\n", "")
    sigma_eV, files, notes = apply(tmp_path)
    assert list(files)[-1] == "EF.dat"
    assert float(files["EF.dat"]) == 14
    assert "max_lda_iterations is raised" in notes
    assert abs(fake_edmft.read_sig_inp(tmp_path / "sig.inp")[1] - sigma_eV).max() < 1e-13
    assert not np.loadtxt(tmp_path / "sig.inp")[-1, 1::2].any()
    fake_edmft.run(tmp_path)
    solves = edmft.read_history(tmp_path).solves
    assert [solve.number for solve in solves] == [1, 2]
    assert solves[0].n_imp == pytest.approx(solves[0].n_lat, abs=1e-5)


def test_lanio2s_own_result_is_written_back_as_edmft_wrote_it(shared, copy_of):
    folder = copy_of("edmft/LaNiO2_500K")
    with pytest.raises(InputError, match="left alone"):
        edmft.read_target(folder)
    (folder / "info.iterate").unlink()
    with pytest.raises(InputError, match="left alone"):
        edmft.read_target(folder)
    for path in folder.glob("sig.inp.*"):
        path.unlink()
    found, target = edmft.read_sigma(folder), edmft.read_target(folder)
    assert (target.setup, target.double_counting_fixed) == (found.setup, False)
    files, _ = target.files(Start(found.sigma_eV, target.double_counting_eV, None), False)
    ours, theirs = files["sig.inp"].splitlines(), (folder / "sig.inp").read_bytes().splitlines()
    assert ours[:2] == theirs[:2]
    assert abs(np.loadtxt(ours) - np.loadtxt(theirs)).max() < 1e-13
    assert files["params.dat"] == (folder / "params.dat").read_bytes()


@pytest.mark.parametrize(
    ("beta", "nom", "rows"), [(2.32, 30, 110), (23.2, 30, 1107), (50, 30, 2387), (2.32, 109, 111)]
)
def test_the_grid_is_edmfts_own_at_the_temperature_of_params(tmp_path, beta, nom, rows):
    write_run(
        tmp_path, finished=False, settings=f'iparams0["beta"][0] = {beta}\niparams0["nom"][0] = {nom}\n'
    )
    assert edmft.read_target(tmp_path).omega_eV == pytest.approx((2 * np.arange(rows) + 1) * np.pi / beta)


def test_nominal_double_counting_is_per_impurity(tmp_path):
    settings = 'iparams1["Ud"] = [4, ""]\niparams1["dDC"] = [[0, 0.5], ""]\n'
    target = edmft.read_target(
        write_run(tmp_path, finished=False, impurities=2, degenerate=True, settings=settings)
    )
    assert target.double_counting_fixed
    assert target.double_counting_eV == pytest.approx(NOMINAL_EV - np.array([0, 0, 5.5, 5]))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder: (folder / "projectorw.dat").unlink(), "projectorw.dat"),
        (lambda folder: replace(folder / "case.indmfl", "5 30 1 5", "0 0 1 5"), "band window"),
        (lambda folder: replace(folder / "params.dat", "DCs", "recomputeEF = 0\nDCs"), "never be corrected"),
    ],
)
def test_a_predicted_mu_that_could_do_harm_is_not_written_and_not_left(tmp_path, spoil, words):
    apply(write_run(tmp_path, finished=False))
    spoil(tmp_path)
    assert words in apply(tmp_path)[2]
    assert not (tmp_path / "EF.dat").exists()


@pytest.mark.parametrize("own_mu", [None, b" 13.5\n"])
def test_a_cold_start_undoes_warm_ones(tmp_path, own_mu):
    params = (write_run(tmp_path, finished=False) / "params.dat").read_bytes()
    if own_mu:
        (tmp_path / "EF.dat").write_bytes(own_mu)
    apply(tmp_path, mu_eV=14)
    apply(tmp_path, mu_eV=15)
    assert apply(tmp_path, cold=True)[1]["EF.dat"] == own_mu
    assert (tmp_path / "params.dat").read_bytes() == params
    assert abs(edmft.read_sigma(tmp_path).sigma_eV - NOMINAL_EV).max() < 1e-12


def test_good_guess_never_takes_the_only_cycle(tmp_path):
    _, files, notes = apply(write_run(tmp_path, finished=False, finish=1))
    assert b"GoodGuess" not in files["params.dat"]
    assert "not relaxed" in notes


def test_a_cold_magnetic_start_keeps_the_users_splitting(tmp_path):
    write_run(tmp_path, finished=False, magnetic=True, degenerate=True)
    assert "spins start equal" in apply(tmp_path, cold=True)[2]
    _, rest = (tmp_path / "sig.inp").read_text().split("\n", 1)
    (tmp_path / "sig.inp").write_text("# s_oo= [24, 24, 26, 26]\n" + rest)
    apply(tmp_path, cold=True)
    assert edmft.read_sigma(tmp_path).sigma_eV[:, 0] == pytest.approx([24, 24, 26, 26])


def test_static_shifts_and_projected_out_orbitals_survive(tmp_path):
    write_run(tmp_path, finished=False, degenerate=True)
    (tmp_path / "case.indmfl").write_text(indmfl_text([0], [np.diag([-1, -1, 2, 2, 3])]))
    (tmp_path / "case.indmfi").unlink()
    rows = (tmp_path / "sig.inp").read_text().split("\n", 2)[2]
    (tmp_path / "sig.inp").write_text("# s_oo= [9, 20, -2000]\n# Edc= [8, 21, -2000]\n" + rows)
    sigma_eV, files, _ = apply(tmp_path)
    header = {}
    exec(b"\n".join(line[1:].strip() for line in files["sig.inp"].splitlines()[:2]), {}, header)
    assert header == {"s_oo": [9, sigma_eV[0, -1].real, -2000], "Edc": [8, pytest.approx(NOMINAL_EV), -2000]}


def test_a_folder_with_a_log_or_a_saved_solve_is_left_alone(tmp_path):
    write_run(tmp_path, finish=2)
    for sign in ("info.iterate", "sig.inp.1.1", "sig.inp.2.1"):
        with pytest.raises(InputError, match=rf"there is {sign}\), so it is left alone"):
            edmft.read_target(tmp_path)
        (tmp_path / sign).unlink()
    assert edmft.read_target(tmp_path).setup == edmft.read_setup(tmp_path)


def test_an_exact_double_counting_is_the_files_own_and_a_result_is_written_back_unchanged(tmp_path):
    write_run(tmp_path, finished=False, degenerate=True, settings="DCs = 'exactd'\n")
    omega_eV = (2 * np.arange(50) + 1) * np.pi / 5
    sigma_eV = fake_edmft.exact_sigma_eV(omega_eV, 2, 12)
    fake_edmft.write_sig_inp(tmp_path / "sig.inp", omega_eV, sigma_eV, [23.5, 24.25])
    target = edmft.read_target(tmp_path)
    assert (target.setup.double_counting, target.setup.interaction) == ("exactd", "ising")
    assert (target.double_counting_eV.tolist(), target.double_counting_fixed) == ([23.5, 24.25], False)
    files, _ = target.files(Start(sigma_eV, target.double_counting_eV, None), False)
    ours, theirs = files["sig.inp"].splitlines(), (tmp_path / "sig.inp").read_bytes().splitlines()
    assert ours[:2] == theirs[:2] and abs(np.loadtxt(ours) - np.loadtxt(theirs)).max() < 1e-13
    assert files["params.dat"] == (tmp_path / "params.dat").read_bytes()
