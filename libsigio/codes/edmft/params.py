"""`params.dat`. eDMFT executes it as Python; here it is only parsed, and edited reversibly."""

import ast
import copy
import operator
import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...formats.sigma import check_beta
from ...formats.tables import LARGEST
from ...storage.files import find_compressed, read_bytes
from ..text import small_input

_DEFAULTS = {
    "finish": 50,
    "max_dmft_iterations": 1,
    "max_lda_iterations": 1,
    "recomputeEF": 1,
    "GoodGuess": 0,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, exponent: float(base) ** exponent,  # a float overflows; an integer would grow
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_ENDLESS = 10**9
_FAILURES = (ValueError, TypeError, LookupError, ArithmeticError, RecursionError)


class Params:
    """The settings of a run. A value that cannot be worked out is an error only once it is asked for."""

    def __init__(self, content: bytes, path: Path) -> None:
        self.content = content
        self.path = path
        self.values: dict[str, Any] = {}
        self._lines: dict[str, int] = {}  # where each name was last assigned
        self._whole_lines: set[int] = set()  # those that hold one whole assignment and nothing else
        try:
            statements = ast.parse(content.decode("utf-8-sig", "replace")).body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            where = f"{path}:{getattr(error, 'lineno', None) or 1}"
            raise InputError(where, "this is not valid Python", "Correct it; eDMFT executes it") from None
        sharing = Counter(line for s in statements for line in {s.lineno, s.end_lineno})
        for statement in statements:
            try:
                self._take(statement)
            except _FAILURES:
                raise self._unreadable(statement) from None
            match statement:
                case ast.Assign(targets=[_]) if statement.end_lineno == statement.lineno:
                    self._whole_lines |= {statement.lineno} if sharing[statement.lineno] == 1 else set()

    def _take(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets, expression):
                value = self._deferred(expression)
            case ast.AugAssign(target, sign, expression):
                targets = [target]
                value = self._deferred(ast.copy_location(ast.BinOp(target, sign, expression), statement))
            case ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant() | ast.Call(ast.Name("print"))):
                return
            case _:
                raise ValueError
        for place in targets:
            match place:
                case ast.Name(name):
                    self.values[name] = value
                    self._lines[name] = statement.lineno
                case ast.Subscript(container, key):
                    self._evaluate(container)[self._evaluate(key)] = value
                case _:
                    raise ValueError

    def _deferred(self, node: ast.expr) -> Any:
        try:
            return self._evaluate(node)
        except _FAILURES:
            return self._unreadable(node)
        except InputError as error:
            return error

    def _evaluate(self, node: ast.expr | None) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return _known(self.values[name])
            case ast.List(items) | ast.Tuple(items):
                return [self._deferred(item) for item in items]
            case ast.Dict(keys, items):
                return {self._evaluate(k): self._deferred(item) for k, item in zip(keys, items, strict=True)}
            case ast.Subscript(container, key):
                return _known(self._evaluate(container)[self._evaluate(key)])
            case ast.UnaryOp(sign, operand):
                return _OPERATORS[type(sign)](_real(self._evaluate(operand)))
            case ast.BinOp(left, sign, right):
                return _OPERATORS[type(sign)](_real(self._evaluate(left)), _real(self._evaluate(right)))
            case ast.Call(ast.Name("deepcopy") | ast.Attribute(_, "deepcopy"), [original], []):
                return copy.deepcopy(self._evaluate(original))
            case ast.Call(ast.Name("dict"), [original], []) | ast.Call(
                ast.Attribute(original, "copy"), [], []
            ):
                return copy.copy(self._evaluate(original))
        raise ValueError

    def _unreadable(self, node: ast.expr | ast.stmt) -> InputError:
        cause = "this cannot be worked out without executing the file"
        return InputError(
            f"{self.path}:{node.lineno}", cause, "Write it as a plain value or simple arithmetic"
        )

    def _wrong(self, name: str, what: str) -> InputError:
        where = f"{self.path}:{self._lines[name]}" if name in self._lines else self.path
        return InputError(where, what, "Correct the setting")

    def count(self, name: str) -> int:
        """Return one of the loop's whole-number settings, or eDMFT's default for it."""
        try:
            return int(min(_real(_known(self.values.get(name, _DEFAULTS[name]))), _ENDLESS))
        except ValueError:
            raise self._wrong(name, f"{name} is not a number") from None

    @property
    def scheme(self) -> str:
        """The double counting, under one name per scheme."""
        name = str(_known(self.values.get("DCs", "nominal"))).lower()
        return {"fixn": "nominal", "default": "fll"}.get(name, name)

    def entry(self, impurity: int, key: str) -> Any:
        """Return a setting of one impurity without its remark, or None."""
        name = f"iparams{impurity}"
        match _known(self.values.get(name, {})):
            case dict(table):
                match _known(table.get(key, [None])):
                    case [value, *_]:
                        return _known(value)
        raise self._wrong(name, f'{name} must be a dictionary with entries like "{key}": [value, "# remark"]')

    def numbers(self, impurity: int, key: str) -> list[float]:
        """Return a setting of one impurity as a list of numbers; empty if it is not set."""
        value = self.entry(impurity, key)
        items = [] if value is None else value if isinstance(value, list) else [value]
        try:
            return [float(_real(_known(item))) for item in items]
        except ValueError:
            raise self._wrong(f"iparams{impurity}", f"{key} of iparams{impurity} is not a number") from None

    def number(self, impurity: int, *keys: str) -> float | None:
        """Return the first of `keys` that is set. J may be a list, of which eDMFT takes the mean."""
        found = next(filter(None, (self.numbers(impurity, key) for key in keys)), None)
        return sum(found) / len(found) if found else None

    @property
    def beta_per_eV(self) -> float | None:
        """The first impurity's inverse temperature, or None if it is not set."""
        try:
            check_beta(beta := self.number(0, "beta"))
        except ValueError as error:
            raise self._wrong("iparams0", str(error)) from None
        return beta

    def solves_in_cycle(self, cycle: int, good_guess: bool) -> int:
        """Return the number of impurity solves in an outer cycle, which counts from 0."""
        if good_guess and cycle == 0:
            return 0
        # GoodGuess asks for two solves here, but re-reading the file overrides that with any value it sets.
        if good_guess and cycle == 1 and "max_dmft_iterations" not in self.values:
            return 2
        return max(self.count("max_dmft_iterations"), 1)

    def edited(self, changes: Mapping[str, int], tool: str) -> bytes:
        """Return the file with other values. Each new line carries the one it replaces, for `undone`."""
        lines = self.content.splitlines(keepends=True)
        added = []
        for name, value in changes.items():
            line = f"{name} = {value}  # {tool} set {value}".encode()
            if (number := self._lines.get(name, 0)) in self._whole_lines:
                lines[number - 1] = line + b" in place of: " + lines[number - 1]
            else:
                added.append(line)
        content = b"".join(lines)
        for line in added:
            content += line + b"\n" if content.endswith(b"\n") else b"\n" + line
        return content

    def undone(self, tool: str) -> Params:
        """Return the settings without that tool's edits. A value that the user has changed since stays."""

        def restore(match: re.Match[bytes]) -> bytes:
            newline, assignment, value, written, original = match.groups()
            if value.strip() != written:
                return newline + assignment.rstrip()
            return newline + original if original else b""

        pattern = rf"(^|\n)(\w+ *=([^#\n]*))# {tool} set (\w+)(?: in place of: ([^\r\n]*))?"
        return Params(re.sub(pattern.encode(), restore, self.content), self.path)


def _known(value: Any) -> Any:
    if isinstance(value, InputError):
        raise value
    return value


def _real(value: Any) -> int | float:
    if not isinstance(value, int | float) or not abs(value) < LARGEST:
        raise ValueError
    return value


def find_params(folder: Path) -> Params | None:
    """Return the settings of the folder's `params.dat`, which may be compressed, or None."""
    path = find_compressed(folder / "params.dat")
    return Params(read_bytes(small_input(path)), path) if path else None


def need_params(folder: Path) -> Params:
    """Return the settings of the folder's `params.dat`, which must be a plain file."""
    if not (path := folder / "params.dat").is_file():
        raise InputError(folder, "it has no params.dat", "Prepare the run with eDMFT's own tools first")
    return Params(small_input(path).read_bytes(), path)
