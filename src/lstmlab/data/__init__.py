"""Datamodules on one shared base."""
