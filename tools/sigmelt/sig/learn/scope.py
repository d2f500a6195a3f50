"""Which records train one model together, and which structures that model answers for."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from libsigio.errors import InputError
from libsigio.formats.sigma import Block, Setup, Sigma
from libsigio.frames import Frame
from libsigio.state import (
    State,
    best_fitting,
    describe,
    mismatch,
    one_temperature,
    same_state,
    state_of,
)

from ..geometry.alignment import Site
from ..geometry.neighbours import surroundings
from .descriptors import features
from .descriptors.features import Described
from .model import Scope, Shell
from .spins import MagneticOrder

# The features grow with the square of the elements, and the memory with features times sites.
MAX_ELEMENTS = 8
MAX_SITES = 50_000
# Fewer leave no folds to validate on.
FEWEST_STRUCTURES = 4


def _for_elements_of(state: State, other: State) -> State:
    elements = {shell.element for shell in other.shells}
    return replace(state, shells=tuple(s for s in state.shells if None in elements or s.element in elements))


def conflict(given: State, wanted: State, trust_unknown: bool = False) -> str | None:
    """As `mismatch`, but for the shells of the elements that both have."""
    pair = _for_elements_of(given, wanted), _for_elements_of(wanted, given)
    return mismatch(*pair, trust_unknown=trust_unknown)


def unusable(record: Sigma) -> str | None:
    """Say why no model can learn from a record."""
    if record.structure is None:
        return "have no structure"
    if record.is_start:
        return "are starts, not results"
    if not record.legendre_eV and record.mu_eV is None:
        return "have neither a self-energy nor μ"
    if not (record.blocks and all(block.harmonics for block in record.blocks)):
        return "are not in real harmonics of known axes, so they cannot be turned"
    held = {(block.atoms[0], block.spin) for block in record.blocks}
    if len(held) < len(record.blocks):
        return "have several blocks on one atom"
    spins = ("up", "down") if record.spin_polarised else (None,)
    if held != {(atom, spin) for atom, _ in held for spin in spins}:
        return "are spin-polarised, but do not hold both spins of every site"
    if record.spin_polarised and not record.complete:
        return "are spin-polarised, and have no static part to show the directions of their spins"
    return None


def choose_records(records: Sequence[Sigma], like: Setup | None) -> tuple[list[Sigma], State, list[str]]:
    """Return the records of one state, that state, and notes. Several states are an error without `like`."""
    states = [state_of(record) for record in records]
    notes = []
    leading = [state for state, record in zip(states, records, strict=True) if record.legendre_eV] or states
    candidates = list(dict.fromkeys(leading))
    if like and not (candidates := best_fitting(candidates, state_of(like), conflict)):
        rule = conflict(leading[0], state_of(like), trust_unknown=True)
        raise InputError("--like", f"no record fits: {rule}", "Train on runs of this state")
    if not all(
        same_state(_for_elements_of(a, b), _for_elements_of(b, a)) for a in candidates for b in candidates
    ):
        cause = "the records are of several states:\n    " + "\n    ".join(map(describe, candidates[:8]))
        raise InputError(
            records[0].source, cause, "Choose one with --like RUN, or state U and J to sig-encode"
        )
    shells = sorted({shell for state in candidates for shell in state.shells}, key=repr)
    state = replace(candidates[0], shells=tuple(shells))
    assumed = state.beta_per_eV if one_temperature(states) else None
    kept = []
    for record, own in zip(records, states, strict=True):
        dated = replace(own, beta_per_eV=own.beta_per_eV or assumed)
        partner = not record.legendre_eV and _for_elements_of(own, state).shells == own.shells
        if own in candidates or (partner and not conflict(dated, state, trust_unknown=True)):
            kept.append(record)
    if len(kept) < len(records):
        notes.append(f"{len(records) - len(kept)} records are left out: they are not of {describe(state)}")
    if assumed and any(record.beta_per_eV is None for record in kept):
        notes.append("records with μ alone and no temperature are taken to be at that of the others")
    return kept, state, notes


def scope_of(records: Sequence[Sigma], state: State) -> Scope:
    """Return what a model of these records will answer for. Raises InputError if they cannot make one."""
    leading = [record for record in records if record.legendre_eV] or records
    shells = dict[str, Shell]()
    for record in leading:
        for block in record.blocks:
            element = record.structure.symbols[block.atoms[0]] if record.structure else ""
            if element not in shells:
                shells[element] = _shell(record, replace(block, element=element))
            if _kind(block) != _kind(shells[element].block):
                cause = f"the sites of {element} differ in their orbitals or their U and J"
                raise InputError(record.where, cause, "Train on runs that treat each element in one way")
    scope = Scope(
        state,
        Counter(record.orbital_frame for record in leading).most_common(1)[0][0],
        [list(system) for system in sorted({tuple(r.structure.composition) for r in records if r.structure})],
        shells,
        max(12, *(len(record.legendre_eV[0]) if record.legendre_eV else 0 for record in records)),
        any(record.double_counting_eV for record in leading),
        tight_binding=True,
    )
    for count, limit, name in (
        (len(scope.elements), MAX_ELEMENTS, "elements"),
        (sum(len({block.atoms[0] for block in r.blocks}) for r in records), MAX_SITES, "correlated sites"),
    ):
        if count > limit:
            raise InputError(
                records[0].source, f"there are {count} {name}, and {limit} is the limit", "Use fewer"
            )
    return scope


def _kind(block: Block) -> tuple[object, ...]:
    return (
        block.angular_momentum,
        len(block.orbitals),
        *(round(eV or 0, 3) for eV in (block.U_eV, block.J_eV)),
    )


def _shell(record: Sigma, block: Block) -> Shell:
    if record.structure is None or len(block.orbitals) > 2 * (block.angular_momentum or 0):
        return Shell(block)
    scale = record.structure.volume_A3_per_atom ** (-1 / 3)
    return Shell(block, Site.of(surroundings(record.structure), block.atoms[0], scale))


def check_like(scope: Scope, like: Setup) -> list[str]:
    """Refuse a run of another state than the model's. Return notes for the user."""
    wanted = state_of(like)
    ours = _for_elements_of(scope.state, wanted)
    ours = ours if ours.shells else scope.state
    if rule := mismatch(ours, wanted, trust_unknown=True):
        raise InputError(
            "--like", f"the model does not fit this run: {rule}", "Train one on runs of its state"
        )
    return (
        ["the model's labels do not state U and J, so those are not checked"]
        if mismatch(ours, wanted)
        else []
    )


def describe_frame(scope: Scope, frame: Frame, order: MagneticOrder) -> Described:
    """Return a frame as the model sees it. Raises InputError if the model does not answer for it."""
    if (elements := list(frame.structure.composition)) not in scope.systems:
        cause = f"the model knows {', '.join(map('-'.join, scope.systems))}, not {'-'.join(elements)}"
        raise InputError(frame.where, cause, "Train one on runs with these elements")
    spins = order(frame) if scope.state.spin_polarised else None
    return features.describe(
        frame.structure, scope.elements, scope.momenta, frame.where, spins, scope.tight_binding
    )
