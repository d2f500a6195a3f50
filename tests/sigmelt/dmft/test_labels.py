"""Labels with errors: from runs and archives, from dmft_entropy, and in those who read them."""

import gzip
import io
import lzma
import re
import shutil

import ase.io
import pytest

from commands import EXAMPLE, ROOT
from in_process import records_of, shell
from libsigio.errors import InputError
from libsigio.labelled import read_labelled
from libsigio.reading.label_sources import check_one_source
from libsigio.units import HARTREE_EV

DONE = EXAMPLE / "done" / "feo-12.6"


def labels(command, cwd=".", ok=(0,)):
    return ase.io.read(io.StringIO(shell(command, cwd, ok).stdout), ":", "extxyz")


def test_an_archive_and_records_give_the_label_of_the_run(tmp_path):
    shell(f"sig-encode {DONE} -o a.h5", tmp_path)
    shell("sig-view a.h5 -o a.jsonl", tmp_path)
    run, *stored = labels(f"dmft-labels {DONE} a.h5 a.jsonl", tmp_path)
    assert len(stored) == 2
    for atoms in stored:
        assert atoms.get_potential_energy() == run.get_potential_energy() != run.info["last_solve_eV"]
        for key in ("energy_error_eV", "last_solve_eV", "state", "structure_hash", "solves"):
            assert atoms.info[key] == run.info[key]
    strict = "dmft-labels a.h5 --error 0.001 --energy-tolerance 0.001"
    assert "known only to" in shell(strict, tmp_path, ok=(1,)).stderr


def test_a_released_archive_gives_no_error_and_says_so(tmp_path):
    (tmp_path / "a.h5").write_bytes(lzma.decompress((ROOT / "tests/released/archive.h5.xz").read_bytes()))
    assert "11 labels have no error" in shell("dmft-labels a.h5 -o old.extxyz", tmp_path).stderr
    frames = list(read_labelled(tmp_path / "old.extxyz"))
    assert all(frame.energy_error_eV is None and "0.5.0" in frame.key("error_note") for frame in frames)


def test_a_start_is_no_label(tmp_path):
    shell(f"sig-encode {DONE} -o a.h5", tmp_path)
    shell(f"sig-retrieve {EXAMPLE}/new.extxyz --archive a.h5 -o start.jsonl", tmp_path)
    assert "a start, not a result" in shell("dmft-labels start.jsonl", tmp_path, ok=(2,)).stderr


def test_labels_of_the_first_version_pool_with_new_ones_and_have_no_error(tmp_path):
    shell(f"dmft-labels {DONE} -o new.extxyz", tmp_path)
    (new,) = read_labelled(tmp_path / "new.extxyz")
    (old,) = read_labelled(ROOT / "formats/samples/dmft-labels/valid-abinit.extxyz")
    check_one_source([old, new])
    assert old.key("format") == "dmft-labels/1" and old.energy_error_eV is None
    assert 0.002 < new.energy_error_eV < 0.01


@pytest.mark.parametrize("text", ["-0.01", "nan", "small"])
def test_an_error_that_is_no_number_is_refused(tmp_path, text):
    written = shell(f"dmft-labels {DONE}").stdout
    (tmp_path / "a.extxyz").write_text(re.sub(r"energy_error_eV=\S+", f"energy_error_eV={text}", written))
    (frame,) = read_labelled(tmp_path / "a.extxyz")
    with pytest.raises(InputError, match="energy_error_eV"):
        _ = frame.energy_error_eV


def test_dmft_entropy_is_labelled_with_the_internal_energy_at_the_full_u(tmp_path):
    """The example's solves stand for those at each U, as ABINIT 10.0.3 words them."""
    head, mark, solves = (
        gzip.decompress((DONE / "run.log.gz").read_bytes()).decode().partition("== DATASET  2")
    )
    solves = solves.replace("Calculation completed.", "")

    def at(coupling, shift_Ha):
        def line(match):
            free_Ha = float(match[2]) + shift_Ha - 0.03
            return f"\n'-kT*entropy'       : -3.00000000000000E-02\n{match[1]}{free_Ha:.12f}"

        return f"\n |   1) lambda = {coupling:.4f}      |\n" + re.sub(r"\n( ETOT +\d+ +)(\S+)", line, solves)

    folder = shutil.copytree(DONE, tmp_path / "run", ignore=shutil.ignore_patterns("run.log.gz"))
    (folder / "run.log").write_text(head + mark + at(0, -0.1) + at(0.5, -0.05))
    assert "no impurity solve" in shell("dmft-labels run", tmp_path, ok=(2,)).stderr
    with (folder / "run.log").open("a") as log:
        log.write(
            at(1, 0) + " |  -kT*entropy is set to -4.00000000000000E-02 [Ha]  |\n Calculation completed.\n"
        )
    ramped, plain = labels(f"dmft-labels run {DONE}", tmp_path)
    assert ramped.get_potential_energy() == pytest.approx(plain.get_potential_energy(), abs=1e-6)
    assert (ramped.info["solves"], ramped.info["energy_kind"]) == (25, "internal")
    assert ramped.info["integrated_minus_ts_eV"] == pytest.approx(-0.04 * HARTREE_EV)


def test_a_smaller_error_takes_more_solves():
    rough, fine = (records_of(f"dmft-converged {DONE} --error {error}")[0] for error in (0.03, 0.01))
    assert rough["rule_met_at"] < fine["rule_met_at"]
