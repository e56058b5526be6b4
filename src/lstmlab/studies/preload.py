"""Imported only by the server that forks the workers, so that each is born with all that a trial needs."""

from lstmlab.imports import heavy_imports, own_process

own_process()  # a collection would also write to, and so copy, the pages that the workers share
with heavy_imports():
    import lstmlab.studies.trials  # noqa: F401
