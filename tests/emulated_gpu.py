"""A stand-in for a GPU: the code for its kernels, compiled for the processor, with 32 threads as a warp.

Between barriers the threads run in any order, so a barrier that is missing shows.
"""

import ctypes
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm

from sigmelt.potentials.nequip.gpu import warps

_here, _barrier = threading.local(), threading.Barrier(warps.LANES, timeout=60)
_offers, _adding = [0.0] * warps.LANES, threading.Lock()


def _shuffle(mask, value, bit, clamp):
    _offers[_here.lane] = value
    _barrier.wait()
    value = _offers[_here.lane ^ bit]
    _barrier.wait()
    return value


def _add(address, value):
    with _adding:
        ctypes.c_float.from_address(address).value += value


_INT, _FLOAT = ctypes.c_int32, ctypes.c_float
_INSTRUCTIONS = {
    "read.ptx.sreg.tid.x": ctypes.CFUNCTYPE(_INT)(lambda: _here.lane),
    "read.ptx.sreg.tid.y": ctypes.CFUNCTYPE(_INT)(lambda: _here.warp % warps.ATOMS_PER_BLOCK),
    "read.ptx.sreg.ctaid.x": ctypes.CFUNCTYPE(_INT)(lambda: _here.warp // warps.ATOMS_PER_BLOCK),
    "bar.warp.sync": ctypes.CFUNCTYPE(None, _INT)(lambda mask: _barrier.wait()),
    "shfl.sync.bfly.f32": ctypes.CFUNCTYPE(_FLOAT, _INT, _FLOAT, _INT, _INT)(_shuffle),
    "red": ctypes.CFUNCTYPE(None, ctypes.c_int64, _FLOAT)(_add),
}


def launcher(layout, device):
    """As `gpu.cuda_launcher`, for arrays in the processor's memory."""
    module = warps.kernel_module(layout)
    module.triple = llvm.get_process_triple()
    text = str(module).replace("llvm.nvvm.", "emulated.").replace("ptx_kernel ", "")
    text = re.sub(r'asm sideeffect "red[^"]*", "l,f"', "@emulated.red", text)
    for name, function in _INSTRUCTIONS.items():
        llvm.add_symbol(f"emulated.{name}", ctypes.cast(function, ctypes.c_void_p).value)
    parsed = llvm.parse_assembly(text + "\ndeclare void @emulated.red(i64, float)")
    engine = llvm.create_mcjit_compiler(
        parsed, llvm.Target.from_default_triple().create_target_machine(opt=0)
    )

    def launch(table, n_atoms, passes):
        def run(lane):
            _here.lane = lane
            for kernel in kernels:
                for _here.warp in range(-(-n_atoms // warps.ATOMS_PER_BLOCK) * warps.ATOMS_PER_BLOCK):
                    kernel(table.data_ptr())
                _barrier.wait()

        kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
        kernels = [kind(engine.get_function_address(f"pass_{number}")) for number in passes]
        with ThreadPoolExecutor(warps.LANES) as threads:
            list(threads.map(run, range(warps.LANES)))

    return launch
