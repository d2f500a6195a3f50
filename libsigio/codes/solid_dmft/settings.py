"""The parameters of a job, from its config file (TOML since 3.3, INI before) or from its archive."""

import configparser
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from ...dmft.runs import MAX_FREQUENCIES
from ...errors import InputError
from ...formats.sigma import BETA_RANGE
from ..text import read_input
from .hdf import Group, load

Positive = Annotated[int, Meta(gt=0)]


class Settings(msgspec.Struct):
    """Keys of `general` and `advanced` under their own names. A list has one entry, or one per impurity."""

    seedname: str = ""
    jobname: str = "dmft_dir"
    csc: bool = False
    gw_embedding: bool = False
    solver_type: str | None = None
    beta: Annotated[float, Meta(gt=BETA_RANGE[0], lt=BETA_RANGE[1])] | None = None
    n_iw: Annotated[int, Meta(gt=0, le=MAX_FREQUENCIES)] = 1025
    n_iter_dmft_first: int = 10
    U: list[float | None] = []
    J: list[float | None] = []
    h_int_type: list[str | None] = []
    magnetic: bool = False
    magmom: list[float | None] = []
    h_field: float = 0.0
    dc: bool | None = None
    dc_dmft: bool = False
    dc_type: list[int | str | None] = []
    dc_U: list[float | None] = []
    dc_J: list[float | None] = []
    dc_factor: float | None = None
    dc_fixed_value: float | None = None
    fixed_mu_value: float | None = None
    mu_update_freq: Positive = 1
    path_to_sigma: str | None = None
    noise_level_initial_sigma: float = 0.0
    set_rot: str | None = None
    enforce_off_diag: list[bool] = []
    block_threshold: float = 1e-5
    block_suppress_orbital_symm: bool = False
    pick_solver_struct: list[Any] = []
    map_solver_struct: list[Any] = []

    @property
    def spin_polarised(self) -> bool:
        """Whether the two spins may differ."""
        return self.magnetic or self.h_field != 0


_BY_LOWER_CASE = {name.lower(): name for name in Settings.__struct_fields__}
_PER_IMPURITY = {name for name in Settings.__struct_fields__ if isinstance(getattr(Settings(), name), list)}


def of_impurity[T](values: Sequence[T], impurity: int) -> T | None:
    """Return one impurity's value of a setting, of which a single value serves all; None if it has none."""
    if len(values) == 1:
        return values[0]
    return values[impurity] if impurity < len(values) else None


def stored_settings(archive: Group) -> Settings:
    """Return the parameters of the archive's first job; later ones do not record theirs."""
    groups = [archive.get(f"DMFT_input/{name}_params", {}) for name in ("general", "advanced")]
    wanted = Settings.__struct_fields__
    return _convert({key: load(group[key]) for group in groups for key in group if key in wanted})


def read_config(path: Path) -> Settings:
    """Return the settings of a config file, in TOML or INI."""
    text = read_input(path)
    try:
        if _is_ini(path):
            parser = configparser.ConfigParser(interpolation=None)
            parser.read_string(text, path.name)
            found = {key: value for name in parser.sections() for key, value in parser.items(name)}
            values = {key: _ini_value(key, found.get(key.lower())) for key in Settings.__struct_fields__}
        else:
            tables = tomllib.loads(text)
            # The default of `enforce_off_diag` changed along with the format.
            values = {"enforce_off_diag": True, **tables.get("general", {}), **tables.get("advanced", {})}
            for key in values.keys() - Settings.__struct_fields__:
                if meant := _BY_LOWER_CASE.get(key.lower()):
                    raise ValueError(f"{key} must be spelled {meant}")
        return _convert({"dc": True} | {key: value for key, value in values.items() if value is not None})
    except (ValueError, TypeError, RecursionError, configparser.Error) as error:
        raise InputError(path, " ".join(str(error).split()), "Correct the config file") from None


def edit_config(path: Path, changes: Mapping[str, bool | float | str | None]) -> bytes:
    """Return the config with keys of `general` set or (None) removed, and all else as it was."""
    text = read_input(path)
    if _is_ini(path):
        text = re.sub(rf"(?im)^[ \t]*({'|'.join(changes)})[ \t]*[=:].*\n?", "", text)
        # Directly before the section's first key, and indented like it: deeper lines continue a value.
        first = re.search(r"(?m)^[ \t]*\[general\].*\n(?:[ \t]*(?:[#;].*)?\n)*([ \t]*)", text)
        if first is None:
            raise InputError(path, "it has no [general] section", "Correct the config file")
        lines = "".join(f"{key} = {value}\n{first[1]}" for key, value in changes.items() if value is not None)
        return (text[: first.end()] + lines + text[first.end() :]).encode()
    import tomlkit

    document: Any = tomlkit.parse(text)
    for key, value in changes.items():
        if value is None:
            document["general"].pop(key, None)
        else:
            document["general"][key] = value
    return tomlkit.dumps(document).encode()


def _is_ini(path: Path) -> bool:
    return ".toml" not in path.suffixes


def _ini_value(key: str, text: str | None) -> Any:
    if text is None or key in ("seedname", "jobname", "path_to_sigma"):
        return text
    words = {"yes": True, "on": True, "no": False, "off": False}

    def value(word: str) -> Any:
        try:
            return float(word)
        except ValueError:
            return words.get(word.lower(), word)

    values = [value(word.strip()) for word in text.split(",")]
    # Whole numbers also stand for integers and booleans.
    values = [int(item) if isinstance(item, float) and item.is_integer() else item for item in values]
    return values if key in _PER_IMPURITY or len(values) > 1 else values[0]


def _convert(values: Mapping[str, Any]) -> Settings:
    def given(value: Any) -> Any:
        # `<none>` is TOML's null. The references in angle brackets are the defaults of dc_U and dc_J.
        return None if isinstance(value, str) and re.fullmatch("none|<.*>", value) else value

    cleaned = {}
    for key, value in values.items():
        if key in _PER_IMPURITY:
            cleaned[key] = [given(item) for item in (value if isinstance(value, list) else [value])]
        elif given(value) is not None:
            cleaned[key] = value
    try:
        return msgspec.convert(cleaned, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("$.", "")) from None
