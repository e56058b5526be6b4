"""Runs any cell over time. Nothing here names a cell. docs/cells.md gives the order in which to read it."""
