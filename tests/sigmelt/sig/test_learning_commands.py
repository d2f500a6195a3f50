import hashlib
import json

import numpy as np
import pytest
from msgspec.structs import replace

import fake_edmft
import toy
from commands import records_of, shell
from crystals import rattled_fe, rattled_feo
from libsigio.formats.sigma import coefficient_fields, coefficients_eV
from libsigio.frames import parse_frames
from sigmelt.sig.learn.model import read_model

MANIFEST = '{"format": "holdout/1", "volume_A3_per_atom": [6.15, 6.85]}'


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Labels inside the window are wrong by 5 eV in μ, so any use of them would show."""
    folder, volumes_A3 = tmp_path_factory.mktemp("trained"), np.linspace(11, 15, 21).tolist()
    records = [toy.record(rattled_feo(k, volume_A3), k) for k, volume_A3 in enumerate(volumes_A3)]
    toy.save(folder / "a.h5", [replace(r, mu_eV=r.mu_eV + 5 * (7 <= int(r.id) <= 13)) for r in records])
    toy.save(folder / "new.extxyz", [records[0].structure, records[10].structure])
    (folder / "gap.json").write_text(MANIFEST)
    assert "7 records are left out" in shell("sig-train a.h5 --holdout gap.json -o model", folder).stderr
    return folder


def test_a_held_out_window_neither_trains_nor_donates(trained):
    exact_eV = 70 * 6.5 ** (-2 / 3)
    assert read_model(trained / "model").holdout.sha256 == hashlib.sha256(MANIFEST.encode()).hexdigest()
    shell("sha256sum -c gap.json.sha256", trained)
    _, guess = records_of("sig-predict new.extxyz --model model", trained)
    _, start = records_of("sig-retrieve new.extxyz --archive a.h5 --holdout gap.json", trained)
    assert [guess["mu_eV"], start["mu_eV"]] == pytest.approx([exact_eV] * 2, abs=0.05)
    assert not 7 <= int(start["donors"][0]["id"]) <= 13


def test_a_changed_manifest_is_refused(trained, tmp_path):
    shell(f"cp {trained}/* . && sed -i s/6.85/6.75/ gap.json", tmp_path)
    retrieve = "sig-retrieve new.extxyz --archive a.h5 --holdout gap.json"
    for command in ("sig-train a.h5 --holdout gap.json -o other", retrieve):
        assert "has changed" in shell(command, tmp_path, ok=(2,)).stderr
    (tmp_path / "gap.json.sha256").unlink()
    for command in ("sig-train a.h5 --holdout gap.json -o model", f"{retrieve} --fallback model"):
        assert "manifest" in shell(command, tmp_path, ok=(2,)).stderr


def test_the_fallback_takes_a_close_donor_and_else_the_model(trained):
    command = "sig-retrieve new.extxyz --archive a.h5 --holdout gap.json --fallback model"
    known, new = records_of(command, trained)
    assert known["donors"][0]["id"] == "0" and known["coverage"] is None
    assert new["donors"] is None and new["coverage"] > 0


def test_validation_prefers_donors_where_they_hold_what_the_model_cannot_learn(tmp_path):
    random = np.random.default_rng(0)
    offsets_eV = random.normal(0, 1, 40)
    records = [toy.record(rattled_feo(k % 40, 13 + k // 40 / 100), k) for k in range(80)]
    shifted = [
        replace(r, sigma_inf_eV=(r.sigma_inf_eV + offsets_eV[int(r.id) % 40]).tolist()) for r in records
    ]
    toy.save(tmp_path / "a.jsonl", shifted)
    toy.save(tmp_path / "new.extxyz", [rattled_feo(3, 13.005), rattled_feo(500, 13)])
    shell("sig-encode a.jsonl -o a.h5 && sig-train a.h5 --network never -o model", tmp_path)
    twin, stranger = records_of("sig-retrieve new.extxyz --archive a.h5 --fallback model", tmp_path)
    assert twin["donors"] and stranger["donors"] is None


def test_training_does_not_replace_an_archive(trained):
    before = (trained / "a.h5").read_bytes()
    shell("sig-train a.h5 -o a.h5", trained, ok=(2,))
    assert (trained / "a.h5").read_bytes() == before


def test_low_coverage_can_be_withheld_and_other_elements_are_refused(trained, tmp_path):
    toy.save(tmp_path / "odd.extxyz", [rattled_feo(0, 11), rattled_feo(0, 30), rattled_fe(0)])
    done = shell(f"sig-predict odd.extxyz --model {trained}/model --min-coverage 0.5", tmp_path, ok=(3,))
    assert json.loads(done.stdout)["id"] == "0" and "withheld" in done.stderr and "not Fe" in done.stderr


@pytest.mark.parametrize(
    "command", ["sig-predict --model model", "sig-retrieve --archive a.h5 --fallback model"]
)
def test_a_model_without_a_network_needs_no_torch(trained, command):
    done = shell(f"PYTHONPROFILEIMPORTTIME=1 {command} new.extxyz", trained)
    assert "matscipy" in done.stderr and "torch._C" not in done.stderr and " scipy" not in done.stderr


def test_scores_have_their_closed_forms(tmp_path):
    truth = toy.record(rattled_feo(0), diagonal=True)

    def scaled(factor, shift_eV):
        table = coefficients_eV(truth) * [1, *[factor] * 24] + np.eye(25)[0] * shift_eV
        return replace(truth, mu_eV=truth.mu_eV + shift_eV, **coefficient_fields(table, 5))

    toy.save(tmp_path / "truth.jsonl", [truth])
    toy.save(tmp_path / "starts.jsonl", [scaled(1.1, 0.2), scaled(-1, 0), toy.record(rattled_feo(1))])
    toy.save(tmp_path / "training.jsonl", [scaled(1.2, 1), scaled(1.4, 2)])
    (found,) = records_of(
        "sig-score starts.jsonl truth.jsonl --training training.jsonl --plot a.png", tmp_path, ok=(3,)
    )
    first, dynamic_eV = (
        found["structures"][0],
        toy.matrices_eV(truth, 110)[0].diagonal().T - np.c_[truth.sigma_inf_eV],
    )
    names = "band_error", "grid_mae_eV", "sigma_inf_mae_eV", "mu_error_eV"
    for side, share, shift_eV in (("predicted", 0.1, 0.2), ("baseline", 0.3, 1.5)):
        expected = [share, share * abs(dynamic_eV).mean(), shift_eV, shift_eV]
        assert [first[side][name] for name in names] == pytest.approx(expected, rel=1e-3)
    assert (found["causal"], found["audited"]) == (1, 2) and (tmp_path / "a.png").stat().st_size


@pytest.mark.parametrize("options", ["--partial", "--dynamic all.npz"])
def test_dynamic_parts_are_encoded_when_asked_and_start_nothing(tmp_path, options):
    omega_eV = toy.OMEGA_EV[:110]
    dynamic_eV = fake_edmft.exact_sigma_eV(omega_eV, 5, 12) - fake_edmft.exact_sigma_eV(
        np.array([1e9]), 5, 12
    )
    np.savez(tmp_path / "all.npz", id=[0], omega=omega_eV, sigma=dynamic_eV[None, None])
    np.savetxt(tmp_path / "sig.dat", np.column_stack([omega_eV, dynamic_eV.T.copy().view(float)]))
    key = {"sig_file": "sig.dat"} if options == "--partial" else {}
    (tmp_path / "a.extxyz").write_text(toy.format_frame(rattled_feo(0), key))
    shell("sig-encode a.extxyz", tmp_path, ok=(2,))
    (record,) = records_of(
        f"sig-encode a.extxyz {options} -o a.h5 && sig-view a.h5 --matsubara 110", tmp_path
    )
    found = record["matsubara"]
    np.testing.assert_allclose(
        found["real_dynamic_eV"] + 1j * np.array(found["imag_eV"]), dynamic_eV, atol=3e-3
    )
    assert record["sigma_inf_eV"] is None
    assert records_of("sig-retrieve a.extxyz --archive a.h5", tmp_path)[0]["legendre_eV"] is None


def test_published_iron_is_predicted_better_than_by_the_paper(shared, tmp_path):
    frames = shared / "edmft/Fe_5000K_md/structures.extxyz"
    shell(f"sig-encode {frames} -o all.jsonl && head -46 all.jsonl | sig-train -o model", tmp_path)
    (found,) = records_of(f"sig-predict {frames} --model model | tail -14 | sig-score - all.jsonl", tmp_path)
    assert found["predicted"]["band_error"]["median"] < 0.02 and found["causal"] == 14


def test_the_fallback_warns_when_blind_and_refuses_another_state_even_without_a_donor(trained, tmp_path):
    toy.save(tmp_path / "far.extxyz", [toy.structure_of(toy.atoms_of(rattled_feo(0, 30)) * (2, 1, 1))])
    toy.save(tmp_path / "cold.h5", [toy.record(rattled_feo(0), beta_per_eV=10.0)])
    command = f"sig-retrieve far.extxyz --fallback {trained}/model --archive"
    assert "far from all" in shell(f"{command} {trained}/a.h5", tmp_path).stderr
    assert "temperature differs" in shell(f"{command} cold.h5", tmp_path, ok=(2,)).stderr


def test_a_prediction_never_becomes_a_donor(trained):
    done = shell(
        "sig-predict new.extxyz --model model | sig-encode --include-unconverged -o b.h5", trained, ok=(1,)
    )
    assert "is a start" in done.stderr and not (trained / "b.h5").exists()


def test_selection_by_a_model_takes_the_least_sure_cell_and_not_its_near_copies(trained, tmp_path):
    near_copies = [rattled_feo(50, 20 + k / 20) for k in range(5)]
    cells = [
        rattled_feo(0, 11),
        rattled_feo(51, 11.5),
        rattled_feo(52, 14.5),
        rattled_feo(53, 9),
        *near_copies,
    ]
    toy.save(tmp_path / "all.extxyz", cells)

    def chosen(count):
        done = shell(f"sig-select all.extxyz --model {trained}/model -n {count}", tmp_path)
        assert "1 are in the model's training set" in done.stderr
        return [int(frame.id) for frame in parse_frames(done.stdout, "chosen")]

    starts = records_of(f"sig-predict all.extxyz --model {trained}/model", tmp_path)
    bounds_eV = [start["uncertainty"]["band_eV"] for start in starts]
    assert min(bounds_eV[4:]) > max(bounds_eV[:4])
    other, copy = chosen(2)
    assert other == 3 and copy >= 4
    assert chosen(20) == list(range(1, 9))
