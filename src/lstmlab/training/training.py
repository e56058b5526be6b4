"""The one trainer: every experiment is trained, resumed and tested through these three functions."""

import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.utilities.model_helpers import is_overridden

from lstmlab.tasks.base import Task
from lstmlab.training import hardware
from lstmlab.training.callbacks import KeepNewOptimizerSettings, Reseed
from lstmlab.training.checkpoints import Checkpoint, load_weights, read_checkpoint
from lstmlab.training.console import Progress, without_chatter
from lstmlab.training.evaluation import evaluate, evaluating_trainer, finalize
from lstmlab.training.experiment import Experiment
from lstmlab.training.folder import RunFolder
from lstmlab.training.logger import Curves, NetworkViews, logging_run
from lstmlab.training.settings import Settings, layered


@hardware.isolated(gpus=True)
@without_chatter()
def train(settings: Settings, out: Path | None = None, verbose: bool = True) -> RunFolder:
    """Fit, then test the best checkpoint, in a new run folder. With `trainer.logger: false` it writes no events."""
    experiment = Experiment(settings, trusted=True, start=partial(_fitting_trainer, verbose=verbose))
    folder = hardware.broadcast(experiment.trainer, partial(RunFolder.create, experiment.settings, out))
    _fit_and_test(experiment, folder, None, verbose)
    return folder


@hardware.isolated(gpus=True)
@without_chatter()
def resume(
    folder: RunFolder,
    configs: Sequence[str | Path] = (),
    overrides: Settings | None = None,
    out: Path | None = None,
    trusted: bool = False,
    verbose: bool = True,
    new_data: bool = False,
) -> RunFolder:
    """Go on from the last finished epoch: in place, or in a copy of the run at `out`."""
    last = read_checkpoint(folder.last) if folder.last.exists() else None
    stored, facts = folder.read_settings(), last["lstmlab"]["facts"] if last else None
    settings, trusted = layered(stored, configs, overrides), trusted or folder.is_own(stored)
    experiment = Experiment(settings, trusted, facts, partial(_fitting_trainer, verbose=verbose))
    if last:
        if not new_data:
            experiment.check_same_data(last["lstmlab"], folder.path)
        if not _has_own_setup(experiment):
            load_weights(experiment.model, last)  # another network is refused before anything is written
        if experiment.settings["model"] != last["lstmlab"]["settings"].get("model"):
            experiment.trainer.callbacks.insert(0, KeepNewOptimizerSettings())  # type: ignore[attr-defined]
    if out is not None:
        folder = hardware.broadcast(experiment.trainer, partial(folder.copy_to, out))
    _fit_and_test(experiment, folder, last, verbose)
    return folder


@hardware.isolated(gpus=True)
@without_chatter()
def test(
    folder: RunFolder,
    configs: Sequence[str | Path] = (),
    overrides: Settings | None = None,
    trusted: bool = False,
    verbose: bool = True,
    new_data: bool = False,
) -> None:
    """Score the best checkpoint again, and rewrite the run's metrics and figures."""
    best, stored = read_checkpoint(folder.best), folder.read_settings()
    settings, trusted = layered(stored, configs, overrides), trusted or folder.is_own(stored)
    experiment = Experiment(settings, trusted, best["lstmlab"]["facts"], evaluating_trainer)
    if not new_data:
        experiment.check_same_data(best["lstmlab"], folder.path)
    trainer, model = experiment.trainer, experiment.model
    if _has_own_setup(experiment):  # the "fit" stage is where such a module makes its validation data, or layers
        model.trainer = trainer
        model.prepare_data()
        Reseed(experiment.settings["seed"]).setup(trainer, model, "fit")
        model.setup("fit")
    load_weights(model, best)
    with (
        folder.locked(),
        hardware.stopping("The run's earlier scores stand."),
        logging_run(experiment, folder) as logger,
    ):
        if verbose:
            print(f"Device: {hardware.describe_devices(trainer)}", flush=True)
        evaluate(experiment, trainer, folder, logger, best["global_step"], verbose)


def _has_own_setup(experiment: Experiment) -> bool:
    return not isinstance(experiment.model, Task) and is_overridden("setup", experiment.model)


def _fitting_trainer(experiment: Experiment, verbose: bool) -> Trainer:
    arguments, theirs = experiment.trainer_arguments, experiment.callbacks
    curves = Curves(arguments.get("log_every_n_steps"))
    chose_bar = arguments.get("enable_progress_bar") is not None or any(isinstance(one, ProgressBar) for one in theirs)
    progress = [Progress(curves)] if verbose and not chose_bar else []
    ours = [curves, NetworkViews(), *progress, Reseed(experiment.settings["seed"]), experiment.selection]
    trainer = experiment.new_trainer(arguments, theirs + ours)
    hardware.launch(trainer)
    return trainer


def _fit_and_test(experiment: Experiment, folder: RunFolder, last: Checkpoint | None, verbose: bool) -> None:
    trainer, first = experiment.trainer, experiment.trainer.is_global_zero
    advice = f"`lstmlab resume {shlex.quote(str(folder.path))}` goes on from the last finished epoch."
    with folder.locked() if first else nullcontext():
        if first:
            folder.write_settings(experiment.settings, note=experiment.filled_by_facts())
            folder.mark_own(experiment.settings)
        if first and verbose:
            lines = getattr(experiment.data, "account", ""), experiment.filled_by_facts()
            print(*filter(None, lines), f"Device: {hardware.describe_devices(trainer)}", sep="\n", flush=True)
        # Under SLURM, Lightning resumes from any hpc_ckpt file in its root folder, by default the working folder.
        experiment.selection.folder, trainer._default_root_dir = folder, str(folder.path)  # type: ignore[attr-defined]
        with hardware.stopping(advice), logging_run(experiment, folder, last["global_step"] if last else 0) as logger:
            trainer.loggers = [*experiment.loggers, *filter(None, [logger])]
            trainer.fit(experiment.model, datamodule=experiment.data, ckpt_path=folder.last if last else None)
            hardware.teardown(trainer)
            if first:
                finalize(experiment, folder)
                evaluate(experiment, evaluating_trainer(experiment), folder, logger, trainer.global_step, verbose)
    if not first:
        folder.wait()  # a script goes on to use the run in every process
