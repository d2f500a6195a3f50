"""The physical state of a calculation, and the rules by which two states are the same."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from .formats.sigma import Block, Setup
from .units import BOLTZMANN_EV_PER_K

# People round β: 2.32 for 5000 K is 0.04% off.
BETA_TOLERANCE = 0.005
# Above the rounding of a value that was given in hartree.
INTERACTION_TOLERANCE_EV = 1e-3


class Shell(Struct, frozen=True):
    """The correlated orbitals of one element, and their interaction. Null means unknown."""

    element: str | None
    angular_momentum: int | None
    n_orbitals: int
    U_eV: float | None
    J_eV: float | None


class State(Struct, frozen=True):
    """A `Setup` without its geometry and DFT settings, which a start may cross. Null means unknown."""

    code: str
    beta_per_eV: float | None
    shells: tuple[Shell, ...]
    spin_polarised: bool
    subspace: str | None
    interaction: str | None
    double_counting: str | None


def temperature_K(beta_per_eV: float) -> float:
    """Return the temperature of an inverse temperature."""
    return 1 / (BOLTZMANN_EV_PER_K * beta_per_eV)


def shell_of(block: Block) -> Shell:
    """Return a block's kind of orbitals and its interaction."""
    return Shell(block.element, block.angular_momentum, len(block.orbitals), block.U_eV, block.J_eV)


def shell_like(shell: Shell, state: State) -> Shell | None:
    """Return the shell of `state` that has the orbitals of `shell`, if it has just one."""
    found = [other for other in state.shells if _same_orbitals(shell, other)]
    return found[0] if len(found) == 1 else None


def state_of(setup: Setup) -> State:
    """Return the state of a setup or record, with β rounded to six digits so that states can be keys."""
    shells = set(map(shell_of, setup.blocks))
    return State(
        setup.code,
        setup.beta_per_eV and float(f"{setup.beta_per_eV:.6g}"),
        tuple(sorted(shells, key=repr)),
        setup.spin_polarised,
        setup.subspace,
        setup.interaction,
        setup.double_counting,
    )


def describe(state: State) -> str:
    """Return a state in words, for messages."""
    parts = [state.code, _temperature(state), *(f"{_shell(s)} with {_strength(s)}" for s in state.shells)]
    parts += [state.subspace or "", state.interaction or "", "spin-polarised" * state.spin_polarised]
    parts += [f"{state.double_counting} double counting" if state.double_counting else ""]
    return ", ".join(filter(None, parts))


def mismatch(given: State, wanted: State, *, trust_unknown: bool = False) -> str | None:
    """Name the first rule by which `given` is not the state `wanted`, or return None.

    What `wanted` leaves unknown is not asked for. An unknown U or J in `given` fails unless `trust_unknown`.
    The double counting is no rule, as a start is shifted to the target's.
    """
    if wanted.beta_per_eV and abs((given.beta_per_eV or 0) / wanted.beta_per_eV - 1) > BETA_TOLERANCE:
        return f"the temperature differs ({_temperature(given)}, not {_temperature(wanted)})"
    if given.code != wanted.code:
        return f"the correlated subspace differs (that of {given.code}, not {wanted.code})"
    if _differ(given.subspace, wanted.subspace):
        return f"the correlated subspace differs ({given.subspace}, not {wanted.subspace})"
    if _differ(given.interaction, wanted.interaction):
        return f"the interaction differs ({given.interaction}, not {wanted.interaction})"
    if not (given.shells and wanted.shells):
        return None
    if given.spin_polarised != wanted.spin_polarised:
        return "the correlated subspace differs (only one of the two is spin-polarised)"
    for ours, theirs in ((wanted.shells, given.shells), (given.shells, wanted.shells)):
        if not all(any(_same_orbitals(shell, other) for other in theirs) for shell in ours):
            have, want = (" + ".join(map(_shell, state.shells)) for state in (given, wanted))
            return f"the correlated subspace differs ({have}, not {want})"
    for shell in wanted.shells:
        offered = [other for other in given.shells if _same_orbitals(shell, other)]
        if not any(_same_strength(other, shell, trust_unknown) for other in offered):
            return f"the interaction differs ({_strength(offered[0])}, not {_strength(shell)})"
    return None


def same_state(first: State, second: State) -> bool:
    """Say whether two states agree in every rule of `mismatch`, and in their double counting."""
    return not (
        mismatch(first, second)
        or mismatch(second, first)
        or _differ(first.double_counting, second.double_counting)
    )


def best_fitting(
    states: Sequence[State], wanted: State, rule: Callable[..., str | None] = mismatch
) -> list[State]:
    """Return the states that pass `rule`, preferring known U and J, then the same double counting."""
    fitting = [state for state in states if not rule(state, wanted, trust_unknown=True)]
    fitting = [state for state in fitting if not rule(state, wanted)] or fitting
    return [state for state in fitting if state.double_counting == wanted.double_counting] or fitting


def one_temperature(states: Iterable[State]) -> bool:
    """Say whether the known temperatures are one, so that a record with μ alone can be of no other."""
    betas = [state.beta_per_eV for state in states if state.beta_per_eV]
    return bool(betas) and max(betas) < (1 + BETA_TOLERANCE) * min(betas)


def _differ(first: object, second: object) -> bool:
    return first is not None and second is not None and first != second


def _same_orbitals(first: Shell, second: Shell) -> bool:
    return first.n_orbitals == second.n_orbitals and not (
        _differ(first.element, second.element) or _differ(first.angular_momentum, second.angular_momentum)
    )


def _same_strength(given: Shell, wanted: Shell, trust_unknown: bool) -> bool:
    return all(
        want is None or (trust_unknown if have is None else abs(have - want) < INTERACTION_TOLERANCE_EV)
        for have, want in ((given.U_eV, wanted.U_eV), (given.J_eV, wanted.J_eV))
    )


def _temperature(state: State) -> str:
    return f"{temperature_K(state.beta_per_eV):.0f} K" if state.beta_per_eV else "unknown temperature"


def _shell(shell: Shell) -> str:
    kind = "" if shell.angular_momentum is None else "spdf"[shell.angular_momentum]
    return " ".join(filter(None, [str(shell.n_orbitals), shell.element, kind, "orbitals"]))


def _strength(shell: Shell) -> str:
    values = (("U", shell.U_eV), ("J", shell.J_eV))
    return " and ".join(f"{name} unknown" if eV is None else f"{name} = {eV:g} eV" for name, eV in values)
