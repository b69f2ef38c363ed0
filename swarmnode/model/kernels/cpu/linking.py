"""Loads compiled kernels into this process, with the LLVM that comes with Numba."""

from pathlib import Path

import llvmlite.binding as llvm


def target_machine(cpu: str = "", features: str = "") -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu, features, 3, jit=True
    )


def link(object_file: Path) -> llvm.ExecutionEngine:
    """The code stays in memory for as long as the result does."""
    library = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    library.add_object_file(str(object_file))
    library.finalize_object()
    return library
