"""One run of fep-audit: its inputs must all be of one potential and one state."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from libsigio import cli
from libsigio.errors import InputError
from libsigio.formats.melting_point import Point, read_one_point
from libsigio.labelled import LabelKeys, Labelled
from libsigio.reading.label_sources import check_one_source
from libsigio.units import BOLTZMANN_EV_PER_K
from sigmelt.md.cells import PHASES
from sigmelt.potentials.loading import load_potential, potential_identity, potential_name
from sigmelt.potentials.programs import own_folder

from . import checks, screening
from .correction import State, audit
from .ensembles import ensemble_of, read_frames
from .records import Audit

# Of the temperature. The shift changes little over so much.
_SAME_TEMPERATURE = 0.02


@dataclass(frozen=True)
class Job:
    """The options of fep-audit. `paths` are the solid and the liquid, or the one pool of a survey."""

    paths: list[str]
    keys: LabelKeys
    sampled: str
    target: str | None
    engine: str
    device: str
    energy_kind: str | None

    def run(self, temperature_K: float | None, coex: Path | None, seed: int) -> Audit:
        """Return the audit at that temperature, or else at the melting point in `coex`."""
        point = read_one_point(coex) if coex else None
        identity = potential_identity(self.sampled)
        if not (temperature_K := temperature_K or (point.tm_K if point else None)):
            raise InputError("--temperature", "it is missing", "Give the frames' temperature, or --coex")
        sets = [read_frames(path, self.keys, needs_energies=not self.target) for path in self.paths]
        frames = [frame for frames in sets for frame in frames]
        rng = np.random.default_rng(seed)
        if not self.target:
            check_one_source(frames)
        calculator = load_potential(self.sampled, self.engine, self.device)
        if len(sets) == 2:
            _check_origin(frames, identity, temperature_K)
            if coex and point:
                _check_point(coex, point, frames[0], identity, temperature_K)
        target = load_potential(self.target, self.engine, self.device) if self.target else None
        with own_folder(target):
            ensembles = [
                ensemble_of(*pair, calculator, target) for pair in zip(self.paths, sets, strict=True)
            ]
        for ensemble in ensembles:
            screening.check_energies(ensemble, BOLTZMANN_EV_PER_K * temperature_K, is_pool=len(sets) == 1)
        kind = checks.energy_kind(ensembles[0].targets[0], self.energy_kind)
        if len(sets) == 2:
            failures = list(checks.entropy_failures(kind))
            if len({number for frame in frames for number in frame.numbers.tolist()}) > 1:
                failures.append("the frames have several elements, and a mixture melts over a range")
            fields = audit(ensembles, State(temperature_K, calculator, point), failures, rng)
        else:
            from .survey import survey

            fields = survey(ensembles[0], temperature_K, rng)
        return Audit(
            **fields,
            sampled=potential_name(self.sampled),
            sampled_identity=identity,
            target=potential_name(self.target) if self.target else frames[0].key("labelled_by"),
            target_energy_kind=kind and str(kind),
            history=[cli.provenance()],
        )


def _differ(stated: str | None, identity: str) -> bool:
    """A factory can go by several names, so only files are compared."""
    return stated is not None and stated != identity and stated[:7] == identity[:7] == "sha256:"


def _check_origin(frames: list[Labelled], identity: str, temperature_K: float) -> None:
    for frame in frames:
        if _differ(frame.key("sampled_by"), identity):
            cause = "it was sampled with another potential than --sampled"
            raise InputError(frame.where, cause, "Name the potential that mlip-sample was given")
        stated = frame.key("sampled_at_K")
        if stated and not checks.is_near(stated, temperature_K, _SAME_TEMPERATURE):
            cause = f"it was sampled at {stated} K, and the audit is at {temperature_K:g} K"
            raise InputError(frame.where, cause, "Sample at the melting point, with mlip-sample --coex")


def _check_point(path: Path, point: Point, frame: Labelled, identity: str, temperature_K: float) -> None:
    remedy = "Give the coex-run of the sampled potential, and frames from that state"
    if _differ(point.potential_identity, identity):
        raise InputError(path, f"it is the melting point of another potential, {point.potential}", remedy)
    if point.element not in (None, *frame.symbols):
        raise InputError(path, f"it is the melting point of {point.element}", remedy)
    if not checks.is_near(str(point.tm_K), temperature_K, _SAME_TEMPERATURE):
        raise InputError(path, f"it melts at {point.tm_K} K, and the audit is at {temperature_K:g} K", remedy)


def summary(record: Audit) -> list[str]:
    """Return the lines that tell a person the result."""
    lines = []
    like = "-like" if record.kind == "proxy" else ""
    for name, shift in zip(PHASES, (record.solid, record.liquid), strict=True):
        low, high = shift.exponential_interval_meV_per_atom
        lines.append(
            f"the {name}{like} frames' free energy shifts by {shift.exponential_meV_per_atom:.2f} meV/atom"
            f" (95% interval {low:.2f} to {high:.2f}; to second order {shift.cumulant_meV_per_atom:.2f}),"
            f" with {shift.effective_samples:.0f} effective samples in {shift.n_frames} frames"
        )
    difference = f"{record.difference_meV_per_atom:.2f} ± {record.difference_error_meV_per_atom:.2f} meV/atom"
    if record.delta_tm_K is None:
        lines.append(
            f"the second set's shift less the first's is {difference}, which is only a {record.kind}"
        )
        lines.append(f"the shift of the melting point is withheld: {record.withheld_reason}")
    else:
        to = f", to {record.tm_K:.0f} ± {record.tm_error_K:.0f} K" if record.tm_error_K else ""
        shift_K = f"{record.delta_tm_K:+.1f} ± {record.delta_tm_error_K:.1f} K"
        lines.append(f"their difference of {difference} moves the melting point by {shift_K}{to}")
        if record.electronic_shift_K is not None:
            lines.append(
                f"of that, {record.electronic_shift_K:+.1f} ± {record.electronic_shift_error_K:.1f} K"
                f" comes from taking the electrons from {record.electronic_temperature_K:.0f} K to Tm"
            )
    return lines
