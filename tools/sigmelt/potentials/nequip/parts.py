"""The modules of nequip's NequIPGNNModel, found once for the fused engine and for training.

A package brings its own copy of nequip and e3nn, so their classes are known by name only.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from .network import Unsupported

# In the order of the fields of Parts. Releases of nequip run them in different orders.
_BEFORE_LAYERS = (
    "NodeTypeEmbed",
    "SphericalHarmonicEdgeAttrs",
    "EdgeLengthNormalizer",
    "BesselEdgeLengthEncoding",
    "ApplyFactor",
)


class LayerParts:
    """A ConvNetLayer: its interaction block, that block's tensor product, and its gate."""

    def __init__(self, module: Any) -> None:
        self.block = module.conv
        self.gate = module.equivariant_nonlin
        self.resnet: bool = module.resnet
        for name, part, usual in (
            ("convolution", self.block, "InteractionBlock"),
            ("nonlinearity", self.gate, "Gate"),
        ):
            if class_name(part) != usual:
                raise Unsupported(f"its {name} is a {class_name(part)}")
        self.product = self.block.tp_scatter.tp
        paths = self.product.instructions
        if any(path.connection_mode != "uvu" or path.path_shape[1] != 1 for path in paths):
            raise Unsupported("its tensor product mixes channels")
        # Where each path's channels start among the outputs of the radial network.
        self.first_weights = [sum(path.path_shape[0] for path in paths[:n]) for n in range(len(paths))]


class Parts(NamedTuple):
    """A model's own modules, which share its weights."""

    type_embedding: Any
    harmonics: Any
    normaliser: Any  # of an edge's length, by its cutoff
    bessel: Any
    factor: Any
    layers: list[LayerParts]
    after_layers: list[Any]  # the readout, the scales and shifts, any pair potential, and the sum over atoms

    def radial_basis(self, scaled_lengths: Any) -> Any:
        """Return the radial networks' input, (n, n_bessels), for a tensor of r / cutoff of shape (n, 1)."""
        return self.factor(self.bessel({self.bessel.norm_length_field: scaled_lengths}))[
            self.factor.out_field
        ]


def class_name(module: Any) -> str:
    """Return the name of the module's class, which is the same in every package's copy of it."""
    return type(module).__name__


def take_apart(model: Any) -> Parts:
    """Return the modules that give the model's energy. Raise Unsupported for another architecture."""
    chain = list(model.model.func.children())
    layers = [part for part in chain if class_name(part) == "ConvNetLayer"]
    before = {class_name(part): part for part in chain[: len(_BEFORE_LAYERS)]}
    end = len(_BEFORE_LAYERS) + len(layers)
    if not layers or before.keys() != set(_BEFORE_LAYERS) or chain[len(before) : end] != layers:
        raise Unsupported("it is not built as nequip's NequIPGNNModel is")
    return Parts._make([*map(before.get, _BEFORE_LAYERS), list(map(LayerParts, layers)), chain[end:]])


@contextmanager
def missing_parts_as_unsupported() -> Iterator[None]:
    """Raise Unsupported in place of the errors that a model of another architecture or release causes."""
    try:
        yield
    except (AttributeError, KeyError, TypeError) as error:
        raise Unsupported(f"its parts are not those of a NequIP network ({error})") from None
