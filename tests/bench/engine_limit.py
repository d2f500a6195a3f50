"""The paper's network against the processor's limit, pass by pass, on one core.

A copy of each pass counts the vector multiplications that it executes, fused with an addition or not. The
limit is the time that these would take at the rate of a loop that does nothing else.
"""

import ctypes
import re
import time

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from sigmelt.potentials.loading import load_potential
from sigmelt.potentials.nequip import passes
from sigmelt.potentials.nequip.vectors import Code

from .common import best_seconds, table
from .engine_models import trained_package
from .engines import structure

ATOMS = 512
# Enough independent sums to hide the latency of a fused multiply-add, and few enough for the registers.
CHAINS = 12
PRODUCT = re.compile(r"= fmul |call .*@llvm.fmuladd")
WORDS = ir.IntType(64).as_pointer()


def machine():
    target = llvm.Target.from_default_triple()
    features = llvm.get_host_cpu_features().flatten()
    return target.create_target_machine(cpu=llvm.get_host_cpu_name(), features=features, jit=True)


def optimised(module):
    """Return the module's text, without the products that are unused, repeated or moved out of loops."""
    parsed = llvm.parse_assembly(str(module))
    builder = llvm.create_pass_builder(machine(), llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(parsed, builder)
    return str(parsed)


def compiled(text):
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine())
    engine.finalize_object()
    return engine


def call(engine, name, array):
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address(name))(array.ctypes.data)


def products_per_second(lanes, rounds=20_000_000):
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [ir.FloatType().as_pointer()]), "peak")
    code = Code(ir.IRBuilder(function.append_basic_block()), lanes)
    numbers = code.memory(code.builder.ptrtoint(function.args[0], WORDS.pointee))
    factor, *sums = (numbers[n * lanes] for n in range(CHAINS + 1))
    for n, total in enumerate(
        code.fold(rounds, 1, sums, lambda _, sums: [x * factor + factor for x in sums])
    ):
        numbers[(n + 1) * lanes] = total
    code.builder.ret_void()
    engine, values = compiled(optimised(module)), np.full((CHAINS + 1) * lanes, 0.5, np.float32)
    return CHAINS * rounds / best_seconds(lambda: call(engine, "peak", values), 10)


def products(calculator):
    """Return how many each pass executes for the last structure. It spoils the calculator's arrays."""
    module = ir.Module()
    layout = calculator._layout
    bodies = enumerate(passes.pass_bodies(layout))
    functions = [passes._function(layout, body, module, WORDS, f"counted_{n}") for n, body in bodies]
    for function in functions:
        function.linkage = ""
    lines = []
    for n, line in enumerate(optimised(module).splitlines()):
        lines.append(re.sub(r"memory\([^)]*\)", "", line))
        if PRODUCT.search(line):
            lines.append(f"%count{n} = atomicrmw add ptr @count, i64 1 monotonic")
    engine = compiled("\n".join([*lines, "@count = global i64 0"]))
    count = ctypes.c_int64.from_address(engine.get_global_value_address("count"))
    totals = [0]
    for function in functions:
        call(engine, function.name, calculator._tables[0])
        totals.append(count.value)
    return np.diff(totals)


def seconds_by_pass(calculator, frames):
    """Return the least time of each pass, and last that of a whole call."""
    run, clock = calculator._passes, []

    def timed(table, first, last):
        started = time.perf_counter()
        run(table, first, last)
        clock.append(time.perf_counter() - started)

    calculator._passes = timed
    for atoms in frames:
        clock.append(best_seconds(lambda atoms=atoms: calculator.get_forces(atoms), 1))
    return np.reshape(clock, (len(frames), -1)).min(axis=0)


def main():
    package = str(trained_package())
    fused, stock = load_potential(package), load_potential(package, "stock")
    fused.neighbours.threads = 1
    frames = [structure(ATOMS, seed=seed) for seed in range(20)]
    for atoms in frames[::2]:
        atoms.translate(1.0)
    import torch

    torch.set_num_threads(1)
    stock_s = min(best_seconds(lambda atoms=atoms: stock.get_forces(atoms), 1) for atoms in frames[:3])
    *pass_s, whole_s = seconds_by_pass(fused, frames)
    lanes = fused._layout.lanes
    rate = products_per_second(lanes)
    least_s = products(fused) / rate
    layers = range(1, len(fused.network.layers) + 1)
    names = [
        "embedding",
        *(f"layer {n}" for n in layers),
        *(f"layer {n}, backward" for n in reversed(layers)),
    ]
    parts = [*zip(names, pass_s, least_s, strict=True)]
    parts += [("neighbours, edges, readout", whole_s - sum(pass_s), 0), ("all", whole_s, least_s.sum())]
    rows = [
        [name, f"{1e6 * took / ATOMS:.1f}", f"{1e6 * least / ATOMS:.1f}", f"{least / took:.0%}"]
        for name, took, least in parts
    ]
    table(["Pass", "µs per atom", "At the peak rate", "Share of the peak"], rows)
    gains = f"{stock_s / whole_s:.0f} times, and at most {stock_s / least_s.sum():.0f}"
    print(
        f"The peak is {2e-9 * lanes * rate:.0f} GFLOP/s. Stock takes {1e6 * stock_s / ATOMS:.0f} µs: {gains}."
    )


if __name__ == "__main__":
    main()
