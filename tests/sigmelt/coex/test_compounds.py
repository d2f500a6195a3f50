"""Soft spheres of two elements: a B2 compound if unlike ones come closer, and else an ideal solution."""

import json
import re
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase.build import bulk

import soft_spheres
from in_process import records_of, shell
from libsigio.errors import InputError
from sigmelt.coex import protocol
from sigmelt.coex.congruence import incongruence
from sigmelt.coex.pilot import Pilot, check_flow
from sigmelt.coex.protocol import Plan, coexist
from sigmelt.coex.solution import check_order_is_stable, shuffled
from sigmelt.md import simulation as simulations
from sigmelt.md.cells import named_lattice, supercell
from sigmelt.md.crystal import chosen_crystal
from sigmelt.md.dynamics import Conditions
from sigmelt.md.material import NoResult, material_at
from sigmelt.md.phases import liquid_cube
from sigmelt.md.simulation import Simulation
from sigmelt.potentials.eam import EamCalculator
from sigmelt.potentials.eam_table import write_eam_table
from soft_spheres import MELTING_GPA, MELTING_K

# Roughly where the compound melts.
WARM_K = 1000


def table(unlike=0.25, strength=1.0):
    alike = soft_spheres.table(strength, ("Al", "Au"))
    return replace(alike, r_times_pair_eV_A=alike.r_times_pair_eV_A * [[[1], [unlike]], [[unlike], [1]]])


def compound(**options):
    lattice = chosen_crystal("AlAu", "cesiumchloride").cell
    return Simulation(material_at(EamCalculator(table()), lattice, MELTING_GPA), 0, **options)


def test_a_random_alloy_gets_no_temperature_and_no_frames(tmp_path):
    write_eam_table(tmp_path / "soft.eam.fs", table())
    alloy = bulk("Al", cubic=True).repeat(2)
    alloy.numbers[np.random.default_rng(0).permutation(32)[:16]] = 79
    alloy.write(tmp_path / "POSCAR")
    state = "--potential soft.eam.fs --lattice POSCAR --pressure 1"
    (point,) = records_of(f"coex-run {state} --workdir run", tmp_path, ok=(1,))
    assert (point["status"], point["element"]) == ("disordered", "AlAu") and "solidus" in point["reason"]
    refusal = shell(f"mlip-sample {state} --phase solid --temperature 900", tmp_path, ok=(1,))
    assert "at random" in refusal.stderr and not refusal.stdout


def test_an_ordered_cell_of_an_ideal_solution_grows_back_disordered():
    layers = replace(named_lattice("fcc", "Al"), numbers=np.array([13, 79, 79, 13]))
    material = material_at(EamCalculator(table(unlike=1)), layers, MELTING_GPA)
    pilot = Pilot(0.95 * MELTING_K, material.crystal.stretched(1.04), 1.04, 9)
    attempt = protocol._Attempt(Simulation(material, 0), Plan(MELTING_GPA, 900), pilot, 1, pilot.guess_K)
    growing = attempt._stage("growing", attempt._two_phases(attempt._solid(), "cold", 0.4))
    while growing.advance(attempt._at(0.85 * MELTING_K)).solid_fraction < 0.7:
        assert len(growing.blocks) < 300
    verdict = incongruence(growing.blocks, material.crystal)
    assert verdict.status == "disordered" and "newly grown solid" in verdict.reason


def test_an_ideal_solution_is_found_before_two_phases_are_built_and_a_compound_is_not():
    simulation = compound()
    check_order_is_stable(simulation, Pilot(WARM_K, simulation.material.crystal, 1.1, 8), MELTING_GPA)
    layers = replace(named_lattice("fcc", "Al"), numbers=np.array([13, 79, 79, 13]))
    material = material_at(EamCalculator(table(unlike=1)), layers, MELTING_GPA)
    pilot = Pilot(0.9 * MELTING_K, material.crystal.stretched(1.04), 1.04, 9)
    with pytest.raises(NoResult, match="Al and Au would not stay in order") as failure:
        check_order_is_stable(Simulation(material, 0), pilot, MELTING_GPA)
    cost, error, gain = map(float, re.findall(r"-?\d+", failure.value.reason)[-3:])
    assert abs(cost) <= 3 * error + 1
    assert gain == pytest.approx(1000 * ase.units.kB * pilot.guess_K * np.log(2), abs=0.5)


def test_a_potential_that_refuses_the_shuffled_crystal_is_no_obstacle(monkeypatch):
    def refuse():
        asked.append(True)
        raise InputError("structure", "its charges do not converge", "Check it")

    simulation, asked = compound(), []
    monkeypatch.setattr(simulation.material.calculator, "evaluate", refuse)
    check_order_is_stable(simulation, Pilot(WARM_K, simulation.material.crystal, 1.1, 8), MELTING_GPA)
    assert asked


def test_two_elements_of_three_are_shuffled_on_their_own_sites():
    salt = supercell(chosen_crystal("NaCl", "rocksalt").cell, 64)
    salt.numbers[np.flatnonzero(salt.numbers == 11)[:8]] = 19
    mixed, entropy_k = shuffled(salt, (11, 19))
    assert np.array_equal(mixed.numbers == 17, salt.numbers == 17)
    assert sorted(mixed.numbers) == sorted(salt.numbers) and any(mixed.numbers != salt.numbers)
    assert entropy_k == pytest.approx(np.log(4) / 8 + 3 * np.log(4 / 3) / 8)


def test_a_few_new_atoms_that_are_counted_in_every_block_do_not_end_a_run():
    simulation = compound()
    crystal = simulation.material.crystal
    block = simulation.stage("solid", supercell(crystal, 54)).advance(Conditions(500))
    few = [block._replace(n_new=7, new_disorder=0.6, liquid_counts=[200, 200])] * 60
    assert incongruence(few, crystal, is_whole_run=False) is None
    assert incongruence(few, crystal).status == "disordered"
    many = [few[0]._replace(n_new=60, new_disorder=0.9)] * 60
    assert incongruence(many, crystal, is_whole_run=False).status == "disordered"


def test_a_cold_melt_is_a_glass_and_a_warm_one_is_not():
    simulation = compound()
    melt = liquid_cube(simulation, "melt", 150, WARM_K)
    check_flow(simulation.stage("warm", melt), 1.5 * WARM_K, MELTING_GPA)
    with pytest.raises(NoResult, match="glass, which does not flow at 100 K"):
        check_flow(simulation.stage("cold", melt), 100, MELTING_GPA)


def test_a_liquid_that_is_too_slow_is_not_steered_for_long(monkeypatch):
    monkeypatch.setattr(protocol, "SLOWEST_FLOW", 1)
    monkeypatch.setattr(simulations, "_TELL_EVERY_S", 0)
    said = []
    simulation = compound(tell=said.append)
    pilot = Pilot(WARM_K, simulation.material.crystal.stretched(1.04), 1.1, 8)
    with pytest.raises(NoResult, match="glass"):
        coexist(simulation, Plan(MELTING_GPA, 400, max_ps=1), pilot)
    assert max(len(log.blocks) for name, log in simulation.logs.items() if "steering" in name) == 40
    assert any("of steering" in line and "min are left" in line for line in said)


def test_a_liquid_of_another_composition_or_of_two_is_incongruent():
    simulation = compound()
    crystal = simulation.material.crystal
    gas = supercell(crystal, 500, 3)
    gas = replace(gas, positions_A=np.random.default_rng(0).uniform(size=(len(gas), 3)) * gas.extents_A)
    parted = replace(gas, numbers=np.where(gas.fractions[:, 2] < 0.5, 13, 79))
    block = simulation.stage("solid", supercell(crystal, 54)).advance(Conditions(500))

    def verdict(cell, counts):
        clustering = simulation.crystal_order.of(cell).liquid_clustering
        return incongruence([block._replace(liquid_clustering=clustering, liquid_counts=counts)], crystal)

    mixed = block._replace(n_new=500, new_disorder=0.9, liquid_counts=[200, 200])
    assert incongruence([mixed], crystal).status == "disordered"
    assert incongruence([mixed._replace(foreign_fraction=1)], crystal) is None
    assert verdict(gas, [204, 196]) is None
    assert "58% Au in the liquid from 50%" in verdict(gas, [168, 232]).reason
    minor = replace(supercell(crystal, 16), numbers=np.array([13] + [79] * 15))
    assert incongruence([block._replace(liquid_counts=[84, 916])], minor).status == "incongruent"
    assert "separates" in verdict(parted, [200, 200]).reason


def test_a_compound_is_sampled_and_audited_only_as_the_crystal_that_was_melted(tmp_path):
    write_eam_table(tmp_path / "soft.eam.fs", table())
    write_eam_table(tmp_path / "hard.eam.fs", table(strength=1.02))
    crystal = {
        "symbols": ["Al", "Au"],
        "cell_A": (3 * np.eye(3)).tolist(),
        "positions_A": [[0] * 3, [1.5] * 3],
    }
    point = {"tm_K": WARM_K, "pressure_GPa": MELTING_GPA, "element": "AlAu", "lattice": "cesiumchloride"}
    (tmp_path / "bare").write_text(json.dumps(point))
    (tmp_path / "point").write_text(json.dumps(point | {"crystal": crystal}))
    for phase in ("solid", "liquid"):
        sample = f"mlip-sample --potential soft.eam.fs --coex point --phase {phase} --atoms 121 -n 16"
        shell(f"{sample} -o {phase}.xyz", tmp_path)
    assert ase.io.read(tmp_path / "liquid.xyz").get_chemical_formula() == "Al61Au61"
    audit = "fep-audit --sampled soft.eam.fs --target hard.eam.fs"
    (record,) = records_of(f"{audit} solid.xyz liquid.xyz --coex point", tmp_path)
    # At one pressure, spheres that repel as ε r⁻¹² melt at a temperature in proportion to ε^(1/5).
    assert record["delta_tm_K"] == pytest.approx(WARM_K * (1.02**0.2 - 1), abs=3)
    frames = ase.io.read(tmp_path / "solid.xyz", ":")
    for frame in frames:
        frame.numbers = np.random.default_rng(0).permutation(frame.numbers)
    ase.io.write(tmp_path / "mixed.xyz", frames)
    for solid, coex, reason in (
        ("solid", "bare", "several elements"),
        ("mixed", "point", "crystal of --coex"),
    ):
        (record,) = records_of(f"{audit} {solid}.xyz liquid.xyz --coex {coex}", tmp_path, ok=(1,))
        assert reason in record["withheld_reason"]
