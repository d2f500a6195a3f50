import itertools
from collections import Counter

import numpy as np
import pytest
import spglib
from ase import Atoms
from ase.build import bcc110, bulk, make_supercell
from hypothesis import given
from hypothesis import strategies as st

from alloys import A_A, decorated, disguised, disturbed
from libsigio.labelled import Labelled, read_labelled
from sigmelt.rhea.lattice.mapping import Rejection, map_to_lattice
from sigmelt.rhea.lattice.ordering import pattern_of

SEEDS = st.integers(0, 10**6)


def mapped(atoms, wanted=None):
    return map_to_lattice(atoms.numbers, atoms.cell[:], atoms.positions, wanted)


def pattern(atoms):
    return pattern_of(mapped(atoms).decoration)


@pytest.mark.parametrize("lattice", A_A)
@given(seed=SEEDS)
def test_any_supercell_is_found_in_any_disguise(lattice, seed):
    rng = np.random.default_rng(seed)
    supercell = np.diag(rng.integers(1, 5, 3)) + np.tril(rng.integers(0, 3, (3, 3)), -1)
    ideal = decorated(rng, lattice, supercell)
    strained = disturbed(ideal, rng, 0, 0.1, 0.03)
    moves_A = rng.normal(0, 0.07, (len(ideal), 3))
    rattled = Atoms(strained.numbers, strained.positions + moves_A, cell=strained.cell, pbc=True)
    found = mapped(disguised(rattled, rng))
    assert found.decoration.lattice.name == lattice
    assert pattern_of(found.decoration).key == pattern(ideal).key == pattern(ideal * (1, 2, 1)).key
    assert found.rms_displacement_A == pytest.approx(np.sqrt(moves_A.var(0).sum()), abs=1e-9)


def test_the_lattice_constants_are_those_built():
    found = mapped(bulk("Ti", "hcp", a=2.95, covera=1.587, orthorhombic=True) * (2, 1, 2))
    assert (found.a_A, found.c_over_a) == pytest.approx((2.95, 1.587))
    assert mapped(bulk("W", "bcc", a=3.1, cubic=True)).a_A == pytest.approx(3.1)


@pytest.mark.parametrize("lattice", A_A)
def test_decorations_are_told_apart_as_icet_enumerates_them(lattice):
    from icet.tools import enumerate_structures

    sizes = range(1, 4 if lattice == "hcp" else 7)
    distinct = list(enumerate_structures(bulk("Cu", lattice, a=A_A[lattice]), sizes, ["Cu", "Au"]))
    assert len({pattern(atoms).key for atoms in distinct}) == len(distinct) > 50


def test_there_are_as_many_keys_as_symmetry_leaves_decorations():
    cell = make_supercell(bulk("Cu", "hcp", a=2.6), np.diag([2, 2, 1]))
    fractional = cell.get_scaled_positions()
    symmetry = spglib.get_symmetry((cell.cell[:], fractional, cell.numbers))
    images = fractional @ symmetry["rotations"].swapaxes(1, 2) + symmetry["translations"][:, None]
    permutations = np.abs((images[:, :, None] - fractional + 0.5) % 1 - 0.5).sum(3).argmin(2)
    pairs = set()
    for digits in itertools.product((29, 79), repeat=8):
        cell.numbers = digits
        pairs.add((min(map(tuple, cell.numbers[permutations])), pattern(cell).key))
    assert len(pairs) == len({orbit for orbit, _ in pairs}) == len({key for _, key in pairs})


def test_order_is_told_from_the_structure():
    cell, rng = bulk("W", "bcc", a=3.2, cubic=True) * 3, np.random.default_rng(0)
    assert pattern(cell).order == "pure"
    cell.symbols[::2] = "Ta"
    assert pattern(cell).order == "ordered"
    cell.symbols[[0, 1]] = ["W", "Ta"]  # no period is left, but the pairs are still those of B2
    assert pattern(cell).order == "ordered"
    shuffled = []
    for _ in range(40):
        cell.numbers = rng.permutation(cell.numbers)
        shuffled.append(pattern(cell).order)
    assert shuffled.count("random") >= 39


def liquid():
    rng, points = np.random.default_rng(1), []
    while len(points) < 54:
        point = rng.uniform(0, 10, 3)
        if all(np.linalg.norm((point - other + 5) % 10 - 5) > 2.1 for other in points):
            points.append(point)
    return Atoms("W54", points, cell=[10] * 3, pbc=True)


def stacked(layers):
    sites = [[n / 3, n / 3, k / len(layers)] for k, n in enumerate(layers)]
    cell = [2.9, 2.9, 2.9 * np.sqrt(2 / 3) * len(layers), 90, 90, 60]
    return Atoms(numbers=[22] * len(layers), scaled_positions=sites, cell=cell, pbc=True)


BCC = bulk("W", "bcc", a=3.2, cubic=True) * 3
OMEGA = [[0, 0, 0], [1 / 3, 2 / 3, 0.5], [2 / 3, 1 / 3, 0.5]]
A15 = [[0, 0, 0], [0.5] * 3, *(np.roll([x, 0, 0.5], n) for x in (0.25, 0.75) for n in range(3))]
OTHERS = {
    "vacancies": BCC[1:],
    "interstitials": BCC + Atoms("W", [[1.6, 0.8, 0]]),
    "surface": bcc110("W", (2, 2, 5), a=3.2, vacuum=6, periodic=True),
    "liquid": liquid(),
    "left their bcc sites": BCC[1:] + Atoms("W", [[4.8, 4, 3.2]]),
    "reflection that bcc lacks": Atoms("Ti3", scaled_positions=OMEGA, cell=[4.6, 4.6, 2.82, 90, 90, 120]),
}


@pytest.mark.parametrize("reason", OTHERS)
def test_what_is_no_decoration_is_rejected_with_its_reason(reason):
    with pytest.raises(Rejection, match=reason):
        mapped(OTHERS[reason])


@pytest.mark.parametrize(
    "atoms",
    [
        bulk("Po", "sc", a=3.3),
        bulk("Si"),
        bulk("NaCl", "rocksalt", a=5.6),
        Atoms("W8", scaled_positions=A15, cell=[5.05] * 3),
        stacked([0, 1, 0, 2]),
        stacked([0, 1, 2] * 4 + [0, 1]),
        stacked([0, 1] * 5 + [2]),
        Atoms("W", cell=[15] * 3),
        Atoms("W", cell=[0.01, 50, 50]),
    ],
    ids=["sc", "diamond", "rock salt", "A15", "dhcp", "faulted fcc", "faulted hcp", "atom", "needle"],
)
def test_other_lattices_are_rejected(atoms):
    for cell in (atoms, disturbed(atoms * (2, 2, 1), np.random.default_rng(0), 0.04)):
        with pytest.raises(Rejection):
            mapped(cell)


def test_a_named_lattice_rejects_the_others_and_settles_a_doubt():
    with pytest.raises(Rejection, match="is bcc, not fcc"):
        mapped(BCC, "fcc")
    midway = Atoms("Fe2", scaled_positions=[[0] * 3, [0.5] * 3], cell=[2.7, 2.7, 2.7 * 2**0.25])
    with pytest.raises(Rejection, match="between"):
        mapped(midway)
    assert [mapped(midway, name).decoration.lattice.name for name in ("bcc", "fcc")] == ["bcc", "fcc"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("agpd_fcc.xyz", {"fcc": 774, "decorations": 774}),
        ("ni3mo_hcp_strained.extxyz", {"hcp": 121, "decorations": 1}),
        ("ni4mo_fcc_strained.extxyz", {"fcc": 121, "decorations": 1}),
        ("nbmotaw_binary_small_cells.extxyz", {"bcc": 160, "decorations": 80}),
        ("nbmotaw_quaternary_md.extxyz", {"bcc": 16, "decorations": 1}),
    ],
)
def test_real_files_have_the_lattices_that_their_authors_say(shared, name, expected):
    frames = [f for f in read_labelled(shared / "alloys" / f"{name}.gz") if isinstance(f, Labelled)]
    found = [map_to_lattice(f.numbers, f.cell_A, f.positions_A).decoration for f in frames]
    keys = {pattern_of(decoration).key for decoration in found}
    assert {**Counter(decoration.lattice.name for decoration in found), "decorations": len(keys)} == expected


@pytest.mark.parametrize("n_layers", range(3, 9))
def test_a_stacking_fault_in_a_tilted_cell_is_no_crystal_however_it_is_rattled(n_layers):
    rng = np.random.default_rng(n_layers)
    perfect = bulk("Cu", "fcc", a=3.6) * (2, 2, n_layers)
    faulted = perfect.copy()
    # Shockley's partial: the next layer lands on the other hollow site.
    faulted.cell[2] += (perfect.cell[0] + perfect.cell[1]) / 6
    for rattle_A in (0, 0.05, 0.1, 0.15):
        assert mapped(disturbed(perfect, rng, rattle_A)).decoration.lattice.name == "fcc"
        with pytest.raises(Rejection):
            mapped(disguised(disturbed(faulted, rng, rattle_A), rng))


@pytest.mark.parametrize("path", ["Bain", "Burgers"])
def test_stopping_at_a_close_lattice_gives_what_trying_all_would(path, monkeypatch):
    def outcome(atoms):
        try:
            return mapped(atoms).decoration.lattice.name
        except Rejection as reason:
            return str(reason)

    cells = []
    for share in np.linspace(0, 1, 41):
        # The orthorhombic cell of bcc, on its way to fcc or to hcp.
        end = (1, 1, 1) if path == "Bain" else (2 / 3**0.5, 2, (32 / 9) ** 0.5)
        edges = np.array([1, 2**0.5, 2**0.5]) ** (1 - share) * np.array(end) ** share
        shuffle = share / 6 * (path == "Burgers")
        places = [(0, 0, 0), (0.5, 0.5, 0), (0, 0.5 + shuffle, 0.5), (0.5, shuffle, 0.5)]
        cells.append(Atoms("Ti4", scaled_positions=places, cell=3.2 * edges, pbc=True))
    quick = list(map(outcome, cells))
    monkeypatch.setattr("sigmelt.rhea.lattice.mapping._UNRIVALLED", 0)
    assert quick == list(map(outcome, cells))
    assert (quick[0], quick[-1]) == ("bcc", "fcc" if path == "Bain" else "hcp")
