"""sig-encode"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from libsigio import cli, defaults
from libsigio.errors import Exit, InputError
from sigmelt.sig.options import OrbitalFrame

if TYPE_CHECKING:
    from libsigio.formats.sigma import Sigma


def main(
    sources: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="SOURCE",
            help="Read run folders, self-energy files, frames with sig_file or EF, records or archives.",
        ),
    ] = None,
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write to this file. One ending in .h5 is an archive, and is extended.",
        ),
    ] = "-",
    structure: cli.StructureFile = None,
    elements: cli.Elements = None,
    orbital_frame: Annotated[
        OrbitalFrame | None,
        typer.Option(
            case_sensitive=False,
            help="Say which axes a bare file's orbitals refer to.  [default: the code's]",
        ),
    ] = None,
    element: Annotated[
        list[str] | None,
        typer.Option(metavar="SYMBOL", help="Name a correlated element, where the source does not show it."),
    ] = None,
    temperature_K: Annotated[
        float | None,
        typer.Option(
            "--temperature",
            callback=cli.positive,
            help="Give the temperature in K of frames that have EF alone.",
        ),
    ] = None,
    U_eV: Annotated[
        float | None,
        typer.Option("--U", callback=cli.finite, help="Give U in eV, for sources that do not state it."),
    ] = None,
    J_eV: Annotated[
        float | None,
        typer.Option("--J", callback=cli.finite, help="Give J in eV, for sources that do not state it."),
    ] = None,
    batch: Annotated[
        str | None, typer.Option(help="Name this family of runs, for sig-retrieve --method batch.")
    ] = None,
    partial: Annotated[
        bool,
        typer.Option(
            "--partial", help="Accept files without Σ(∞). They can train a model, but start no run."
        ),
    ] = False,
    dynamic: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.npz", help="Read the frames' dynamic parts from the arrays id, omega and sigma."
        ),
    ] = None,
    include_unconverged: Annotated[
        bool, typer.Option("--include-unconverged", help="Let unconverged runs into the archive.")
    ] = False,
    tolerance: cli.Tolerance = defaults.TOLERANCE,
    energy_tolerance: cli.EnergyTolerance = defaults.ENERGY_TOLERANCE_EV_PER_SITE,
    error: Annotated[
        float,
        typer.Option(
            callback=cli.positive, help="Aim for this reconstruction error, as a share of the dynamic part."
        ),
    ] = 1e-3,
    n_legendre: Annotated[
        int | None,
        typer.Option(
            min=1, max=defaults.MAX_LEGENDRE, help="Keep this many coefficients, whatever the error."
        ),
    ] = None,
) -> Exit:
    """Encode self-energies as Σ(∞) and Legendre coefficients, into records or an archive."""
    from libsigio.codes.registry import read_dynamic_parts
    from libsigio.convergence import Rule
    from libsigio.formats.jsonl import to_line
    from libsigio.frames import read_one_structure
    from libsigio.storage.files import check_outputs, names_hdf5, open_output
    from libsigio.units import BOLTZMANN_EV_PER_K
    from sigmelt.sig.encoding.layout import Supplied
    from sigmelt.sig.sources import Options, encode

    # An archive is extended, so it may be among its own sources.
    check_outputs([output], [structure, dynamic, *([] if names_hdf5(output) else sources or [])])
    types = cli.symbols_of(elements)
    given = Supplied(
        read_one_structure(structure, types) if structure else None,
        orbital_frame.value if orbital_frame else None,
        tuple(symbol.capitalize() for symbol in element or []),
        temperature_K and 1 / (BOLTZMANN_EV_PER_K * temperature_K),
        U_eV,
        J_eV,
        batch,
    )
    if dynamic and len(sources or []) > 1:
        raise InputError(dynamic, "its ids belong to one file of structures", "Encode that file by itself")
    parts = read_dynamic_parts(dynamic) if dynamic else None
    rule = Rule(tolerance, energy_tolerance)
    tally = cli.Tally()
    options = Options(given, rule, error, n_legendre, partial, parts, types)
    records = encode(cli.progress(sources or [Path("-")], "source"), options, tally.fail)
    tally.good = len(records)
    tally.stop_if_none_good()
    history = [cli.provenance(sources)]
    for record in records:
        record.history = record.history or history
    if bare := sum(bool(r.structure and r.legendre_eV and not r.blocks) for r in records):
        cli.say(
            f"{bare} of the records are not whole d shells, so their columns are not tied to atoms or axes"
        )
    if names_hdf5(output):
        return _store(records, output, include_unconverged, tally)
    with open_output(output) as stream:
        stream.writelines(map(to_line, records))
    return tally.exit_code()


def _store(records: list[Sigma], path: str, include_unconverged: bool, tally: cli.Tally) -> Exit:
    from sigmelt.sig.collection import entry_of, extend_archive

    entries = []
    unchecked = 0
    unplaced = 0
    for record in cli.progress(records, "record"):
        if record.is_start:
            cli.say(f"{record.source}: left out, as it is a start and not the result of a run")
            continue
        if record.converged is False and not include_unconverged:
            cli.say(f"{record.source}: left out as not converged: {record.convergence_reason}")
            continue
        with tally.item():
            entries.append(entry_of(record))
            unchecked += record.converged is None
            unplaced += record.structure is None
    if not entries:
        remedy = "" if all(r.is_start for r in records) else "; --include-unconverged admits unconverged runs"
        cli.say(f"nothing was added to {path}{remedy}")
        return Exit.BAD_INPUT if tally.bad else Exit.NO
    counts = extend_archive(path, entries)
    if unchecked:
        cli.say(f"{unchecked} of the records have no log that shows whether they converged")
    if unplaced:
        cli.say(f"{unplaced} of the records have no structure and cannot be donors; give it with --structure")
    cli.say(f"{path}: {counts['added']} added, {counts['replaced']} replaced, {counts['held']} there already")
    return tally.exit_code()


run = cli.entry_point(main)
