"""Looks inside networks: `inspection` for a trained run, `probes` for studies, and the gradient by hand in `bptt`."""
