from dataclasses import astuple, replace

import numpy as np
import pytest
from ase import Atoms
from ase.calculators.eam import EAM

from libsigio.errors import InputError
from potential_fixtures import alloy, derivative_errors, energy_wander, hcp_iron, toy_table
from sigmelt.potentials.eam import EamCalculator
from sigmelt.potentials.eam_table import EamTable, format_eam_table, read_eam_table, write_eam_table
from sigmelt.potentials.loading import load_potential


def attached(atoms, table=None):
    atoms.calc = EamCalculator(table or toy_table())
    return atoms


def test_a_dimer_has_its_closed_form():
    """The second density in an element's section is what it gives to the second element, as LAMMPS has it."""
    fade = (1 - 2.1 / 4.5) ** 4
    at_iron, at_oxygen = 9 * fade, 8 * fade
    exact = -2 * (at_iron + 0.5) ** 0.5 - 1.5 * (at_oxygen + 1) ** 0.5 + 0.01 * at_oxygen**2
    exact += 700 * np.exp(-1.2 * 2.1) * fade / 2.1
    dimer = attached(Atoms("FeO", [[0, 0, 0], [0, 2.1, 0]]))
    assert dimer.get_potential_energy() == pytest.approx(exact, abs=1e-7)


@pytest.mark.parametrize("form", ["alloy", "fs"])
def test_ase_reads_our_table_and_gets_our_forces(tmp_path, form):
    write_eam_table(path := tmp_path / "table", table := toy_table(per_receiver=form == "fs"))
    read = read_eam_table(path)
    assert read.style == f"eam/{form}"
    assert all(map(np.array_equal, astuple(read), astuple(table), strict=True))
    atoms, theirs = attached(alloy((2, 1, 1)), read), EAM(potential=str(path), form=form)
    # The two interpolate differently.
    assert atoms.get_potential_energy() == pytest.approx(theirs.get_potential_energy(atoms), abs=1e-6)
    np.testing.assert_allclose(atoms.get_forces(), theirs.get_forces(atoms), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "form", "element"),
    [("Fe_Earth_core.eam.fs", "fs", "Fe"), ("Al1.eam.fs", "fs", "Al"), ("Fe-C-Bec07.eam", "alloy", "C")],
)
def test_published_tables_agree_with_ase(shared, name, form, element):
    atoms, path = alloy(), str(shared / "potentials" / name)
    atoms.symbols = [element] * 4 if form == "fs" else "FeCFeFe"
    theirs = EAM(potential=path, form=form).get_forces(atoms)
    np.testing.assert_allclose(load_potential(path).get_forces(atoms), theirs, atol=2e-4)


@pytest.mark.parametrize("symbols", ["FeOFeFe", "O4"])
def test_forces_and_stress_are_the_energys_derivatives(symbols):
    atoms = attached(alloy())
    atoms.symbols = symbols
    assert max(derivative_errors(atoms, 1e-4)) < 1e-6


def test_dynamics_conserves_energy_to_second_order_in_the_step():
    coarse, fine = (energy_wander(attached(alloy((3, 2, 2))), step_fs) for step_fs in (1.0, 0.5))
    assert coarse < 5e-3 and coarse / fine == pytest.approx(4, rel=0.1)


def test_threads_and_repetition_change_nothing():
    small, large = attached(alloy((3, 2, 2))), attached(alloy((3, 2, 2)).repeat(3))
    large.calc.neighbours.threads = 3
    np.testing.assert_allclose(large.get_forces(), np.tile(small.get_forces(), (27, 1)), atol=1e-11)
    np.testing.assert_allclose(large.get_stress(), small.get_stress(), atol=1e-12)
    np.testing.assert_allclose(
        large.get_potential_energies()[:48], small.get_potential_energies(), atol=1e-11
    )
    assert len(large.calc.neighbours.slabs) == 3


def test_one_calculator_follows_changes_of_elements_size_and_boundaries_and_survives_errors():
    calculator, swapped, slab, doubled = EamCalculator(toy_table()), alloy(), alloy(), alloy()
    swapped.symbols, slab.pbc = "OFeOO", (True, True, False)
    doubled.positions[1] = doubled.positions[0]
    for atoms in [alloy(), swapped, hcp_iron(1), alloy(2), alloy(), slab, alloy()]:
        np.testing.assert_allclose(calculator.get_forces(atoms), attached(atoms).get_forces(), atol=1e-10)
        for bad, cause in [
            (Atoms("FeSi", np.eye(3)[:2]), "does not know Si; it has Fe, O"),
            (doubled, "1 and 2"),
        ]:
            if len(atoms) > 4:
                with pytest.raises(InputError, match=cause):
                    calculator.get_forces(bad)


def test_beyond_the_last_density_the_embedding_is_a_line_and_the_user_is_told_once(capsys):
    table = replace(toy_table(), density_step=1e-4, embedding_eV=np.tile(np.arange(9.0) * -3e-4, (2, 1)))
    dimer = attached(
        Atoms("Fe2", [[0, 0, 0], [2, 0, 0]]), replace(table, r_times_pair_eV_A=0 * table.density)
    )
    for r in 2.0, 2.2:
        dimer.positions[1, 0] = r
        assert dimer.get_potential_energy() == pytest.approx(2 * -3 * 6 * (1 - r / 4.5) ** 4)
    assert capsys.readouterr().err.count("extrapolated") == 1


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda lines: lines[:-200], "cut off"),
        (lambda lines: lines[:1000], "cut off"),
        (lambda lines: lines + lines[-301:], "more data"),
        (lambda lines: [*lines[:50], "1 2 x 4 5", *lines[51:]], ":51: '1 2 x 4 5' is not a row"),
        (lambda lines: [*lines[:50], "1 2 nan 4 5", *lines[51:]], "not finite"),
        (lambda lines: [*lines[:4], "1501 0.04 1501 -0.003 4.5", *lines[5:]], "above 0"),
        (lambda lines: [*lines[:4], lines[4] + " 30.0", *lines[5:]], "does not start as"),
        (lambda lines: lines[2:], "does not start as"),
        (lambda lines: [], "does not start as"),
    ],
)
def test_a_damaged_table_is_refused(tmp_path, damage, cause):
    (tmp_path / "table").write_text("\n".join(damage(format_eam_table(toy_table()).splitlines())))
    with pytest.raises(InputError, match=cause):
        read_eam_table(tmp_path / "table")


def test_a_table_of_effective_charges_gives_its_closed_form(tmp_path):
    r, density = np.arange(500) * 0.01, np.arange(500) * 0.01
    values = [-(density**2), 0.1 * (5 - r), (5 - r) ** 2 / 10]
    rows = ["a title", "29 63.55 3.615 FCC", "500 0.01 500 0.01 4.95", *map(str, np.concatenate(values))]
    (tmp_path / "Cu.eam").write_text("\n".join([*rows, ""]))
    dimer = Atoms("Cu2", [[0, 0, 0], [2, 0, 0]], calculator=load_potential(str(tmp_path / "Cu.eam")))
    assert dimer.get_potential_energy() == pytest.approx(27.2 * 0.529 * 0.3**2 / 2 - 2 * 0.9**2)


def test_a_table_from_windows_with_long_exponents_and_a_short_cutoff_gives_its_closed_form(tmp_path):
    def rows(values):
        words = [f"{value:.14E}".replace("E+", "E+00").replace("E-", "E-00") for value in values]
        return ["  ".join(words[start : start + 5]) + "  " for start in range(0, len(words), 5)]

    grid = np.arange(500) * 0.01
    lines = [
        "one",
        "two",
        "three",
        "1  Fe  ",
        "500  1.0E-0002  500  1.0E-0002  4.0E+0000",
        "26  55.8  2.8  bcc",
    ]
    lines += [*rows(-(grid**2)), *rows((5 - grid) ** 2 / 10), *rows(0.1 * (5 - grid))]
    (tmp_path / "Fe.eam").write_text("\n".join([*lines, ""]), newline="\r\n")
    calculator = load_potential(str(tmp_path / "Fe.eam"))
    near, far = (calculator.get_potential_energy(Atoms("Fe2", [[0, 0, 0], [r, 0, 0]])) for r in (2, 4.2))
    assert (near, far) == pytest.approx((0.3 / 2 - 2 * 0.9**2, 0))


def test_a_table_that_is_infinite_at_no_distance_is_read(tmp_path):
    r_A = np.arange(6.0)
    table = EamTable(("Cu",), 1.0, 1.0, 5.0, -r_A[None], (5 - r_A)[None, None], (10 - 2 * r_A)[None, None])
    text = format_eam_table(table).replace("\n5.0000000000000000e+00 ", "\nINF ")
    (tmp_path / "a.eam").write_text(text := text.replace("\n1.0000000000000000e+01 ", "\n-nan "))
    assert "INF" in text and "nan" in text
    assert format_eam_table(read_eam_table(tmp_path / "a.eam")) == format_eam_table(table)
