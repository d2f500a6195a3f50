import subprocess

import ase.io
import jsonschema
import pytest
from ase.build import bulk

import soft_spheres
from commands import ENVIRONMENT
from in_process import records_of, shell
from libsigio.melting import Point
from schemas import schema_of
from sigmelt.coex.protocol import Plan, coexist
from sigmelt.coex.scouting import survey
from soft_spheres import CRYSTAL, MELTING_GPA, MELTING_K

RUN = f"coex-run --potential soft.eam.fs --pressure {MELTING_GPA} --workdir run --atoms 800"


@pytest.fixture
def folder(tmp_path):
    soft_spheres.write(tmp_path / "soft.eam.fs")
    return tmp_path


def test_soft_spheres_melt_where_they_should_through_a_stop_and_a_time_limit(folder):
    command = f"{RUN} {CRYSTAL} --error 25"
    with subprocess.Popen(
        command.split(), cwd=folder, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True
    ) as job:
        assert any("building" in line for line in job.stderr)
        job.terminate()
        assert "resumes" in job.stderr.read() and job.wait() == 75
    (early,) = records_of(f"{command} --max-time 5", folder, ok=(1,))
    assert (early["status"], early["tm_K"]) == ("not_converged", None)

    done = shell(f"{command} -o point.jsonl", folder)
    (point,) = records_of("cat run/point.jsonl", folder)
    jsonschema.validate(point, schema_of(Point))
    assert "small crystal" not in done.stderr and point["status"] == "ok" and point["tm_error_K"] < 25
    # The literature's spread, and a cell this small, are worth 2%.
    assert point["tm_K"] == pytest.approx(MELTING_K, abs=20 + 3 * point["tm_error_K"])
    assert point["pressure_GPa"] == pytest.approx(MELTING_GPA, abs=0.02) and point["anisotropy_GPa"] < 0.03
    # For r⁻¹², Tm grows as P^(4/5). That ties the latent heat to the two volumes.
    assert point["slope_K_per_GPa"] == pytest.approx(0.8 * point["tm_K"] / MELTING_GPA, rel=0.03)
    assert point["latent_heat_eV_per_atom"] == pytest.approx(0.9 * soft_spheres.EPSILON_EV, rel=0.2)
    last = ase.io.read(folder / "run/trajectory.extxyz")
    assert len(last) == point["n_atoms"] and 0.15 < last.arrays["solid"].mean() < 0.85
    assert (folder / "run/coexistence.png").read_bytes().startswith(b"\x89PNG")

    refusal = shell(f"{command} --seed 1 -o point.jsonl", folder, ok=(2,)).stderr
    assert "differs in: seed" in refusal and records_of("cat point.jsonl", folder) == [point]


def test_a_bad_guess_is_made_good_and_the_papers_run_keeps_its_volume():
    said = []
    lab = soft_spheres.lab(tell=said.append, step_fs=6)
    scouted = survey(lab, MELTING_GPA)
    assert scouted.guess_K == pytest.approx(MELTING_K, rel=0.15)
    release = coexist(lab, Plan(MELTING_GPA, 800, True, True), scouted._replace(guess_K=1.6 * MELTING_K))
    assert any("the solid vanished" in line for line in said) and "one short run" in release.warning
    assert release.kept.volume_A3.std() < 1e-12 and abs(release.kept.gain_eV.mean()) < 1e-4
    assert release.estimate.tm_K == pytest.approx(MELTING_K, rel=0.08)
    assert len(release.legs[0].blocks) * lab.block_fs == pytest.approx(25_000, rel=0.01)


def test_a_given_crystal_that_turns_into_another_gets_no_temperature(folder):
    ase.io.write(folder / "POSCAR", bulk("Al", "bcc", a=3.2, cubic=True))
    (point,) = records_of(f"{RUN} --lattice POSCAR", folder, ok=(1,))
    assert (point["status"], point["tm_K"], point["element"]) == ("structure_changed", None, "Al")
    assert "another structure" in shell("coex-fit run --at 1", folder, ok=(2,)).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--element Xx --lattice fcc", "not an element"),
        ("--element fe --lattice FCC", "does not know Fe"),
        ("--lattice fcc", "--element: it is missing"),
        ("--element Al --lattice fc", "neither a lattice nor a file"),
        ("--lattice salt.xyz", "several elements"),
        (f"{CRYSTAL} --pressure nan", "in GPa"),
        (f"{CRYSTAL} -o soft.eam.fs", "it is an input"),
    ],
)
def test_bad_options_are_named(folder, options, message):
    ase.io.write(folder / "salt.xyz", bulk("NaCl", "rocksalt", a=5.6))
    assert message in shell(f"{RUN} {options}", folder, ok=(2,)).stderr
