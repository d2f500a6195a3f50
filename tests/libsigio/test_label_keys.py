"""No label is invented: placeholders, weights, masks and units."""

import numpy as np
import pytest
from ase import units
from hypothesis import given
from hypothesis import strategies as st

from libsigio.errors import InputError
from libsigio.labelled import format_labelled
from libsigio.reading.frame_options import StressSign, StressUnit
from libsigio.reading.label_keys import stress_factor
from reading import read

STRESS = 'stress="1 1 1 0 0 0"'


def one(tmp_path, keys, column="", rows=("1 2 3", "-1 -2 -3"), **options):
    properties = f"Properties=species:S:1:pos:R:3:forces:R:3{column}"
    text = f'2\nLattice="2 0 0 0 2 0 0 0 2" {properties} {keys}\nW 0 0 0 {rows[0]}\nW 1 1 1 {rows[1]}\n'
    return read(tmp_path / "a.xyz", text, **options)[0]


def present(frame):
    labels = {"e": frame.energy_eV, "f": frame.forces_eV_per_A, "s": frame.stress_eV_per_A3}
    return "".join(name for name, value in labels.items() if value is not None)


@pytest.mark.parametrize(
    ("keys", "left"),
    [
        (f"energy=0 config_energy_weight=0.0 {STRESS}", "fs"),
        (f"energy=nan Energy_Weight=0 {STRESS}", "fs"),
        (f"energy=1 config_forces_weight=0 config_stress_weight=0e0 {STRESS}", "e"),
        (f"energy=1 config_virials_weight=0 config_stress_weight=2 {STRESS}", "efs"),
        (f"energy=1 weight=0 {STRESS}", ""),
        (f"energy=1 config_weight=0.01 has_stress=F {STRESS}", "ef"),
        ("energy=1 REF_stress=T", "ef"),
        ("energy=None stress virial=", "f"),
        (f"energy=1 REF_stress=T {STRESS}", "efs"),
    ],
)
def test_a_weight_of_zero_or_a_placeholder_is_no_label(tmp_path, keys, left):
    frame = one(tmp_path, keys)
    assert (present(frame), frame.flaw) == (left, None)
    assert present(read(tmp_path / "b.xyz", format_labelled(frame, {}))[0]) == left
    # A label that is computed later must count.
    assert read(tmp_path / "b.xyz", format_labelled(frame, {"energy": 2.0}))[0].energy_eV == 2


def test_a_bare_flag_stays_true(tmp_path):
    assert one(tmp_path, "relaxed note= energy=1 last").info == {"relaxed": "T", "note": "", "last": "T"}


def test_e_is_the_energy_unless_a_key_says_energy(tmp_path):
    frame = one(tmp_path, "E=-19.4 strain_energy=0.19")
    assert (frame.energy_eV, frame.info) == (-19.4, {"strain_energy": "0.19"})
    assert one(tmp_path, "E=410 energy=-19.4").energy_eV == -19.4
    with pytest.raises(InputError, match="--energy-key"):
        one(tmp_path, "E=-19.4 unheard_of_energy=0.19")


@pytest.mark.parametrize(
    ("column", "rows", "known"),
    [
        (":move_mask:L:1", ("1 2 3 T", "0 0 0 F"), [[1, 1, 1], [0, 0, 0]]),
        (":move_mask:L:3", ("1 2 0 T T F", "0 5 6 T T T"), [[1, 1, 0], [1, 1, 1]]),
        # This writer kept the forces on fixed atoms, so the zeros are true.
        (":move_mask:L:1", ("0 0 3 F", "0 0 -3 F"), [[1, 1, 1], [1, 1, 1]]),
        # Nothing marks the fixed atom, but the forces do not sum to zero.
        ("", ("1 2 3", "0 0 0"), [[1, 1, 1], [0, 0, 0]]),
        ("", ("0.001 0 0", "0 0 0"), [[1, 1, 1], [1, 1, 1]]),
        (":forces_weights:R:1", ("nan 2 3 0.0", "4 5 6 0.5"), [[0, 0, 0], [1, 1, 1]]),
        (":move_mask:L:1", ("0 0 0 F", "0 0 0 F"), [[0, 0, 0], [0, 0, 0]]),
    ],
)
def test_a_masked_force_is_absent_and_stays_so(tmp_path, column, rows, known):
    frame = one(tmp_path, "energy=1", column, rows)
    text = format_labelled(frame, {})
    assert "nan" not in text
    for found in frame, read(tmp_path / "b.xyz", text)[0]:
        assert found.has_forces.tolist() == known and found.energy_eV == 1
        np.testing.assert_array_equal(found.forces_eV_per_A, frame.forces_eV_per_A)


@pytest.mark.parametrize(
    ("keys", "sizes"),
    [
        (
            "energy-unit=hartree force-unit=hartree/bohr stress-unit=GPa",
            (1, units.Ha, units.Ha / units.Bohr, units.GPa),
        ),
        (
            'Energy_Units=kcal/mol forces_unit="kcal/(mol Å)" stress_unit=eV/Ang^3',
            (1, *[units.kcal / units.mol] * 2, 1),
        ),
        (
            "length-unit=Bohr energy-unit=Ry",
            (units.Bohr, units.Ry, units.Ry / units.Bohr, units.Ry / units.Bohr**3),
        ),
    ],
)
def test_stated_units_are_converted_once(tmp_path, keys, sizes):
    frame = one(tmp_path, f"energy=1 {STRESS} {keys}")
    for f in frame, read(tmp_path / "b.xyz", format_labelled(frame, {}))[0]:
        found = f.positions_A[1, 0], f.energy_eV, f.forces_eV_per_A[0, 0], f.stress_eV_per_A3[0, 0]
        assert found == pytest.approx(sizes, rel=1e-7)


def test_a_unit_in_a_chosen_name_counts_and_an_unclear_one_is_refused(tmp_path):
    assert one(tmp_path, "energy_Ry=1", energy="energy_ry").energy_eV == pytest.approx(units.Ry)
    assert "'furlongs' is not a known unit" in one(tmp_path, "energy=1 energy-unit=furlongs").error.cause
    assert "force-unit" in one(tmp_path, "energy=1 energy-unit=hartree").error.cause


def test_the_options_say_what_the_numbers_are_whatever_the_key(tmp_path):
    sizes = [1, units.GPa, 1000 * units.bar, units.bar, 101325 * units.Pascal, units.Pascal]
    sizes += [units.Ha / units.Bohr**3, units.Ry / units.Bohr**3, 1 / 8]

    @given(
        st.sampled_from(list(zip(StressUnit, sizes, strict=True))), st.sampled_from(StressSign), st.booleans()
    )
    def check(unit_and_size, sign, is_virial):
        unit, size = unit_and_size
        keys = STRESS.replace("stress", "virial") if is_virial else STRESS
        expected = (-size if sign == "pressure" else size) * np.eye(3)
        found = one(tmp_path, keys, stress_unit=unit, stress_sign=sign).stress_eV_per_A3
        np.testing.assert_allclose(found, expected, rtol=1e-7)
        np.testing.assert_allclose(
            one(tmp_path, keys).stress_as_written * stress_factor(unit, sign, 8), found
        )

    check()
