"""A package to a calculator. After the first time, on a processor, that needs neither torch nor nequip."""

from dataclasses import replace
from pathlib import Path

from ase.calculators.calculator import BaseCalculator

from libsigio.cli import say
from libsigio.errors import InputError
from sigmelt.numerics.cache import digest, fetch, store

from .fused import FusedCalculator
from .network import Network, Unsupported, from_bytes, to_bytes
from .probes import check, make_probes


def load_package(path: Path, engine: str, device: str) -> BaseCalculator:
    """Return the fused engine's calculator, or the stock one if `engine` or the model calls for it."""
    if engine == "fused":
        try:
            network = read_network(path)
            calculator = _fused(network, device)
            # Also with all from the cache: this tries the machine code on this processor, in milliseconds.
            check(calculator, network.probes)
        except Unsupported as reason:
            say(f"{path}: using the slower stock engine, because {reason}")
        else:
            return calculator
    from .stock import StockCalculator, read_model

    return StockCalculator(read_model(path), device)


def _fused(network: Network, device: str) -> BaseCalculator:
    if device == "cpu":
        return FusedCalculator(network)
    from ..devices import chosen_device
    from .gpu.calculator import GpuCalculator

    return GpuCalculator(network, chosen_device(device))


def read_network(path: Path) -> Network:
    """Return a package's network with its test structures, from the cache if it is there."""
    sources = [path, *sorted(Path(__file__).parent.rglob("*.py"))]
    name = digest(sources) + ".network"
    if content := fetch(name):
        return from_bytes(content)
    from .extraction import extract, usual_neighbours
    from .stock import StockCalculator, in_double_precision, read_model

    model = in_double_precision(read_model(path))
    # Importing torch took seconds. Another model must not be kept under this one's name.
    if digest(sources) + ".network" != name:
        raise InputError(path, "it was replaced while it was being read", "Run the command again")
    network = extract(model)
    stock = StockCalculator(model)
    probes = make_probes(stock, network.elements, stock.cutoff_A, usual_neighbours(model))
    store(name, content := to_bytes(replace(network, probes=probes)))
    return from_bytes(content)
