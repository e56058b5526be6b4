"""Studies: an experiment or a probe, run across settings and seeds, and claims judged by the results."""
