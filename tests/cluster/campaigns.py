"""Each example three ways: serially, by make -j, and on Slurm with its jobs pre-empted."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from commands import read_records, shell

from .jobs import SIGNALS, Job, counted, finished, write_scripts

# So small a crystal may not last. That verdict too must be the same, but the audit needs its point.
MELTING = "COEX='--atoms 1000 --error 100' FRAMES=60 AT=280"
COARSE = "sed -i 's/ngkpt 3 3 3/ngkpt 2 2 2/' run.abi"


def three_copies(example, root):
    folders = [root / name for name in ("serial", "parallel", "slurm")]
    for folder in folders:
        shell(f"sigmelt example {example} {folder}")
    write_scripts(folders[-1])
    return folders


def records(folder, pattern):
    """Without their history, which holds the command line."""
    lines = "".join(path.read_text() for path in sorted(folder.glob(pattern)))
    found = [record | {"history": None} for record in read_records(lines)]
    return sorted(found, key=lambda record: record.get("index", 0))


def same_bytes(ours, theirs, patterns):
    one, other = (
        {str(path.relative_to(f)): path.read_bytes() for glob in patterns.split() for path in f.glob(glob)}
        for f in (ours, theirs)
    )
    names = sorted({*one, *other})
    differing = [name for name in names if one.get(name) != other.get(name)]
    text = f"{' '.join(differing)} differ" if differing else f"{len(names)} files byte for byte: {patterns}"
    return text, all(any(theirs.glob(glob)) for glob in patterns.split()) and not differing


def same_records(ours, theirs):
    count = sum(one == other for one, other in zip(ours, theirs, strict=True))
    return f"{count} of {len(theirs)} records equal but for their history", count == len(theirs) > 0


def lines_in(path):
    with suppress(FileNotFoundError):
        return path.read_bytes().count(b"\n")
    return 0


def labels(root):
    serial, parallel, slurm = three_copies("labels", root)
    shell("SHARDS=3 bash labels.sh", slurm)
    fit, shard = Job.named(slurm, "fit"), Job.named(slurm, "shard", 3)
    for name in SIGNALS:
        fit.preempt(name, lambda: fit.log.count("fitting"))
    for name in SIGNALS:
        # The first line is a header.
        shard.preempt(name, lambda: max(1, lines_in(slurm / "labels-3-of-3.jsonl.checkpoint")))
    jobs = finished(slurm, 5)
    stops, resumes = (fit.log + shard.log).count("same command resumes"), shard.log.count("resuming after")
    yield "TERM, USR1, KILL to the fit and a shard", counted(jobs), stops == 4 and resumes == 3

    shell(
        "rhea-correct frames.extxyz --save fit.h5 -o labels-all.jsonl && rhea-gate labels-all.jsonl"
        " --strain 0.10 | rhea-refs | rhea-export --merge -o cells.extxyz",
        serial,
    )
    shell("make -j 4 SHARDS=4", parallel)
    for way, folder in (("Slurm", slurm), ("make -j", parallel)):
        yield f"{way}: surrogate and cells", *same_bytes(folder, serial, "fit.h5 cells.extxyz")
        yield f"{way}: labels", *same_records(*(records(f, "labels-*.jsonl") for f in (folder, serial)))


def melting(root):
    serial, parallel, slurm = three_copies("melting", root)
    pool = ThreadPoolExecutor()
    serial_make = pool.submit(shell, f"{MELTING} PRESSURES='280 330 380' make -k", serial, ok=(0, 2))
    parallel_make = pool.submit(shell, f"{MELTING} make -j 3 audit.jsonl", parallel)
    shell(f"{MELTING} PRESSURES=280,330,380 bash melting.sh", slurm)
    point, liquid = Job.named(slurm, "point", 280), Job.named(slurm, "phase", 2)
    # A stage is announced only while some of it is left to compute.
    for name, stage in zip(SIGNALS, ("building", "released", "measuring"), strict=True):
        point.preempt(name, lambda stage=stage: point.log.count(stage))
    for name in SIGNALS:
        liquid.preempt(name, lambda: liquid.log.count(": sampling"), after_s=0.3)
    jobs = finished(slurm, 7, may_withhold=("point", "curve"))
    # The first stage would be announced again by a run that began anew.
    starts = point.log.count("gives way"), liquid.log.count("finding the cell")
    yield "TERM, USR1, KILL to a point and a phase", counted(jobs), starts == (1, 1)

    serial_make.result()
    parallel_make.result()
    yield from _same_melting(serial, parallel, slurm)


def _same_melting(serial, parallel, slurm):
    results = "runs/{0}/point.jsonl runs/{0}/*.extxyz solid.extxyz liquid.extxyz audit.jsonl"
    yield "Slurm: points, frames and audit", *same_bytes(slurm, serial, results.format("*"))
    yield "make -j: a point, frames and audit", *same_bytes(parallel, serial, results.format(280))
    # Make deletes a point that has no melting point, and then fits no curve.
    shell("coex-fit runs/*/point.jsonl --at 280 -o curve.jsonl", serial, ok=(0, 1, 3))
    yield "Slurm: curve", *same_records(*(records(folder, "curve.jsonl") for folder in (slurm, serial)))


def dmft(root):
    serial, parallel, slurm = three_copies("warmstart", root)
    for folder in (serial, parallel, slurm):
        shell(COARSE, folder)
    # Only the cold run has enough solves to be stopped three times.
    runs = "runs/new-cold runs/new-warm"
    shell("make runs/new-{cold,warm}/run.abi && AT_ONCE=1 bash dmft.sh", slurm)
    job = Job.named(slurm, "dmft", 1)
    for name in SIGNALS:
        job.preempt(name, lambda: job.log.count(": solve "))
    jobs = finished(slurm, 3)
    yield "TERM, USR1, KILL to the cold run", counted(jobs), job.log.count("same command resumes") == 2

    shell(f"make JOBS=1 RUNS='{runs}'", serial)
    shell("make -j 4 RUNS=runs/new-warm all runs/new-{cold,learned}/run.abi", parallel)
    yield from _same_dmft(serial, parallel, slurm)


def _same_dmft(serial, parallel, slurm):
    (cold, warm), (resumed, unbroken) = (records(folder, "verdicts.jsonl") for folder in (serial, slurm))
    gap_eV = abs(resumed["energy_eV"] - cold["energy_eV"])
    # Each run is within about one tolerance of the fixed point.
    close = resumed["converged"] and gap_eV < 2 * cold["energy_tolerance_eV_per_site"]
    text = f"{resumed['solves']} solves against {cold['solves']}, {1000 * gap_eV:.1f} meV apart"
    yield "Slurm: the resumed run", text, close
    yield "Slurm: the unbroken run", *_same_solves(unbroken, warm)
    yield "make -j: the warm run", *_same_solves(*records(parallel, "verdicts.jsonl"), warm)
    frames = (slurm / "labels.extxyz").read_text().count("Lattice=")
    yield "Slurm: harvest", f"{frames} labelled frames", frames == 2


def _same_solves(ours, theirs):
    """When ABINIT sees the request to stop depends on the clock, so a run may have a solve more."""
    pairs = list(zip(ours["energies_eV"], theirs["energies_eV"], strict=False))
    count = sum(one == other for one, other in pairs)
    return f"{count} of {len(pairs)} energies equal in every digit", count == len(pairs) > 0
