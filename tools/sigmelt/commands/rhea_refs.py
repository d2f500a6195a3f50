"""rhea-refs"""

import math
from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit
from sigmelt.rhea import options


def _given_eV(words: list[str] | None) -> dict[str, float]:
    try:
        given = {e.strip().capitalize(): float(value) for e, value in (w.split("=") for w in words or [])}
        if all(map(math.isfinite, given.values())):
            return given
    except ValueError:
        pass
    raise typer.BadParameter("write it as Zr=-8.15, in eV/atom", param_hint="--reference")


def main(
    sources: options.Labels = None,
    reference: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ELEMENT=EV", help="Give an element's energy per atom yourself. It can be repeated."
        ),
    ] = None,
    kind: options.WhichLabel = None,
    lattice: options.OneLattice = None,
    pool: options.Pool = False,
    plot: options.Plot = None,
    output: cli.Output = "-",
) -> Exit:
    """Find the elements' reference energies, and add each label's formation energy and hull distance."""
    from libsigio.errors import InputError
    from libsigio.formats.jsonl import to_line
    from libsigio.storage.files import check_image_name, check_outputs, open_output
    from sigmelt.rhea.analysis.collection import read_comparable
    from sigmelt.rhea.analysis.hull import add_hull, ground_state_lines
    from sigmelt.rhea.analysis.references import add_formation_energy, describe, find_references

    check_image_name(plot)
    check_outputs([output, plot], sources or [])
    tally = cli.Tally()
    given_eV = _given_eV(reference)
    entry = cli.provenance()
    labels = read_comparable(sources, lattice, kind, pool, tally)
    references = find_references(labels, given_eV)
    if absent := given_eV.keys() - references.keys():
        raise InputError("--reference", f"no label holds {min(absent)}", "Check the element's symbol")
    head = f"references on {labels[0].lattice}, from the {labels[0].label_kind} energies"
    cli.say("\n  ".join([head, *(describe(*item) for item in references.items())]))
    for label in labels:
        add_formation_energy(label, references)
        label.history.append(entry)
    add_hull(labels, references)
    cli.say("\n  ".join(ground_state_lines(labels)))
    if plot:
        from sigmelt.rhea.analysis.hull_plot import plot_hulls

        plot_hulls(labels, references, plot)
    with open_output(output) as stream:
        stream.writelines(map(to_line, labels))
    if withheld := sum(label.e_formation_eV_per_atom is None for label in labels):
        cli.say(f"{withheld} formation energies are withheld; add pure cells, or give --reference")
    return tally.exit_code(Exit.NO if withheld else Exit.DONE)


run = cli.entry_point(main)
