"""Labels say what sets their energy, and runs that would be misread are refused by name."""

import gzip
import hashlib
import io
import shutil

import ase.io
import numpy as np
import pytest

from commands import EXAMPLE
from edmft_fixtures import write_run
from in_process import records_of, shell
from libsigio.codes import abinit, edmft
from libsigio.codes.abinit.settings import setup_of
from libsigio.codes.abinit.variables import Input
from libsigio.errors import InputError
from libsigio.labelled import read_labelled
from libsigio.reading.label_sources import check_one_source

DONE = EXAMPLE / "done" / "feo-12.6"
PAW = """\
- pspini: atom type   1  psp file is data/Fe.xml
 basis_size (lnmax)=  6 (lmn_size= 18), orbitals=   0   1   2   0   1   2
 Spheres core radius: rc_sph= 2.20000000
"""
LOG = (
    gzip.decompress((DONE / "run.log.gz").read_bytes())
    .decode()
    .replace("== DATASET  1", PAW + "== DATASET  1")
)
MESH = "3    0    0      0    3    0      0    0    3"


def finished(folder, old="", new="", paw="one"):
    """The example's run, with one change to its log."""
    assert old in LOG
    shutil.copytree(DONE, folder, ignore=shutil.ignore_patterns("run.log.gz"))
    (folder / "run.log").write_text(LOG.replace(old, new))
    (folder / "data").mkdir()
    (folder / "data/Fe.xml").write_text(paw)
    return folder


def pool(folder, text):
    (folder / "labels.extxyz").write_text(text)
    check_one_source(read_labelled(folder / "labels.extxyz"))


def test_a_label_states_its_settings(tmp_path):
    atoms = ase.io.read(io.StringIO(shell(f"dmft-labels {finished(tmp_path / 'a')}").stdout), format="extxyz")
    assert atoms.info["state"].split("; ")[1:] == [
        "ecut = 15 Ha",
        "pawecutdg = 30 Ha",
        "functional = ixc -1012",
        "options = usepawu 10",
        "density = self-consistent",
        "Fe PAW = 18 projectors within 2.2 bohr",
        f"Fe PAW file = sha256 {hashlib.sha256(b'one').hexdigest()[:12]}",
    ]
    zone_per_A3 = (2 * np.pi) ** 3 * atoms.cell.reciprocal().volume
    assert atoms.info["kpoint_spacing_per_A"] ** 3 == pytest.approx(zone_per_A3 / 27, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (("ecut      1.5", "ecut      2.0"), "ecut"),
        (("pawecutdg      3", "pawecutdg      4"), "pawecutdg"),
        (("ixc       -1012", "ixc 11"), "functional"),
        (("ixc       -1012", ""), "functional"),
        (("usepawu2         10", "usepawu2 14"), "options"),
        (("useylm           1", "ecutsm 5.0E-01 Hartree"), "options"),
        (("rc_sph= 2.2", "rc_sph= 2.1"), "Fe PAW"),
        (("", "", "two"), "Fe PAW file"),
        ((MESH, MESH.replace("3", "4")), "kpoint_spacing_per_A"),
        ((MESH, f"{MESH}\n nshiftk 4"), "kpoint_spacing_per_A"),
    ],
)
def test_runs_of_other_settings_are_not_pooled_nor_branches_nor_one_record(tmp_path, change, named):
    finished(tmp_path / "a")
    log = finished(tmp_path / "b", *change) / "run.log"
    assert "2 added" in shell("sig-encode a b -o both.h5", tmp_path).stderr
    log.write_text(log.read_text().replace(" -38.", " -39."))
    assert [verdict["branch"] for verdict in records_of("dmft-converged a b", tmp_path)] == [1, 1]
    with pytest.raises(InputError, match=f"its {named} is (?s:.*)--pool"):
        pool(tmp_path, shell("dmft-labels a b", tmp_path).stdout)


def test_other_volumes_pool_and_so_do_labels_that_state_less(tmp_path):
    new = shell(f"dmft-labels {finished(tmp_path / 'a')} {EXAMPLE}/done/feo-13.5").stdout
    frames = ase.io.read(io.StringIO(new), ":", "extxyz")
    frames[0].info["state"] = frames[0].info["state"].partition(";")[0]
    del frames[0].info["kpoint_spacing_per_A"]
    ase.io.write(old := io.StringIO(), frames[0], "extxyz")
    pool(tmp_path, old.getvalue() + new)
    # What the first frame leaves unknown must still agree among the rest.
    with pytest.raises(InputError, match="ecut"):
        pool(tmp_path, old.getvalue() + new + new.replace("ecut = 15", "ecut = 20"))


def test_the_tolerance_on_the_mesh_holds_between_any_two_labels(tmp_path):
    text = shell(f"dmft-labels {DONE}").stdout
    middle, low, high = (text.replace("per_A=0.90005", f"per_A={value}") for value in (1, 0.8, 1.2))
    pool(tmp_path, middle + low)
    pool(tmp_path, middle + high)
    with pytest.raises(InputError, match=r"is 1\.2, .* is 0\.8"):
        pool(tmp_path, middle + low + high)


def test_a_start_crosses_cutoffs_and_meshes_and_a_resumed_run_does_not(tmp_path):
    finished(tmp_path / "a")
    finished(tmp_path / "b", "ecut      1.5", "ecut      2.0")
    template = (EXAMPLE / "run.abi").read_text()
    (tmp_path / "other.abi").write_text(template.replace("ecut 15", "ecut 25").replace("3 3 3", "2 2 2"))
    shell("sig-encode a b -o both.h5", tmp_path)
    start = f"sig-retrieve {EXAMPLE}/new.extxyz --archive both.h5 --like other.abi"
    assert records_of(start, tmp_path)[0]["dft"] is None
    shell(f"{start} | sig-init --template other.abi --into new", tmp_path)
    assert len(list(tmp_path.glob("new/*Self-omega*"))) == 2
    for name in ("Fe.xml", "O.xml"):
        (tmp_path / "b" / name).touch()
    with pytest.raises(InputError, match="ecut is 15 Ha, not 20 Ha"):
        abinit.open_job(tmp_path / "b").prepare(["abinit"])


def test_an_input_has_the_mesh_of_its_echo():
    text = (DONE / "run.abi").read_text()
    assert (
        setup_of(Input(text, "a")).dft.kpoint_spacing_per_A
        == abinit.read_setup(DONE).dft.kpoint_spacing_per_A
    )


def test_an_edmft_run_states_wien2ks_settings(tmp_path):
    scf = write_run(tmp_path) / "case.scf"
    head = ":GMA  : POTENTIAL AND CHARGE CUT-OFF  14.00 Ry**.5\n:POT  : POTENTIAL OPTION EX_LDA EC_LDA\r\n"
    scf.write_text(head + scf.read_text())
    (tmp_path / "case.in1c").write_text("WFFIL  EF=.5\r\n  8.50       10    4 (R-MT*K-MAX)\r\n")
    (tmp_path / "case.klist").write_text("  1  0  0  0 10  1.0 -7.0  1.5   1000 k, div: (  5 20100)\nEND\n")
    found = edmft.read_setup(tmp_path).dft
    assert found.values == {
        "RKmax": "8.5",
        "functional": "EX_LDA EC_LDA",
        "GMAX": "14.00",
        "Fe RMT": "1.8 bohr",
    }
    assert found.kpoint_spacing_per_A == pytest.approx(2 * np.pi / (12 * 10_000) ** (1 / 3), rel=1e-4)


def contents(folder):
    return {path: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Version 10.0.3", "Version 10.6.3", "later ABINIT"),
        ("Version 10.0.3", "Version 11.0.1", "later ABINIT"),
        ("from G(w)", "from G(iw)", "later ABINIT"),
        ("Solve impurity model", "Impurity solver", "does not word their solves"),
    ],
)
def test_a_run_that_would_be_misread_is_refused_and_left_alone(tmp_path, old, new, cause):
    before = contents(finished(tmp_path / "run", old, new))
    for command in (
        "dmft-converged run",
        "dmft-labels run --include-unconverged",
        "dmft-run run --command false",
        "sig-encode run",
        "sig-init --cold --into run",
        f"sig-encode {DONE} | sig-init --into run --template {EXAMPLE}/run.abi",
    ):
        assert cause in shell(command, tmp_path, ok=(2,)).stderr
    assert contents(tmp_path / "run") == before
    if "word" not in cause:
        (tmp_path / "run/run.log").rename(tmp_path / "run/run.abo")
        assert cause in shell("dmft-labels run --include-unconverged", tmp_path, ok=(2,)).stderr


def test_a_later_self_energy_file_is_refused_without_its_log(tmp_path):
    shutil.copy(DONE / "run.abi", tmp_path)
    path = tmp_path / "runo_DS2_Self-omega_iatom0001_isppol1"
    path.write_text(
        "# DFT+DMFT self-energy for each frequency\n#\n#\n#\n#### 2 1 1 1 1 0.1\n0.1 1 0\n#dc 1 0\n"
    )
    for command in ("sig-init --cold --into .", f"sig-encode {path.name}"):
        assert "later ABINIT" in shell(command, tmp_path, ok=(2,)).stderr
    assert path.exists()


@pytest.mark.parametrize(("line", "cause"), [("dmft_entropy2 1", "dmft_entropy"), ("getself2 1", "getself")])
def test_such_an_input_makes_no_run(tmp_path, line, cause):
    (tmp_path / "run.abi").write_text(f"{(EXAMPLE / 'run.abi').read_text()}{line}\n")
    command = f"sig-init --cold {EXAMPLE}/new.extxyz --template run.abi --into new"
    assert cause in shell(command, tmp_path, ok=(2,)).stderr
    assert not (tmp_path / "new").exists()


def test_a_job_of_a_later_abinit_is_ended_at_its_banner(tmp_path):
    shell(f"sig-init --cold {EXAMPLE}/new.extxyz --template {EXAMPLE}/run.abi --into .", tmp_path)
    for name in ("Fe.xml", "O.xml"):
        (tmp_path / name).touch()
    (tmp_path / "later").write_text("#!/bin/sh\necho .Version 10.6.3 of ABINIT\nsleep 60\ntouch lasted\n")
    (tmp_path / "later").chmod(0o755)
    assert "later ABINIT" in shell("dmft-run . --command ./later", tmp_path, ok=(2,)).stderr
    assert not (tmp_path / "lasted").exists()


@pytest.mark.parametrize(
    "log",
    [LOG.partition("== DATASET  2")[0], LOG.replace("usedmft2          1", "").replace("Solve imp", "")],
    ids=["killed in its DFT stage", "plain DFT"],
)
def test_a_folder_that_has_only_done_dft_still_takes_a_start(tmp_path, log):
    shutil.copy(DONE / "run.abi", tmp_path)
    (tmp_path / "run.log").write_text(log)
    shell(f"sig-encode {DONE} | sig-init --into . --assume-idle", tmp_path)
    assert len(list(tmp_path.glob("*Self-omega*"))) == 2
