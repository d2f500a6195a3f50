"""Wall time of warm starts called from Python, beside the same work as a command."""

import sys
from functools import partial

import toy
from bench.common import SHARED, best_seconds, table, workdir
from commands import shell
from crystals import rattled_fe
from libsigio.archive import Archive
from sigmelt.sig.fingerprint import distances, fingerprint
from sigmelt.sig.learn.model import read_model
from sigmelt.sig.learn.prediction import Predictor
from sigmelt.sig.retrieval import Retriever
from sigmelt.sig.sources import encode

IRON = SHARED / "edmft" / "Fe_5000K_md" / "structures.extxyz"


def row(label, command, folder, function, count=1):
    in_python = f"{1e3 * best_seconds(function) / count:.1f}"
    return [label, f"{1e3 * best_seconds(lambda: shell(command, folder)) / count:.1f}", in_python]


def query(path, structure):
    with Archive(path) as archive:
        return Retriever(archive)(toy.frame(structure))


def predict(path, structures):
    return sum(1 for _ in Predictor(read_model(path))(map(toy.frame, structures)))


def count_exact(path, structures):
    with Archive(path) as archive:
        prints = archive.group(0).fingerprints
    nearest = [distances(fingerprint(structure), prints, [4]).argmin() for structure in structures]
    return sum(query(path, s).donors[0].id == str(k) for s, k in zip(structures, nearest, strict=True))


def main():
    folder, new = workdir("speed"), [rattled_fe(seed) for seed in range(20_000, 21_000)]
    large = folder / "large.h5"
    if not large.exists():
        toy.save(large, (toy.record(rattled_fe(seed), seed, diagonal=True) for seed in range(10_000)))
    toy.save(folder / "one.extxyz", new[:1])
    toy.save(folder / "many.extxyz", new)
    shell(f"sig-encode {IRON} -o iron.h5 && sig-train iron.h5 --network always -o net", folder)
    shell("sig-train iron.h5 -o ridge", folder)
    run, retrieve = SHARED / "edmft" / "LaNiO2_500K", "sig-retrieve --archive large.h5"
    rows = [
        row("encode 60 Fe structures, each", f"sig-encode {IRON}", folder, lambda: encode([IRON]), 60),
        row("read one run, LaNiO2", f"sig-encode {run}", folder, lambda: encode([run])),
        row("one query against 10,000", f"{retrieve} one.extxyz", folder, lambda: query(large, new[0])),
        *(
            row(
                f"predict 1,000{label}, each",
                f"sig-predict many.extxyz --model {name} > /dev/null",
                folder,
                partial(predict, folder / name, new),
                1000,
            )
            for name, label in (("ridge", ""), ("net", " with the network"))
        ),
    ]
    table(["job", "command, ms", "from Python, ms"], rows)
    print(f"The donor is the nearest of all 10,000 in {count_exact(large, new[:100])} of 100 queries.\n")


if __name__ == "__main__":
    if not SHARED.is_dir():
        sys.exit("../shared/data is absent")
    main()
