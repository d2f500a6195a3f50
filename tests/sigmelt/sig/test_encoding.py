import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import fake_edmft
import toy
from commands import EXAMPLE, records_of, shell
from crystals import rattled_fe, rattled_feo
from edmft_fixtures import write_run
from libsigio.archive import Archive
from libsigio.errors import InputError
from libsigio.legendre import evaluate, matsubara_eV
from sigmelt.sig.collection import entry_of, extend_archive
from sigmelt.sig.encoding.legendre_fit import expand
from sigmelt.sig.sources import Options, encode


def fitted(omega_eV, beta, values_eV):
    expansion = expand(omega_eV, beta, values_eV)
    coefficients_eV = expansion.coefficients_eV(expansion.n_legendre)
    return coefficients_eV, evaluate(coefficients_eV, beta, omega_eV)


@given(st.floats(2, 60), st.integers(0, 999))
def test_poles_are_reproduced_with_their_true_static_limit(beta, seed):
    random, omega_eV = np.random.default_rng(seed), matsubara_eV(beta, int(48 * beta))
    dynamic_eV = random.uniform(0, 3, (2, 4)) @ (1 / (1j * omega_eV - random.uniform(-6, 6, (4, 1))))
    coefficients_eV, values_eV = fitted(omega_eV, beta, 30 + dynamic_eV)
    assert np.linalg.norm(values_eV - 30 - dynamic_eV) < 1.1e-3 * np.linalg.norm(dynamic_eV)
    np.testing.assert_allclose(coefficients_eV[:, 0], 30, atol=5e-3)


def test_noise_is_not_fitted():
    exact_eV = fake_edmft.exact_sigma_eV(toy.OMEGA_EV, 5, 12)
    noise_eV = np.random.default_rng(0).normal(0, 0.03, (*exact_eV.shape, 2)) @ [1, 1j]
    _, values_eV = fitted(toy.OMEGA_EV, toy.BETA, exact_eV + noise_eV)
    # Fitting 25 coefficients freely would keep a quarter of it.
    assert np.linalg.norm(values_eV - exact_eV) < 0.17 * np.linalg.norm(noise_eV)


@pytest.mark.parametrize(
    ("source", "limit"), [("Fe_5000K_md/structures.extxyz", 15e-4), ("LaNiO2_500K", 34e-4)]
)
def test_published_runs_are_reproduced_to_the_stated_error(shared, source, limit):
    folder, source = shared / "edmft" / source.split("/")[0], shared / "edmft" / source
    records = records_of(
        f"sig-encode {source} | sig-view --matsubara {110 if 'Fe_' in folder.name else 1107}"
    )
    for record in records:
        name = f"{record['id']}_sig.dat" if len(records) > 1 else "sig.inp"
        _, sigma_eV, _ = fake_edmft.read_sig_inp(folder / name)
        ours_eV = np.array(record["matsubara"]["real_eV"]) + 1j * np.array(record["matsubara"]["imag_eV"])
        error = np.linalg.norm(ours_eV - sigma_eV) / np.linalg.norm(sigma_eV - sigma_eV[:, -1:].real)
        assert error < limit and record["reconstruction_error"] == pytest.approx(error, rel=0.1)


def test_the_coefficients_are_those_of_triqs(shared):
    (record,) = encode([shared / "edmft/Fe_5000K_md/0_sig.dat"], Options(n_legendre=30))
    # TRIQS goes through imaginary time, and differs from a least-squares fit by 0.003.
    assert record.legendre_eV[0][:4] == pytest.approx([-1.8734, -0.6947, -3.0417, -0.7687], abs=0.02)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("edmft/d_shell_beta100/Sig.out", "real.axis"),
        ("solid_dmft/SrVO3_real_axis.h5", "real.axis"),
        ("edmft/odd_headers/no_s_oo.sig.inp", "static part"),
        ("solid_dmft/SrVO3_no_results.h5", "no results"),
        ("abinit/feo_t2_wrong_natom", "misread its start"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_true_reason(shared, source, cause):
    with pytest.raises(InputError, match=cause):
        encode([shared / source])


def test_each_frame_gets_the_self_energy_of_its_own_file_and_its_own_mu(tmp_path):
    omega_eV, text = toy.OMEGA_EV[:110], ""
    exact_eV = {
        name: fake_edmft.exact_sigma_eV(omega_eV, 5, volume) for name, volume in (("a", 9), ("b", 14))
    }
    for k, (name, sigma_eV) in enumerate(exact_eV.items()):
        fake_edmft.write_sig_inp(tmp_path / f"{name}.dat", omega_eV, sigma_eV, [25.0] * 5)
        text += toy.format_frame(rattled_feo(k), {"id": name, "sig_file": f"{name}.dat", "EF": 12.5 + k})
    (tmp_path / "a.extxyz").write_text(text)
    records = records_of(f"sig-encode {tmp_path}/a.extxyz | sig-view --matsubara 110")
    assert [(record["id"], record["mu_eV"]) for record in records] == [("a", 12.5), ("b", 13.5)]
    for record, sigma_eV in zip(records, exact_eV.values(), strict=True):
        ours_eV = np.array(record["matsubara"]["real_eV"]) + 1j * np.array(record["matsubara"]["imag_eV"])
        error = np.linalg.norm(ours_eV - sigma_eV) / np.linalg.norm(sigma_eV - sigma_eV[:, -1:].real)
        # The default target of the fit is 1e-3.
        assert error < 1.1e-3 and record["reconstruction_error"] == pytest.approx(error, rel=0.1)


def test_one_crystal_state_and_branch_is_stored_once(tmp_path):
    path, structure = tmp_path / "a.h5", rattled_fe(0)
    first = toy.record(structure, energy_eV=-10.0)
    offers = [
        (replace(first, converged=None), "added"),
        (first, "replaced"),
        (toy.record(toy.disguised(structure, 1), "turned", energy_eV=-10.02), "held"),
        (toy.record(structure, "branch", energy_eV=-11.0), "added"),
        (toy.record(structure, "colder", beta_per_eV=5.0), "added"),
        (toy.record(structure, "stronger", U_eV=6.0), "added"),
        (toy.record(rattled_fe(1), "other"), "added"),
    ]
    for record, outcome in offers:
        assert extend_archive(path, [entry_of(record)]) == {outcome: 1}
    with Archive(path) as archive:
        assert list(archive) == [record for record, _ in offers[1:2] + offers[3:]]


def test_archives_are_extended_and_merged_by_writers_at_the_same_time(tmp_path):
    shell(f"ls -d {EXAMPLE}/done/* | xargs -P 4 -n 1 sig-encode -o a.h5", tmp_path)
    toy.save(tmp_path / "b.h5", [toy.record(rattled_fe(0))])
    assert "5 added, 0 replaced, 4 there" in shell("sig-encode a.h5 b.h5 a.h5 -o c.h5", tmp_path).stderr


def test_an_unconverged_run_enters_an_archive_only_when_asked(tmp_path):
    write_run(tmp_path / "short", finish=2)
    assert "not converged" in shell("sig-encode short -o a.h5", tmp_path, ok=(1,)).stderr
    assert not (tmp_path / "a.h5").exists()
    (record,) = records_of("sig-encode short --include-unconverged -o a.h5 && sig-view a.h5", tmp_path)
    assert record["converged"] is False


def test_another_programs_hdf5_file_is_not_overwritten(tmp_path):
    (tmp_path / "a.h5").write_bytes(b"precious")
    shell(f"sig-encode {EXAMPLE}/done/feo-12.6 -o a.h5", tmp_path, ok=(2,))
    assert (tmp_path / "a.h5").read_bytes() == b"precious"
