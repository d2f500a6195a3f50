"""ABINIT's input language: reading variables per dataset, and changing them without disturbing the rest."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...formats.tables import all_finite, to_float
from ...units import BOHR_A, BOLTZMANN_EV_PER_K, HARTREE_EV, Floats
from ..text import read_input

_TOKEN = re.compile(r'[#!][^\n]*|"[^"]*"|[^\s=#!"]+')
_NAME = re.compile(r"([a-z]\w*?)(\d{,4})([?:+*][\d?:+*]*)?")
# Factors to hartree and bohr.
_UNITS = {
    **dict.fromkeys(("ha", "hartree", "hartrees", "bohr", "bohrs", "au", "t", "tesla"), 1.0),
    **dict.fromkeys(("ry", "rydberg", "rydbergs"), 0.5),
    **dict.fromkeys(("k", "kelvin"), BOLTZMANN_EV_PER_K / HARTREE_EV),
    **dict.fromkeys(("ang", "angstr", "angstrom", "angstroms"), 1 / BOHR_A),
    "nm": 10 / BOHR_A,
    "ev": 1 / HARTREE_EV,
    "mev": 1e-3 / HARTREE_EV,
}


@dataclass
class Variable:
    name: str
    dataset: int  # 0: every dataset that has no value of its own
    words: list[str]
    start: int
    end: int


class Input:
    """The variables of an input file, or of their echo in a log."""

    def __init__(self, text: str, where: str | Path) -> None:
        self.text = text
        self.where = str(where)
        self.variables: dict[tuple[str, int], Variable] = {}
        current = None
        for token in _TOKEN.finditer(text):
            word = token[0].lower()
            if word[0] in "#!":
                continue
            name = None if word in _UNITS else _NAME.fullmatch(word)
            if name:
                current = Variable(name[1], int(name[2] or 0), [], token.start(), token.end())
                if name[3] or name[1] in ("include", "udtset", "natrd", "structure"):
                    remedy = "Write out its values, and those of each dataset, in this file"
                    raise self._error(current, f"{token[0]} is not supported", remedy)
                if (current.name, current.dataset) in self.variables:
                    raise self._error(current, f"{token[0]} is set twice", "Keep one; start comments with #")
                self.variables[current.name, current.dataset] = current
            elif current:
                current.words.append(token[0])
                current.end = token.end()

    @classmethod
    def read(cls, path: Path) -> Input:
        """Return the variables of an input file."""
        return cls(read_input(path), path)

    def _error(self, variable: Variable, cause: str, remedy: str) -> InputError:
        return InputError(f"{self.where}:{self.text.count(chr(10), 0, variable.start) + 1}", cause, remedy)

    def find(self, name: str, dataset: int = 0) -> Variable | None:
        """Return the dataset's own setting of a variable, or else the one for all datasets, or None."""
        return self.variables.get((name, dataset)) or self.variables.get((name, 0))

    def numbers(self, name: str, dataset: int, count: int, default: float | None = None) -> Floats:
        """Return the first `count` values in hartree and bohr."""
        variable = self.find(name, dataset)
        if variable is None:
            if default is None:
                raise InputError(self.where, f"{name} is not set", "Add it to the input")
            return np.full(count, float(default))
        values: list[float] = []
        try:
            for word in (word.lower() for word in variable.words):
                if word not in _UNITS and len(values) < count:
                    repeat, star, value = word.rpartition("*")
                    values += [_number(value)] * min(int(repeat or count) if star else 1, count)
        except ValueError, ZeroDivisionError, RecursionError:
            values = []
        if len(values) < count or not all_finite(values):
            raise self._error(variable, f"{name} needs {count} number{'s' * (count > 1)}", "Correct it")
        return np.asarray(np.array(values[:count]) * _UNITS.get(variable.words[-1].lower(), 1.0))

    def integer(self, name: str, dataset: int, default: int | None = None) -> int:
        """Return a variable's whole number. Without a `default` it must be set."""
        value = self.numbers(name, dataset, 1, default)[0]
        if (variable := self.find(name, dataset)) and not (value.is_integer() and abs(value) < 2**31):
            raise self._error(variable, f"{name} needs a whole number", "Correct it")
        return int(value)

    def string(self, name: str) -> str | None:
        """Return a variable's text without quotes, its `//` pieces joined, or None."""
        variable = self.find(name)
        return "".join(word.strip('"') for word in variable.words if word != "//") if variable else None

    @property
    def datasets(self) -> list[int]:
        """The datasets in the order in which they run; [0] for an input without any."""
        count = min(self.integer("ndtset", 0, 0), 9999)
        if count > 0 and self.find("jdtset"):
            return self.numbers("jdtset", 0, count).astype(int).tolist()  # type: ignore[no-any-return]
        return list(range(1, count + 1)) or [0]

    def edited(self, settings: Mapping[str, object], note: str, remove: Iterable[str] = ()) -> Input:
        """Return the input with `settings` (names with their dataset number) at its end, under `note`.

        Those that it had before go, and so do the variables named in `remove`, for every dataset.
        """
        gone = set(remove)
        text = self.text
        for variable in reversed(self.variables.values()):
            if variable.name in gone or f"{variable.name}{variable.dataset or ''}" in settings:
                before = text[: variable.start]
                after = text[variable.end :]
                if not before.rpartition("\n")[2].strip() and not after.partition("\n")[0].strip():
                    before = before.rstrip(" \t")
                    after = after.partition("\n")[2]
                text = before + after.lstrip(" \t")
        lines = [f"{name} {value}" for name, value in settings.items()]
        return Input("\n".join([text.rstrip(), "", f"# {note}", *lines, ""]), self.where)


@dataclass(frozen=True)
class Stages:
    """The dataset that calls the solver, and the one before it that only relaxes the density, if any."""

    solving: int
    frozen: int | None


def stages_of(variables: Input) -> Stages:
    """Return the last dataset that calls the solver, and the one that relaxes the density for it."""
    dmft = [dataset for dataset in variables.datasets if variables.integer("usedmft", dataset, 0) == 1]
    solving = [dataset for dataset in dmft if variables.integer("dmft_iter", dataset, 0) > 0]
    if not solving:
        raise InputError(
            variables.where, "no dataset solves an impurity problem", "Set usedmft 1 and dmft_iter 1"
        )
    earlier = dmft[: dmft.index(solving[-1])]
    return Stages(solving[-1], earlier[-1] if earlier and earlier[-1] not in solving else None)


def mixing_of(variables: Input) -> float:
    """Return the fraction of the new self-energy that each solve keeps (`dmft_mxsf`, 0.3 by default)."""
    return float(variables.numbers("dmft_mxsf", stages_of(variables).solving, 1, 0.3)[0])


def is_one_shot(variables: Input) -> bool:
    """Say whether all solves are on one density. A budget of one solve is only a short run."""
    dataset = stages_of(variables).solving
    return variables.integer("nstep", dataset, 30) == 1 and variables.integer("dmft_iter", dataset) > 1


def _number(word: str) -> float:
    if root := re.fullmatch(r"(-?)sqrt\((.+)\)", word):
        return float(np.sqrt(abs(_number(root[2])))) * (-1 if root[1] else 1)
    top, _, bottom = word.partition("/")
    return to_float(top) / to_float(bottom or "1")
