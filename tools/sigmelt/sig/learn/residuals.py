"""What is left of the labels once a part of the model has had its say."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

from .base import Estimate, Estimates
from .descriptors.features import Described
from .examples import Example, Label

# Cells that are estimated at once, which bounds the network's memory.
_BATCH = 32


def subtract(examples: Sequence[Example], part: Callable[[Sequence[Described]], Estimates]) -> list[Example]:
    """Return the examples with what `part` estimates taken from their labels and μ."""
    rest = []
    for start in range(0, len(examples), _BATCH):
        batch = examples[start : start + _BATCH]
        found = part([example.described for example in batch])
        rows = {element: count() for element in found.sites}
        for k, example in enumerate(batch):
            labels = dict(example.labels)
            for element in [element for element in example.described.atoms if element in rows]:
                own = [next(rows[element]) for _ in example.described.atoms[element]]
                if known := example.labels.get(element):
                    labels[element] = {
                        s: _less(label, found.sites[element], own[s]) for s, label in known.items()
                    }
            mu_eV = example.mu_eV
            if mu_eV is not None and found.mu_eV is not None:
                mu_eV -= float(found.mu_eV[k])
            rest.append(replace(example, labels=labels, mu_eV=mu_eV))
    return rest


def _less(label: Label, found: dict[str, Estimate], row: int) -> Label:
    means = dict(label.means)
    deviations = dict(label.deviations)
    for name in found.keys() & means.keys():
        means[name] = means[name] - found[name].isotropic[row]
        if name in deviations:
            deviations[name] = deviations[name] - label.probes @ found[name].traceless[row]
    return Label(label.probes, means, deviations)
