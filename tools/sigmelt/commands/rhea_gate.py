"""rhea-gate"""

from typing import Annotated

import typer

from libsigio import cli
from libsigio.errors import Exit
from sigmelt.rhea import options


def _limit(metavar: str, text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, callback=cli.finite, help=text)  # type: ignore[no-any-return]


def main(
    sources: options.Labels = None,
    strain: Annotated[
        float | None, _limit("Å", "Keep frames whose lattice constant is this near the relaxed one.")
    ] = None,
    correction: Annotated[
        float | None, _limit("MEV", "Keep labels whose correction is at most this many meV/atom.")
    ] = None,
    uncertainty: Annotated[
        float | None, _limit("MEV", "Keep labels whose uncertainty is at most this many meV/atom.")
    ] = None,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Take the widest strain cut whose noise is within --noise.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 unless the kept labels' noise is within --noise.")
    ] = False,
    noise: Annotated[float, _limit("MEV", "Allow the labels this much noise, in meV/atom.")] = 15,
    partial: Annotated[
        bool, typer.Option("--partial", help="Accept a set from which frames are missing.")
    ] = False,
    keep_outliers: Annotated[
        bool, typer.Option("--keep-outliers", help="Also keep labels whose DFT energy is an outlier.")
    ] = False,
    kind: options.WhichLabel = None,
    plot: options.Plot = None,
    output: cli.Output = "-",
) -> Exit:
    """Keep the labels that pass the cuts, and report how much of their spread is error."""
    from libsigio.formats.jsonl import to_line
    from libsigio.storage.files import check_image_name, check_outputs, open_output
    from sigmelt.rhea.analysis.collection import with_energy, without_outliers
    from sigmelt.rhea.analysis.completeness import read_counts, stamp
    from sigmelt.rhea.analysis.diagnostics import Table, widest_strain_cut_A
    from sigmelt.rhea.analysis.gate_report import plot_gate, report_lines
    from sigmelt.rhea.analysis.gating import Cuts, check_labels, passing
    from sigmelt.rhea.correction.reasons import rejection_lines

    check_image_name(plot)
    check_outputs([output, plot], sources or [])
    tally = cli.Tally()
    counts = read_counts(sources, tally.fail)
    tally.good = len(counts.records)
    tally.stop_if_none_good()
    labels = [record for record in counts.records if record.status == "ok"]
    labels = with_energy(without_outliers(labels, keep_outliers), kind)
    table = Table.of(labels)
    kept = passing(table, Cuts(strain, correction, uncertainty))
    cut_A = widest_strain_cut_A(table, kept, noise) if sweep else None
    kept &= passing(table, Cuts(cut_A))
    head = f"kept {kept.sum()} of {len(labels)} labels, from {len(counts.records)} frames"
    cli.say(
        "\n  ".join(
            [head, *rejection_lines(record.reason for record in counts.records), *report_lines(table, kept)]
        )
    )
    if plot:
        plot_gate(table, kept, noise, plot)
    for gap in counts.faults:
        if partial:
            cli.say(f"{gap.where}: {gap.cause}")
        else:
            tally.fail(gap)
    if sweep and cut_A is None:
        cli.say(f"at no strain cut is the noise assessable and within {noise:g} meV/atom; nothing is written")
        return tally.exit_code(Exit.NO)
    if sweep:
        cli.say(f"the widest cut within {noise:g} meV/atom is --strain {cut_A:g}")
    chosen = [label for label, passes in zip(labels, kept, strict=True) if passes]
    entry = cli.provenance()
    stamp(chosen, counts.whole)
    with open_output(output) as stream:
        for label in chosen:
            label.history.append(entry)
            stream.write(to_line(label))
    if not check:
        return tally.exit_code()
    fault = check_labels(table, kept, noise)
    cli.say(f"not passed: {fault}" if fault else f"passed: the noise is within {noise:g} meV/atom")
    return tally.exit_code(Exit.NO if fault else Exit.DONE)


run = cli.entry_point(main)
