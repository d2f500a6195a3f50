"""Files and names as editors, other systems and people leave them."""

import os
import re
import shlex
import shutil

import h5py
import pytest
from msgspec.structs import replace

import toy
from commands import EXAMPLE, records_of, shell
from libsigio.codes import abinit, dmftwdft, edmft
from libsigio.errors import InputError
from readable import KINDS, STRUCTURE
from sigmelt.commands import dmft_converged as converged
from sigmelt.commands import dmft_labels as labels
from sigmelt.commands import sig_encode as encode
from sigmelt.commands import sig_predict as predict
from sigmelt.commands import sig_retrieve as retrieve
from sigmelt.commands import sig_score as score
from sigmelt.commands import sig_select as select
from sigmelt.commands import sig_train as train
from sigmelt.commands import sig_view as view
from sigmelt.sig.folders import Settings, Writer, folder_for

ODD_NAME = """-a b'c"d [1]*?{x} $y é唬"""
VARIANTS = {
    "Windows": lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
    "no final newline": lambda text: text.rstrip(),
    "blank lines": lambda text: b"\n" + text.replace(b"\n", b"\n\n"),
    "comments": lambda text: b"# a long note about this run\n" * 300 + text + b"# the end\n",
    "Fortran": lambda text: re.sub(rb"(\d)[eE]([-+]\d)", rb"\1D\2", text),
}
# What the file's own program would not read, or never writes.
EXCLUDED = {
    "blank lines": "struct|extxyz",
    "comments": "struct|extxyz|json",
    "Fortran": "json|toml|ini$|py$|params|log|abo",
}


@pytest.mark.parametrize("kind", [kind for kind in KINDS if not kind.endswith((".h5", ".npz"))])
def test_the_form_of_a_file_does_not_change_what_is_read(tmp_path, kind):
    path, read = KINDS[kind](tmp_path / ODD_NAME)
    sample, expected = path.read_bytes(), read()
    for name, change in VARIANTS.items():
        if not re.search(EXCLUDED.get(name, "^$"), kind):
            path.write_bytes(change(sample))
            assert read() == expected, name


@pytest.mark.parametrize(
    ("kind", "old", "new", "cause"),
    [
        ("dmftwdft input.toml", "U = [5.0]", 'U = ["5.0"]', "cannot be read"),
        ("dmftwdft input.toml", "[p]", "[p", "cannot be read"),
        ("dmftwdft input.toml", "Ni1", "Ni" + "1" * 20, "cannot be read"),
        ("dmftwdft INPUT.py", "}", "", "cannot be read"),
        ("solid_dmft dmft_config.toml", "U =", "u =", "must be spelled U"),
        ("solid_dmft dmft_config.toml", "10.0", "1e-320", "beta"),
        ("abinit template", "tsmear 5000 K", "tsmear 5000", "Give its unit"),
        ("abinit template", "dmft_iter 1", "dmft_iter 1.5", "whole number"),
        ("abinit template", "ntypat 2", "ntypat 0", "ntypat is 0"),
        ("abinit *Self-omega*", "E+00", "E+200", "not finite"),
        ("our a.jsonl", '"atoms":[0]', '"atoms":[]', "one or more atoms"),
        ("our a.jsonl", "25.175", "1e300", "not finite"),
        ("our a.extxyz", "EF=", "ef=1 EF=", "two values of ef"),
        ("our a.extxyz", 'Lattice="', 'Lattice="99999999', "beyond"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, kind, old, new, cause):
    path, read = KINDS[kind](tmp_path / "run")
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=cause):
        read()


@pytest.mark.parametrize(("kind", "code"), [("edmft info.iterate", edmft), ("dmftwdft INFO_ITER", dmftwdft)])
def test_a_row_cut_anywhere_is_not_read(tmp_path, kind, code):
    path, _ = KINDS[kind](tmp_path / "run")
    text = path.read_text().rstrip()
    start = text.rindex("\n") + 1
    path.write_text(text[:start])
    expected = code.read_history(path).solves
    for end in range(start, len(text)):
        path.write_text(text[:end])
        assert code.read_history(path).solves == expected


def test_a_frame_cut_in_its_last_number_is_refused(tmp_path):
    path, read = KINDS["our a.extxyz"](tmp_path / "run")
    path.write_text(path.read_text()[:-9])
    with pytest.raises(InputError, match="cut off"):
        read()


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        ("solid_dmft model.h5", "dft_input/corr_shells/0/atom", [1, 2]),
        ("solid_dmft model.h5", "dft_input/corr_shells/0/dim", 10**9),
        ("our a.h5", "index/0/fingerprint", [[1.0]]),
        ("our a.h5", "index/0/volume_A3_per_atom", [0.0]),
        ("our a.h5", "index/0/row", [7]),
        ("our a.h5", "records/values", [1.0]),
    ],
)
def test_an_hdf5_member_of_another_kind_is_refused(tmp_path, kind, name, value):
    path, read = KINDS[kind](tmp_path / "run")
    with h5py.File(path, "r+") as file:
        del file[name]
        file[name] = value
    with pytest.raises(InputError, match=r"damaged|not a whole"):
        read()


def test_a_diverged_energy_in_the_main_output_is_a_failure(tmp_path):
    path, _ = KINDS["abinit run.abo"](tmp_path / "run")
    path.write_text(path.read_text() + " ETOT 26  NaN NaN NaN NaN\n")
    assert "diverged" in abinit.read_history(path.parent).failure


def test_a_campaign_in_folders_with_odd_names(tmp_path):
    latin = os.fsdecode(b"caf\xe9")
    for name, run in ((ODD_NAME, "feo-12.6"), (latin, "feo-12.9")):
        shutil.copytree(EXAMPLE / "done" / run, tmp_path / name)
    into = shlex.quote(ODD_NAME.replace("{x}", "{{x}}") + "/{id}")
    done = shell(
        f"sig-encode -o a.h5 -- * && sig-view a.h5 | sig-init --template {EXAMPLE}/run.abi --into={into}",
        tmp_path,
    )
    assert sorted(done.stdout.splitlines()) == [f"{ODD_NAME}/{name}" for name in (ODD_NAME, "caf\ufffd")]
    assert len(list((tmp_path / ODD_NAME / ODD_NAME).glob("*Self-omega*"))) == 2
    assert [verdict["converged"] for verdict in records_of("dmft-converged -- */", tmp_path)] == [True, True]


@pytest.mark.parametrize(
    "name", ["../x", "/tmp/x", "a/../../x", "a\0b", "a\nb", "x" * 256, "é" * 128, "", ".", "..", "out", "up"]
)
def test_an_id_cannot_lead_out_of_the_target_folder(tmp_path, name):
    runs = tmp_path / "runs"
    runs.mkdir()
    (runs / "out").symlink_to(tmp_path / "elsewhere")
    (runs / "up").symlink_to("..")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=r"cannot name a folder|outside"):
        Writer(Settings(f"{runs}/{{id}}", EXAMPLE / "run.abi", cold=True))(toy.frame(STRUCTURE, name))
    assert set(tmp_path.rglob("*")) == before


def test_the_target_folder_may_itself_be_a_link_and_an_id_is_taken_literally(tmp_path):
    (tmp_path / "runs").symlink_to(tmp_path / "scratch")
    record = replace(toy.record(STRUCTURE), id="...{id}~")
    assert folder_for(f"{tmp_path}/runs/a{{id}}/dmft", record, "") == tmp_path / "runs/a...{id}~/dmft"


def test_a_resumed_job_writes_no_start_outside_its_folder(tmp_path):
    folder = shutil.copytree(EXAMPLE / "done/feo-12.6", tmp_path / "run")
    text = re.sub("pseudos .*", f'outdata_prefix "{tmp_path}/out"', (folder / "run.abi").read_text())
    (folder / "run.abi").write_text(text)
    start = abinit.selfenergy.read_self_file(next(folder.glob("*Self-omega*")))
    (tmp_path / "out_DS2Self-omega_iatom0001_isppol1").write_bytes(abinit.selfenergy.format_self_file(start))
    with pytest.raises(InputError, match="leads out"):
        abinit.open_job(folder).prepare(["true"])


@pytest.mark.parametrize(
    "command",
    [
        lambda path, output: encode.main([path], output),
        lambda path, output: view.main(path, output=output),
        lambda path, output: select.main(1, path, output=output),
        lambda path, output: retrieve.main(path, output=output),
        lambda path, output: predict.main(path, output=output),
        lambda path, output: train.main(output, [path]),
        lambda path, output: score.main(path, path, output=output),
        lambda path, output: converged.main([path], output=output),
        lambda path, output: labels.main([path], output=output),
    ],
)
def test_a_bad_output_is_refused_before_anything_is_read(tmp_path, command):
    (path := tmp_path / "input").write_text("never read")
    for output, cause in ((path, "it is an input"), (tmp_path / "absent/out", "folder does not exist")):
        with pytest.raises(InputError, match=cause):
            command(path, output)


def test_no_solver_is_started_for_a_verdict_that_cannot_be_written(tmp_path):
    KINDS["new edmft sig.inp"](tmp_path / "run")
    shell("dmft-run run --command 'touch started' -o absent/out", tmp_path, ok=(2,))
    assert not (tmp_path / "run/started").exists()
