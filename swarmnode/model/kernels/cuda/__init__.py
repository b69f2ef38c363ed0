"""Kernels for CUDA cards, in Triton, which comes with torch on Linux and needs a C compiler."""
