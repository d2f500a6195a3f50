"""Putting starts into run folders, without losing anything that is there."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from os.path import realpath
from pathlib import Path

from msgspec.structs import replace

from libsigio.codes.registry import code_of, template_target
from libsigio.dmft.runs import MAX_FREQUENCIES, MAX_START_VALUES, Files, Target
from libsigio.errors import InputError
from libsigio.formats.jsonl import OnError
from libsigio.formats.sigma import Sigma, component_count
from libsigio.frames import Frame, frames_of_text
from libsigio.records import parse_sigmas, read_sigmas
from libsigio.state import mismatch, state_of
from libsigio.storage.activity import require_idle, require_unsupervised
from libsigio.storage.changes import changing
from libsigio.storage.files import display_name, is_hdf5, read_text
from libsigio.structure import structure_hash

from .transfer.starts import make_start, why_cold_is_better

# As in Python, a doubled brace stands for one.
_FIELD = re.compile(r"\{\{|\}\}|\{(\w*)\}")
# The longest name that Linux's file systems allow.
_NAME_BYTES = 255


@dataclass(frozen=True)
class Settings:
    """The options of sig-init."""

    into: str
    template: Path | None = None
    cold: bool = False
    relax: bool = True
    mu_records: Sequence[Sigma] | None = None
    allow_mismatch: bool = False
    assume_idle: bool = False
    keep_far: bool = False  # write a start even where a cold one is expected to be quicker


def read_subjects(
    source: str, cold: bool, on_error: OnError, elements: Sequence[str] = ()
) -> Iterable[Sigma | Frame]:
    """Return records. A cold start needs only ids and structures, so frames will do for it."""
    if not cold or is_hdf5(source):
        return read_sigmas(source, on_error)
    text = read_text(source)
    if text.lstrip().startswith("{"):
        return parse_sigmas(text, display_name(source), on_error)
    return frames_of_text(text, source, on_error, elements)


def has_fields(pattern: str) -> bool:
    """Say whether the value of `--into` has a field, such as {id}."""
    return any(match[1] is not None for match in _FIELD.finditer(pattern))


def folder_for(pattern: str, subject: Sigma | Frame | None, where: str) -> Path:
    """Return the folder that `--into` names. It is always below the part before the first field."""
    filled = ""
    root = None
    for text, match in zip_longest(_FIELD.split(pattern)[::2], _FIELD.finditer(pattern)):
        filled += text
        if match and match[1] is None:
            filled += match[0][0]
        elif match:
            root = root or Path(filled + "_").parent
            filled += _field(match[1], subject, where)
    if root and Path(realpath(root)) not in Path(realpath(filled)).parents:
        cause = f"{filled} leads to {realpath(filled)}, which is outside {root}"
        raise InputError(where, cause, "If that is meant, name the real folder with --into")
    return Path(filled)


def _field(name: str, subject: Sigma | Frame | None, where: str) -> str:
    if subject is None or name not in ("id", "structure_hash"):
        remedy = "Use {id} or {structure_hash}, and write a brace in a folder's name twice"
        raise InputError("--into", f"{{{name}}} is not a field", remedy)
    value = subject.id if name == "id" else structure_hash(subject.structure) if subject.structure else ""
    if (
        value in ("", ".", "..")
        or "/" in value
        or not value.isprintable()
        or len(value.encode()) > _NAME_BYTES
    ):
        raise InputError(where, f"its {name}, {value[:80]!r}, cannot name a folder", "Give it a plain id")
    return value


def _check_size(target: Target, folder: Path) -> None:
    n_frequencies = len(target.omega_eV)
    n_functions = component_count(target.setup.blocks)
    if n_frequencies > MAX_FREQUENCIES or n_frequencies * n_functions > MAX_START_VALUES:
        cause = (
            f"its start needs {n_functions} functions at {n_frequencies} frequencies, and the limits are "
            f"{MAX_FREQUENCIES} frequencies and {MAX_START_VALUES} values"
        )
        raise InputError(folder, cause, "Check the run's temperature and grid")


class Writer:
    """Call it with a record to write one folder. It returns the folder, and notes for the user."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._written = dict[str, str]()
        self._mu_records: dict[str, list[Sigma]] = {}
        for record in settings.mu_records or []:
            if record.mu_eV is not None:
                self._mu_records.setdefault(record.structure_hash or record.id, []).append(record)

    def __call__(self, subject: Sigma | Frame | None) -> tuple[Path, list[str]]:
        settings = self.settings
        name = subject.where if subject else settings.into
        folder = folder_for(settings.into, subject, name)
        if earlier := self._written.get(realpath(folder)):
            remedy = "Give each its own id, and use {id} or {structure_hash} in --into"
            raise InputError(name, f"{folder} has just been written for {earlier}", remedy)
        # Ahead of the lock, which needs the folder, so that a record that is refused makes none.
        planned = None if folder.is_dir() else self._files(folder, subject, name)
        folder.mkdir(parents=True, exist_ok=True)
        with changing(folder) as replace_keeping:
            if planned is None or any(folder.glob("[!.]*")):
                planned = self._files(folder, subject, name)
            require_unsupervised(folder)
            files, notes = planned
            if kept := replace_keeping(files):
                notes.append(f"the files that were replaced are kept in {kept}")
        self._written[realpath(folder)] = name
        return folder, notes

    def _files(self, folder: Path, subject: Sigma | Frame | None, name: str) -> tuple[Files, list[str]]:
        settings = self.settings
        target = self._target(folder, subject, name)
        start = None
        notes = list[str]()
        _check_size(target, folder)
        if isinstance(subject, Sigma) and not settings.cold:
            record = subject if settings.mu_records is None else self._with_other_mu(subject, name)
            start, notes = make_start(record, target, f"{folder}: {name}", settings.allow_mismatch)
            if not settings.keep_far and (reason := why_cold_is_better(record)):
                start = None
                notes = [f"the run starts cold, as {reason}; --keep-far writes the start all the same"]
        files, more = target.files(start, settings.relax)
        return files, notes + more

    def _target(self, folder: Path, subject: Sigma | Frame | None, name: str) -> Target:
        template = self.settings.template
        if not (template or folder.is_dir()):
            raise InputError(
                folder, "there is no such run folder", "Prepare it first, or create it with --template"
            )
        try:
            _, code = code_of(folder)
        except InputError:
            if not template:
                raise
        else:
            # A finished run is refused here, whatever the template.
            target = code.read_target(folder)
            require_idle(folder, code.read_history(folder), self.settings.assume_idle)
            if not template:
                return target
        if not (template and subject and subject.structure):
            raise InputError(
                name, "a template needs a structure, and this has none", "Encode it with --structure"
            )
        return template_target(template, subject.structure, folder)

    def _with_other_mu(self, record: Sigma, name: str) -> Sigma:
        found = self._mu_records.get(record.structure_hash or record.id, [])
        state = state_of(record)
        fitting = [other for other in found if not mismatch(state_of(other), state, trust_unknown=True)]
        values_eV = {other.mu_eV for other in (fitting or [o for o in found if o.beta_per_eV is None])}
        if len(values_eV) != 1:
            cause = f"--mu-from has {len(values_eV)} chemical potentials for this structure and state"
            raise InputError(name, cause, "Give it exactly one")
        return replace(record, mu_eV=values_eV.pop())
