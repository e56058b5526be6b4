"""Compiles a cell's step into kernels that run it over a whole sequence. docs/cells.md gives the reading order."""
