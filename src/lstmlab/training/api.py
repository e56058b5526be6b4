"""`lstmlab.train` and `lstmlab.compare`."""

from pathlib import Path
from typing import TYPE_CHECKING

from lstmlab.errors import UserError
from lstmlab.imports import heavy_imports
from lstmlab.training.folder import RunFolder, check_unused
from lstmlab.training.loading import Configs, Run
from lstmlab.training.settings import Settings, compose, flatten, listed

if TYPE_CHECKING:
    import pandas as pd


def train(
    experiment: str | Path,
    overrides: Settings | None = None,
    *,
    config: Configs = (),
    seed: int | None = None,
    out: str | Path | None = None,
    verbose: bool = False,
) -> Run:
    """Train an experiment and test its best checkpoint, as `lstmlab train` does.

    Args:
        experiment: A name from `lstmlab list`, or a YAML file.
        overrides: Any setting, by its flag: `{"trainer.max_epochs": 3, "model.net.cell": MyCell}`.
        config: One or more of "cpu", "gpu", "ddp", "smoke", or YAML files.
        out: The run folder; by default runs/<experiment>/version_N.
        verbose: Print the progress and the scores.
    """
    settings = compose(experiment, listed(config), (overrides or {}) | ({} if seed is None else {"seed": seed}))
    folder = None if out is None else Path(out)
    check_unused(folder)
    with heavy_imports():
        from lstmlab.training import training

    return Run(training.train(settings, folder, verbose).path, trust=True)


def compare(*runs: Run | str | Path) -> "pd.DataFrame":
    """A row for each run: the settings in which the runs differ, then their scores, those of the test part first."""
    if not runs:
        raise UserError("Name the runs to compare.")
    folders = [RunFolder.open(run.path if isinstance(run, Run) else run) for run in runs]
    settings = [flatten(folder.read_settings() | {"code": None}) for folder in folders]
    flags = dict.fromkeys(flag for one in settings for flag in one)
    differing = [flag for flag in flags if any(one.get(flag) != settings[0].get(flag) for one in settings)]
    with heavy_imports():
        import pandas as pd

    index = pd.Index([str(folder.path) for folder in folders], name="run")
    table = pd.DataFrame(
        {flag: pd.Series([one.get(flag) for one in settings], index, object) for flag in differing}, index
    )
    scores = pd.DataFrame([folder.read_metrics() for folder in folders], index)
    order = sorted(scores, key=lambda name: (not name.startswith("test"), not name.startswith("val")))
    return pd.concat([table, scores[order]], axis=1)
