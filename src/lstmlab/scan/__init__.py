"""Runs any cell over time. Nothing here names a cell."""
