"""LightningModules, one for each task. A task receives its network as an argument."""
