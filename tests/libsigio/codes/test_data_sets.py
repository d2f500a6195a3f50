"""Frames from LAMMPS, MLIP, pymatgen and ASE's databases."""

import json

import ase.db
import ase.io
import numpy as np
import pytest
from ase import units
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixCartesian

from libsigio.errors import InputError
from libsigio.reading.frame_options import StressUnit
from libsigio.structure import hash_of_arrays
from reading import assert_same, read
from vasp_fixtures import rattled, rows

ATOMS = rattled(0)
# The box has its origin at (1, 2, 3), and edges (4, 0, 0), (-1, 5, 0) and (0.5, 1, 6).
DUMP = """ITEM: TIMESTEP
100
ITEM: NUMBER OF ATOMS
2
ITEM: BOX BOUNDS xy xz yz pp pp pp
0 5.5 -1
2 8 0.5
3 9 1
ITEM: ATOMS id type x y z fx fy fz c_pe[1]
2 2 2.75 5 6 -0.1 -0.2 -0.3 -4.5
1 1 1 2 3 0.1 0.2 0.3 -3.5
"""
NAMED = DUMP.replace("type", "type element").replace("\n2 2 ", "\n2 2 W ").replace("\n1 1 ", "\n1 1 Ta ")
SCALED = DUMP.replace("x y z", "xs ys zs").replace("2.75 5 6", "0.5 0.5 0.5").replace("1 1 2 3", "1 0 0 0")


@pytest.mark.parametrize(("text", "elements"), [(DUMP, ("Ta", "W")), (SCALED, ("Ta", "W")), (NAMED, ())])
def test_a_dump_has_forces_and_no_energy(tmp_path, text, elements):
    *frames, cut = read(tmp_path / "dump", 2 * text + text[:-2], elements=elements)
    for frame in frames:
        assert (frame.symbols, frame.energy_eV, frame.key("timestep")) == (["Ta", "W"], None, "100")
        assert frame.cell_A.tolist() == [[4, 0, 0], [-1, 5, 0], [0.5, 1, 6]]
        assert frame.positions_A.tolist() == [[0, 0, 0], [1.75, 3, 3]]
        assert frame.forces_eV_per_A[0].tolist() == [0.1, 0.2, 0.3]
        assert frame.columns == {"c_pe_1:R:1": [["-3.5"], ["-4.5"]]}
    assert len(frames) == 2 and "cut off" in cut.error.cause


def test_a_dump_in_real_units_is_converted(tmp_path):
    frames = read(tmp_path / "dump", f"ITEM: UNITS\nreal\n{NAMED}{NAMED}")
    assert frames[1].forces_eV_per_A[0, 0] == pytest.approx(0.1 * units.kcal / units.mol)


@pytest.mark.parametrize(
    ("text", "elements"),
    [
        (DUMP, ()),
        (DUMP, ("Ta",)),
        (NAMED, ("W", "Ta")),
        (NAMED.replace(" W ", " C ").replace(" Ta ", " C "), ()),
        ('2\nLattice="3 0 0 0 3 0 0 0 3"\n1 0 0 0\n2 1.5 1.5 1.5\n', ()),
    ],
    ids=["none", "too few", "contradicted", "LAMMPS's default names", "xyz"],
)
def test_elements_are_never_guessed_from_types(tmp_path, text, elements):
    with pytest.raises(InputError, match="--elements"):
        read(tmp_path / "frames", text, elements=elements)


@pytest.mark.parametrize("options", [{"masses": True}, {"atom_type_labels": True}, {}])
def test_a_data_file_names_its_elements_by_mass_or_label(tmp_path, options):
    ase.io.write(path := tmp_path / "data.cuau", ATOMS, "lammps-data", specorder=["Cu", "Au"], **options)
    if not options:
        with pytest.raises(InputError, match="--elements"):
            read(path)
    path.write_text(path.read_text().replace("xy xz yz", "xy\xa0xz  yz").replace("\n", "\r"))
    (frame,) = read(path, elements=() if options else ("Cu", "Au"))
    assert frame.structure_hash == hash_of_arrays(list(ATOMS.symbols), ATOMS.cell.array, ATOMS.positions)
    assert frame.energy_eV is frame.forces_eV_per_A is None


def test_a_mass_of_one_is_not_hydrogen(tmp_path):
    box = "".join(f"0 3 {axis}lo {axis}hi\n" for axis in "xyz")
    with pytest.raises(InputError, match="--elements"):
        read(
            tmp_path / "a", f"title\n\n1 atoms\n1 atom types\n{box}\nMasses\n\n1 1.0\n\nAtoms\n\n1 1 0 0 0\n"
        )


def cfg(atoms, stress):
    sites = rows("%d %d" + " %.8f" * 6, [[1, 0], [2, 0], [3, 0], [4, 1]], atoms.positions, atoms.get_forces())
    return (
        f"BEGIN_CFG\n Size\n 4\n Supercell\n{rows('%.8f %.8f %.8f', atoms.cell)}"
        f" AtomData: id type cartes_x cartes_y cartes_z fx fy fz\n{sites}"
        f" Energy\n {atoms.get_potential_energy()}\n"
        f" PlusStress: xx yy zz yz xz xy\n{rows('%.8f ' * 6, [stress])}"
        " Feature EFS_by\tVASP\n Feature mindist 2.4\nEND_CFG\n\n"
    )


def test_mlips_stress_is_a_virial_unless_the_user_says_otherwise(tmp_path):
    text = cfg(ATOMS, -ATOMS.get_stress() * ATOMS.get_volume())
    frame, failed, cut = read(
        tmp_path / "a.cfg",
        text + text.replace("VASP", "VASP_not_converged") + text[:99],
        elements=("Cu", "Au"),
    )
    assert_same([frame], [ATOMS])
    assert frame.key("mindist") == "2.4" and "unconverged" in failed.flaw and "cut off" in cut.error.cause
    keys = {"elements": ("Cu", "Au"), "stress_unit": StressUnit.eV_per_A3}
    assert_same(read(tmp_path / "a.cfg", cfg(ATOMS, ATOMS.get_stress()), **keys), [ATOMS])


def test_mlips_older_stress_has_the_other_sign(tmp_path):
    text = cfg(ATOMS, ATOMS.get_stress() * ATOMS.get_volume()).replace("PlusStress", "Stress")
    assert_same(read(tmp_path / "a.cfg", text, elements=("Cu", "Au")), [ATOMS])


def test_a_real_cfg_is_read_whole(shared):
    frames = read(shared / "alloys/monbtita.cfg.gz", elements=("Mo", "Nb", "Ti", "Ta"))
    assert (len(frames), frames[0].energy_eV, set(frames[0].symbols)) == (720, -635.01138369, {"Ta"})


STRUCTURE = {
    "@module": "pymatgen.core.structure",
    "lattice": {"matrix": ATOMS.cell.tolist()},
    "sites": [
        {"species": [{"element": symbol, "occu": 1}], "abc": abc.tolist(), "properties": {"magmom": 0.5}}
        for symbol, abc in zip(ATOMS.symbols, ATOMS.get_scaled_positions(wrap=False), strict=True)
    ],
}
ENERGY, FORCES = ATOMS.get_potential_energy(), ATOMS.get_forces().tolist()
KBAR = -ATOMS.get_stress(voigt=False) / units.bar / 1000
OF_VASP = KBAR.ravel()[[0, 4, 8, 1, 5, 2]].tolist()
LAYOUTS = {
    "maml": [{"structure": STRUCTURE, "outputs": {"energy": ENERGY, "forces": FORCES, "stress": OF_VASP}}],
    "per atom": [
        {
            "structure": STRUCTURE,
            "data": {"energy_per_atom": ENERGY / 4, "forces": FORCES, "virial_stress": OF_VASP},
        }
    ],
    "relaxed": {
        "structure": STRUCTURE | {"lattice": {"matrix": (1.1 * ATOMS.cell.array).tolist()}},
        "output": {"structure": STRUCTURE, "energy": ENERGY, "forces": FORCES, "stress": KBAR.tolist()},
    },
    "by id": {
        "a": {"a-0": {"structure": STRUCTURE, "energy": ENERGY, "force": FORCES, "stress": KBAR.tolist()}}
    },
    "ionic steps": {
        "steps": [
            {
                "structure": STRUCTURE,
                "e_fr_energy": ENERGY,
                "e_0_energy": 9,
                "forces": FORCES,
                "stress": KBAR.tolist(),
            }
        ]
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_pymatgens_json_in_its_usual_layouts(tmp_path, layout):
    frames = read(
        tmp_path / "a.json", f"{json.dumps(LAYOUTS[layout])}\n{json.dumps(LAYOUTS[layout], indent=1)}"
    )
    assert_same(frames, [ATOMS, ATOMS])
    assert frames[0].columns == {"magmoms:R:1": [["0.5"]] * 4}


def test_json_that_is_no_ordered_crystal_is_named(tmp_path):
    (frame,) = read(tmp_path / "a.json", json.dumps(STRUCTURE).replace('"occu": 1', '"occu": 0.5'))
    assert "partly occupied" in frame.error.cause
    for text in json.dumps(STRUCTURE)[:-9], "[" * 200_000:
        with pytest.raises(InputError, match="JSON"):
            read(tmp_path / "a.json", text)


@pytest.mark.parametrize("name", ["a.db", "a.json"])
def test_a_databases_keys_and_data_are_kept_and_may_be_the_labels(tmp_path, name):
    data = {"dft_forces": ATOMS.get_forces(), "dft_stress": ATOMS.get_stress(), "kpts": [2, 2, 2]}
    bare = ATOMS.copy()
    bare.set_initial_magnetic_moments([1, 2, 3, 4])
    ase.db.connect(tmp_path / name).write(
        bare, dft_energy=ENERGY, config_type="hot bulk", good=True, data=data
    )
    assert_same(frames := read(tmp_path / name), [ATOMS], 1e-12)
    assert frames[0].info == {"kpts": "2 2 2", "config_type": "hot bulk", "good": "T"}
    assert frames[0].columns["initial_magmoms:R:1"][3] == ["4.0"]


@pytest.mark.parametrize("name", ["a.traj", "a.db", "a.extxyz"])
def test_forces_that_a_constraint_has_zeroed_are_absent(tmp_path, name):
    atoms = rattled(0)
    atoms.constraints = FixCartesian([1], [True, False, True])
    atoms.calc = SinglePointCalculator(atoms, energy=ENERGY, forces=atoms.get_forces())
    ase.io.write(tmp_path / name, atoms)
    assert np.argwhere(~read(tmp_path / name)[0].has_forces).tolist() == [[1, 0], [1, 2]]
