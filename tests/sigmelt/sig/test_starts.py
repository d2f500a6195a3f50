"""A start keeps to its run's magnetic order and kind of density, and says when it is a guess."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import fake_edmft
import solid_dmft_fixtures
import toy
from commands import EXAMPLE
from edmft_fixtures import NOMINAL_EV, indmfl_text, matrix_text, write_run
from in_process import shell
from libsigio.codes import abinit, edmft, solid_dmft
from libsigio.codes.abinit.selfenergy import SelfFile, format_self_file, read_self_file
from libsigio.codes.abinit.settings import frequencies_eV, setup_of
from libsigio.codes.abinit.variables import Input
from libsigio.errors import InputError
from libsigio.formats.sigma import Donor, Sigma, coefficient_fields, component_count, splittings_eV
from libsigio.records import read_sigmas
from libsigio.structure import Structure
from sigmelt.sig.transfer.starts import make_start

DONE = EXAMPLE / "done" / "feo-12.6"
TEMPLATE = (EXAMPLE / "run.abi").read_text()
PAIR = """ntypat 1 znucl 28 natom 2 typat 1 1 acell 5 6 9 xred 0 0 0 0.1 0.2 0.4 nsppol 2 tsmear 1000 K
usedmft 1 lpawu 2 upawu 8 eV dmftbandi 1 dmftbandf 10 dmft_iter 1 dmft_solv 2 dmft_nwlo 32 dmft_nwli 20000
"""


def magnetic(setup, splittings_eV):
    """Return a record whose Σ↓ - Σ↑ is that, on each atom, and whose double counting is split by a tenth."""
    table, count = np.zeros((component_count(setup.blocks), 3)), sum(len(b.orbitals) for b in setup.blocks)
    counted_eV = np.zeros(count)
    for block in setup.blocks:
        shift_eV = splittings_eV[block.atoms[0]] * (block.spin == "down")
        table[np.diag(block.components) - 1] = 25 + shift_eV, -5 - shift_eV, 0
        counted_eV[np.diag(block.components) - 1] = 25 + shift_eV / 10
    fields = {name: getattr(setup, name) for name in setup.__struct_fields__} | coefficient_fields(
        table, count
    )
    return Sigma(**fields, id="a", source="a", mu_eV=1.0, double_counting_eV=counted_eV.tolist())


def split_eV(record, target):
    start, notes = make_start(record, target, "run")
    return list(splittings_eV(start.sigma_eV[:, -1].real, target.setup.blocks).values()), " ".join(notes)


SIGNS = st.tuples(*[st.sampled_from([-1, 1])] * 2)


@given(SIGNS, SIGNS, st.booleans())
def test_spins_follow_spinat(tmp_path_factory, ours, wanted, reordered):
    folder = tmp_path_factory.mktemp("run")
    (folder / "a.abi").write_text(f"{PAIR}spinat 0 0 {2 * wanted[0]} 0 0 {1.99 * wanted[1]}")
    target = abinit.read_target(folder)
    record = magnetic(target.setup, np.multiply(ours, [2, 3]))
    if reordered:
        old = record.structure
        record.structure = Structure.of(old.symbols, old.cell, old.positions[::-1])
    start, notes = make_start(record, target, "run")
    exact_eV = np.multiply(wanted, [3, 2] if reordered else [2, 3])
    for values_eV, share in ((start.sigma_eV[:, 0].real, 1), (start.double_counting_eV, 0.1)):
        assert list(splittings_eV(values_eV, target.setup.blocks).values()) == pytest.approx(share * exact_eV)
    assert bool(notes) == (ours[:: -1 if reordered else 1] != wanted)


@pytest.mark.parametrize(
    ("spinat", "ours", "note"), [("", [2, -3], ""), ("spinat 0 0 1 0 0 1", [2, -0.01], "no moment on atom 2")]
)
def test_a_site_without_a_moment_on_either_side_is_left(tmp_path, spinat, ours, note):
    (tmp_path / "a.abi").write_text(PAIR + spinat)
    target = abinit.read_target(tmp_path)
    found_eV, notes = split_eV(magnetic(target.setup, ours), target)
    assert found_eV == pytest.approx(ours) and note in notes and "exchanged" not in notes


@pytest.mark.parametrize("bare", [False, True])
def test_spins_follow_the_seed_of_an_edmft_run(tmp_path, bare):
    path = write_run(tmp_path, impurities=2, magnetic=True, finished=False) / "sig.inp"
    omega_eV, sigma_eV, counted_eV = fake_edmft.read_sig_inp(path)
    fake_edmft.write_sig_inp(path, omega_eV, sigma_eV + np.repeat([-1, 1, 1, -1], 5)[:, None], counted_eV)
    target = edmft.read_target(tmp_path)
    record = replace(magnetic(target.setup, [2, 3]), double_counting_eV=[NOMINAL_EV] * 20)
    assert split_eV(replace(record, blocks=[]) if bare else record, target)[0] == pytest.approx([2, -3])


def test_an_edmft_antiferromagnet_does_not_average_a_ferromagnet_away(tmp_path):
    setup = edmft.read_setup(write_run(tmp_path, impurities=2, magnetic=True, finished=False))
    up, down = np.diag(range(1, 6)), np.diag(range(6, 11))
    (tmp_path / "case.indmfl").write_text(indmfl_text([0, 1], [up, down]))
    (tmp_path / "case.indmfldn").write_text(indmfl_text([0, 1], [down, up]))
    (tmp_path / "case.indmfi").write_text(f"1\n10\n{matrix_text(np.diag(range(1, 11)))}")
    (tmp_path / "sig.inp").unlink()
    target = edmft.read_target(tmp_path)
    target.setup.blocks = [replace(block, U_eV=5.0, J_eV=0.93) for block in target.setup.blocks]
    assert np.sign(split_eV(magnetic(setup, [2, -2]), target)[0]).tolist() == [1, -1]
    with pytest.raises(InputError, match="magnetic order is not the record's"):
        make_start(magnetic(setup, [2, 2]), target, "run")


@pytest.mark.parametrize(("ours", "exact"), [([2, 3, 4], [2, 3, -4]), ([-2, -3, 4], [-2, -3, 4])])
def test_spins_follow_magmom_up_to_one_sign(tmp_path, ours, exact):
    general = "magnetic = true\nmagmom = [1.0, 1.0, -1.0]"
    target = solid_dmft.read_target(
        solid_dmft_fixtures.write_prepared(tmp_path, shells=(0, 1, 2), general=general)
    )
    assert split_eV(magnetic(target.setup, ours), target)[0] == pytest.approx(exact)


def test_a_one_shot_template_stays_one_shot_when_started_and_when_resumed(tmp_path):
    one_shot = TEMPLATE.replace("nstep2 25", "nstep2 1").replace("dmft_iter 1", "dmft_iter 40")
    (tmp_path / "run.abi").write_text(one_shot)
    said = shell(f"sig-encode {DONE} | sig-init --template run.abi --into run", tmp_path).stderr
    shell(f"sig-encode {DONE} | sig-init --cold --template run.abi --into cold", tmp_path)
    assert "one-shot" in said and len(list(tmp_path.glob("run/*Self-omega*"))) == 1
    assert (tmp_path / "run/run.abi").read_text() == (tmp_path / "cold/run.abi").read_text()
    assert abinit.read_setup(tmp_path / "run").dft.values["density"] == "one-shot"
    shell(f"cp {DONE}/run.log.gz . && touch Fe.xml O.xml", tmp_path / "run")
    abinit.open_job(tmp_path / "run").prepare(["abinit"])
    assert Input.read(tmp_path / "run/run.abi").datasets == [1, 2]


def test_a_one_shot_edmft_run_stays_one_shot(tmp_path):
    write_run(tmp_path / "done")
    params = write_run(tmp_path / "new", finished=False, settings="max_lda_iterations = 0\n") / "params.dat"
    before = params.read_text()
    assert "one-shot" in shell("sig-encode done | sig-init --into new", tmp_path).stderr
    assert params.read_text() == before


def donors(*distances):
    return {"donors": [Donor("a", "a", None, distance, 1 / len(distances)) for distance in distances]}


@pytest.mark.parametrize(
    ("fields", "note"),
    [
        (donors(0.25), "far donor"),
        (donors(0.25, 0.02), ""),
        ({"coverage": 0.2}, "low cover"),
        ({"coverage": 0.9}, ""),
    ],
)
def test_a_start_that_is_an_extrapolation_says_so(tmp_path, fields, note):
    shell(f"sig-encode {DONE} -o a.jsonl", tmp_path)
    toy.save(
        tmp_path / "a.jsonl", [replace(record, **fields) for record in read_sigmas(tmp_path / "a.jsonl")]
    )
    said = shell(f"sig-init a.jsonl --template {EXAMPLE}/run.abi --into run", tmp_path).stderr
    assert note in said and ("longer than a cold" in said) == bool(note)


@pytest.mark.parametrize("kelvin", [300, 1160, 5000])
def test_a_hubbard_i_self_energy_comes_back_between_the_matsubara_frequencies(tmp_path, kelvin):
    """A straight line between those is over 0.1 eV off."""
    text = (
        PAIR.replace("1000 K", f"{kelvin} K").replace("nsppol 2", "").replace("natom 2 typat 1 1", "natom 1")
    )
    (tmp_path / "a.abi").write_text(text)
    omega_eV = frequencies_eV(Input(text, "a"))
    levels_eV = np.linspace(-1, 2, 5)[:, None]
    diagonal_eV = 30 + 1 / (1j * omega_eV - levels_eV) + 9 / (1j * omega_eV + 4)
    exact_eV = np.eye(5)[:, :, None] * diagonal_eV
    (tmp_path / "sigma").write_bytes(
        format_self_file(SelfFile(1, 1, 0, omega_eV, exact_eV, np.full(5, 30.0)))
    )
    toy.save(tmp_path / "a.extxyz", [setup_of(Input(text, "a")).structure])
    shell("sig-encode sigma --structure a.extxyz -o a.h5", tmp_path)
    shell("sig-init a.h5 --template a.abi --into run --no-relax", tmp_path)
    np.testing.assert_allclose(
        read_self_file(next(tmp_path.glob("run/*Self*"))).sigma_eV, exact_eV, atol=0.02
    )


@pytest.mark.parametrize("fields", [donors(0.35), {"coverage": 0.04}])
def test_a_start_that_is_worse_than_none_gives_way_to_a_cold_one(tmp_path, fields):
    shell(f"sig-encode {DONE} -o a.jsonl", tmp_path)
    toy.save(tmp_path / "a.jsonl", [replace(next(read_sigmas(tmp_path / "a.jsonl")), **fields)])
    init = f"sig-init a.jsonl --template {EXAMPLE}/run.abi --into"
    assert "starts cold" in shell(f"{init} far", tmp_path).stderr
    shell(f"{init} cold --cold", tmp_path)
    shell(f"{init} kept --keep-far", tmp_path)
    assert (tmp_path / "far/run.abi").read_text() == (tmp_path / "cold/run.abi").read_text()
    assert {path.parent.name for path in tmp_path.glob("*/*Self-omega*")} == {"kept"}


def test_numbered_atom_types_take_the_option_that_their_error_names(tmp_path):
    box = "ITEM: BOX BOUNDS pp pp pp\n" + "0 2.35\n" * 3
    atoms = "ITEM: ATOMS id type x y z\n1 1 0 0 0\n2 2 1.2 1.1 1.2\n"
    (tmp_path / "a.dump").write_text(f"ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\n{box}{atoms}")
    shell(f"sig-encode {DONE} -o a.h5", tmp_path)
    shell(f"cp {DONE}/*Self-omega* sigma.gz", tmp_path)
    for command in (
        "sig-select a.dump -n 1",
        "sig-retrieve a.dump --archive a.h5",
        "sig-encode sigma.gz --structure a.dump",
        f"sig-init --cold a.dump --template {EXAMPLE}/run.abi --into run",
    ):
        assert "--elements" in shell(command, tmp_path, ok=(2,)).stderr
        shell(f"{command} --elements Fe,O", tmp_path)
