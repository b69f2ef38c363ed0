"""Compiles the kernels into one object file, for the CPU that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES name.

    python -m swarmnode.model.kernels.cpu.build OUT

Each kernel gets an entry point that torch's `parallel_for` can call. It is given a list of 8-byte values: the
count of threads, and then the kernel's arguments.
"""

import inspect
import sys
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import types
from numba.extending import intrinsic

from swarmnode.model.kernels.cpu import attention, elementwise, packed_product
from swarmnode.model.kernels.cpu.linking import link, target_machine

_NUMBERS = {int: types.int64, float: types.float64}


def _kernels() -> dict[str, Any]:
    return {
        name: value
        for module in (attention, elementwise, packed_product)
        for name, value in vars(module).items()
        if hasattr(value, "py_func") and "thread" in inspect.signature(value.py_func).parameters
        if value.py_func.__module__ == module.__name__
    }


def _entry_point(kernel: Any) -> Any:
    annotations = [one.annotation for one in inspect.signature(kernel.py_func).parameters.values()]
    arguments = types.Tuple([_NUMBERS.get(one) or one.__metadata__[0] for one in annotations[1:]])

    def declare(_: Any, address: Any) -> Any:
        def read(context: Any, builder: Any, _: Any, given: Any) -> Any:
            return builder.load(builder.bitcast(given[0], context.get_value_type(arguments).as_pointer()))

        return arguments(address), read

    unpack = intrinsic(declare)

    def run(first: int, last: int, address: int) -> None:
        for thread in range(first, last):
            kernel(thread, *unpack(address))

    return numba.cfunc(types.void(types.int64, types.int64, types.voidptr), error_model="numpy", _nrt=False)(
        run
    )


def _without_python(library: llvm.ModuleRef) -> None:
    """Replaces what Numba calls to report an exception with a trap. No kernel raises one."""
    stubs = ["declare void @llvm.trap()"]
    for value in (*library.functions, *library.global_variables):
        if value.is_declaration and value.name.startswith(("numba_", "Py", "_Py")):
            trap = f"define void @{value.name}() {{ call void @llvm.trap() unreachable }}"
            stubs.append(trap if value.is_function else f"@{value.name} = global ptr null")
    library.link_in(llvm.parse_assembly("\n".join(stubs)))


def build() -> bytes:
    llvm.set_option("", "-unroll-threshold=600")  # a tile's sums stay in registers only if it is unrolled
    library, kernels = llvm.parse_assembly(""), _kernels()
    for name, kernel in kernels.items():
        entry = _entry_point(kernel)
        module = llvm.parse_assembly(entry.inspect_llvm())
        module.get_function(entry.native_name).name = name
        library.triple, library.data_layout = module.triple, module.data_layout
        library.link_in(module)
    _without_python(library)
    for value in (*library.functions, *library.global_variables):
        if not value.is_declaration and value.name not in kernels:
            value.linkage = "internal"
    return bytes(target_machine(numba.config.CPU_NAME, numba.config.CPU_FEATURES).emit_object(library))


if __name__ == "__main__":
    (out := Path(sys.argv[1])).write_bytes(build())
    link(out)  # LLVM ends the process if the code needs a symbol that is missing, so find that out here
