"""Triton kernels for a Program. Only `launch` imports Triton."""
