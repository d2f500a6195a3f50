"""The shipped labels of iron, carried from a given melting point of the network. `make bench` melts it."""

import json
import shutil

import ase.io
import jsonschema
import numpy as np
import pytest
from ase.units import kB

from in_process import records_of, shell
from libsigio.formats.jsonl import to_line
from libsigio.formats.melting_point import Point
from schemas import schema_of
from sigmelt.abinitio.student import Student
from sigmelt.campaigns import EXAMPLES
from sigmelt.potentials.loading import load_potential

IRON = EXAMPLES / "abinitio" / "iron"
MELT = "abinitio-melt iron --workdir work --element Fe --lattice hcp --pressure 330 --error 0.8"
NETWORK_K, LATENT_EV = 6550, 0.53


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(IRON, tmp_path / "iron")
    point = Point(tm_K=NETWORK_K, tm_error_K=17, pressure_GPa=330, latent_heat_eV_per_atom=LATENT_EV)
    (tmp_path / "network.jsonl").write_bytes(to_line(point))
    shifts_K = {"bulk": 20, "small": 32}
    monkeypatch.setattr(Student, "network_point", lambda _: tmp_path / "network.jsonl")
    monkeypatch.setattr(
        Student, "point", lambda _: Point(tm_K=NETWORK_K - 20, tm_error_K=15, pressure_GPa=330)
    )
    monkeypatch.setattr(
        Student, "audit", lambda _, name, __: {"delta_tm_K": shifts_K[name], "delta_tm_error_K": 5}
    )
    return tmp_path


def test_the_budget_adds_up_and_agrees_with_the_mean_gaps(folder):
    (result,) = records_of(f"{MELT} --plot result.png --compare iron/published.jsonl", folder)
    jsonschema.validate(result, schema_of(Point))
    lines = {line["name"]: line for line in result["error_budget"]}
    assert result["tm_K"] == pytest.approx(sum(line["shift_K"] for line in lines.values()))
    errors_K = np.array([[line["error_K"], line["error_K"] * line["statistical"]] for line in lines.values()])
    stated_K = [result["tm_error_K"], result["tm_statistical_error_K"]]
    np.testing.assert_allclose(stated_K, np.linalg.norm(errors_K, axis=0), atol=0.01)
    assert lines["cell size"]["error_K"] == 13 and (folder / "result.png").exists()

    network, gaps_eV, entropies = load_potential(str(IRON / "network.nequip.zip")), [], []
    for phase in ("solid", "liquid"):
        frames = ase.io.read(IRON / f"{phase}.extxyz.gz", ":")
        gaps_eV.append(
            np.mean([(a.get_potential_energy() - network.get_potential_energy(a)) / len(a) for a in frames])
        )
        entropies.append(np.mean([-a.info["minus_ts_eV"] / len(a) / (kB * 6200) for a in frames]))
    carried = lines["network to labels"]
    first_order_K = NETWORK_K * (gaps_eV[1] - gaps_eV[0]) / LATENT_EV
    assert carried["shift_K"] == pytest.approx(first_order_K, abs=carried["error_K"])
    ratio = (entropies[1] - entropies[0]) * kB * NETWORK_K / LATENT_EV
    linear_K = ratio / (1 + ratio) * (6200 - NETWORK_K - carried["shift_K"])
    assert lines["electronic temperature"]["shift_K"] == pytest.approx(linear_K, abs=4)
    audited_eV = {
        atoms.info["id"]: atoms.get_potential_energy()
        for phase in ("solid", "liquid")
        for atoms in ase.io.read(IRON / f"{phase}.extxyz.gz", ":")
    }
    for name in "pseudopotential", "k-points":
        checked = ase.io.read(IRON / f"check-{name}.extxyz.gz", ":")
        changes_eV = [(a.get_potential_energy() - audited_eV[a.info["id"]]) / len(a) for a in checked]
        rough_K = NETWORK_K * (np.mean(changes_eV[3:]) - np.mean(changes_eV[:3])) / LATENT_EV / (1 + ratio)
        assert lines[name]["shift_K"] == pytest.approx(rough_K, rel=0.15)
    assert (
        json.loads(shell("coex-fit --at 330", folder, ok=(1,), stdin=json.dumps(result)).stdout)["n_points"]
        == 1
    )


def test_frames_that_the_network_was_trained_on_are_no_audit(folder):
    with (folder / "iron/training.extxyz.gz").open("ab") as training:
        training.write((IRON / "solid.extxyz.gz").read_bytes())
    assert "was trained on it" in shell(MELT, folder, ok=(2,)).stderr
