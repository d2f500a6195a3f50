"""How solid_dmft splits each impurity into solver blocks, and the record's view of the same orbitals.

A record has one `Block` per correlated shell and spin. Its orbitals are labelled by their index in the
shell's local basis, so records of runs that split a shell differently still match.
"""

from ast import literal_eval
from dataclasses import dataclass
from itertools import permutations
from typing import Any, Literal, NamedTuple

from ...formats.sigma import Block, Setup
from .hdf import Group, load
from .settings import Settings, of_impurity

_SPINS: dict[str, Literal["up", "down"] | None] = {"up": "up", "down": "down", "ud": None}
_MAX_ORBITALS = 100
_DOUBLE_COUNTING: dict[Any, str] = {0: "FLL", 1: "Held", 2: "AMF", 3: "eg FLL"}


class Shell(NamedTuple):
    impurity: int
    atom: int
    size: int
    angular_momentum: int | None = None


class SolverBlock(NamedTuple):
    impurity: int
    name: str
    spin: str  # up, down, or ud with spin-orbit coupling
    orbitals: tuple[int, ...]  # indices in the shell


class Element(NamedTuple):
    """One matrix element of a solver block, and so one row of a record."""

    block: SolverBlock
    row: int
    column: int

    @property
    def place(self) -> tuple[int, int, int, int]:
        """Impurity, spin, and the two orbitals of the shell."""
        impurity, _, spin, orbitals = self.block
        return impurity, list(_SPINS).index(spin), orbitals[self.row], orbitals[self.column]


@dataclass(frozen=True)
class Layout:
    shells: list[Shell]
    blocks: list[SolverBlock]

    @property
    def n_impurities(self) -> int:
        """The number of inequivalent shells, each of which has a solver."""
        return max(block.impurity for block in self.blocks) + 1

    def blocks_of(self, impurity: int) -> list[SolverBlock]:
        """Return the solver's blocks for one impurity."""
        return [block for block in self.blocks if block.impurity == impurity]

    def first_shell(self, impurity: int) -> int:
        """Return the index of the first correlated shell that an impurity stands for."""
        return [shell.impurity for shell in self.shells].index(impurity)

    def diagonal(self) -> list[Element]:
        """Return the diagonal elements, by impurity, spin and orbital."""
        elements = (Element(b, i, i) for b in self.blocks for i in range(len(b.orbitals)))
        return sorted(elements, key=lambda element: element.place)

    def elements(self) -> list[Element]:
        """Return the rows of a record: the diagonal, then the couplings that the solver keeps."""
        pairs = (Element(b, i, j) for b in self.blocks for i, j in permutations(range(len(b.orbitals)), 2))
        return self.diagonal() + sorted(pairs, key=lambda element: element.place)


def read_shells(archive: Group) -> list[Shell]:
    """Return the converter's correlated shells; none if they were trimmed away."""
    shells, impurities = (load(archive.get(f"dft_input/{key}")) for key in ("corr_shells", "corr_to_inequiv"))
    if shells is None or impurities is None:
        return []
    if set(impurities) != set(range(len(set(impurities)))):
        raise ValueError("corr_to_inequiv does not number the impurities from 0")
    if not all(isinstance(shell[key], int) for shell in shells for key in ("atom", "dim", "l")):
        raise ValueError("a shell's atom, dim and l must be whole numbers")
    if not all(0 < shell["dim"] <= _MAX_ORBITALS for shell in shells):
        raise ValueError(f"a shell must have 1 to {_MAX_ORBITALS} orbitals")
    return [
        Shell(int(impurity), shell["atom"], shell["dim"], shell["l"] if shell["l"] in range(4) else None)
        for shell, impurity in zip(shells, impurities, strict=True)
    ]


def stored_blocks(archive: Group) -> list[SolverBlock]:
    """Return the blocks that solid_dmft has decided on; none if the archive does not say."""
    structure = archive.get("DMFT_input/block_structure")
    if structure is None:
        return []
    if load(structure.get("transformation")) not in (None, "None"):
        raise ValueError("its block structure has a transformation, which solid_dmft never sets")
    blocks = []
    for impurity, texts in enumerate(load(structure["solver_to_sumk"])):
        # Both sides are printed pairs: (solver block, index) to (spin, orbital).
        pairs = sorted((_pair(key), _pair(value)) for key, value in texts.items())
        for name in dict.fromkeys(key[0] for key, _ in pairs):
            spins, orbitals = zip(*(value for key, value in pairs if key[0] == name), strict=True)
            blocks.append(SolverBlock(impurity, name, spins[0], orbitals))
    return blocks


def _pair(text: str) -> tuple[str, int]:
    name, index = literal_eval(text.replace("np.int64", ""))
    return name, int(index)


def describe(layout: Layout, settings: Settings, beta_per_eV: float | None) -> Setup:
    """Return the setup, with one block per shell and spin."""
    numbers = {element.place: number for number, element in enumerate(layout.elements(), 1)}
    sites = sorted({shell.atom for shell in layout.shells})
    blocks = []
    for index, shell in sorted(enumerate(layout.shells), key=lambda item: item[1].impurity):
        # A second shell on an atom continues the labels of the first.
        offset = sum(other.size for other in layout.shells[:index] if other.atom == shell.atom)
        for s, spin in enumerate(_SPINS):
            kept = sorted(i for b in layout.blocks_of(shell.impurity) if b.spin == spin for i in b.orbitals)
            if kept:
                block = Block(
                    atoms=[sites.index(shell.atom)],
                    orbitals=[str(offset + i) for i in kept],
                    components=[[numbers.get((shell.impurity, s, i, j), 0) for j in kept] for i in kept],
                    angular_momentum=shell.angular_momentum,
                    spin=_SPINS[spin],
                    U_eV=of_impurity(settings.U, shell.impurity),
                    J_eV=of_impurity(settings.J, shell.impurity),
                )
                blocks.append(block)
    sizes = "+".join(str(size) for size in sorted({shell.size for shell in layout.shells}))
    basis = f" in the {settings.set_rot} eigenbasis" if settings.set_rot else ""
    return Setup(
        code="solid_dmft",
        beta_per_eV=beta_per_eV,
        orbital_frame="local",
        blocks=blocks,
        spin_polarised=settings.spin_polarised,
        subspace=f"{sizes} Wannier orbital{'s' * (sizes != '1')}{basis}" if sizes else None,
        interaction=_names(settings.h_int_type),
        double_counting=_double_counting(settings),
    )


def _double_counting(settings: Settings) -> str | None:
    if not settings.dc:
        return None if settings.dc is None else "none"
    if settings.dc_fixed_value is not None:
        return "fixed"
    return _names([_DOUBLE_COUNTING.get(kind, kind) for kind in settings.dc_type])


def _names(per_impurity: list[Any]) -> str | None:
    return "+".join(sorted({str(name) for name in per_impurity if name is not None})) or None
