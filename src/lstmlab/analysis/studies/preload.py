"""Imported only by the server that forks the workers, so that each is born with all that a trial needs."""

import gc

from lstmlab.imports import heavy_imports

with heavy_imports():
    import lstmlab.analysis.studies.trial  # noqa: F401

    gc.freeze()  # a collection would write to, and so copy, the pages that the workers share
