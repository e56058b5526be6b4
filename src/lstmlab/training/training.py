"""The one trainer: every experiment is trained, resumed and tested here, and its results are written."""

import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint as CheckpointCallback
from pytorch_lightning.callbacks import ProgressBar, StochasticWeightAveraging, WeightAveraging
from pytorch_lightning.utilities.model_helpers import is_overridden

from lstmlab.figures import save_figure
from lstmlab.files import replacing, write_text
from lstmlab.tables import write_csv
from lstmlab.tasks.base import Report, Task, as_code_block
from lstmlab.training import hardware
from lstmlab.training.callbacks import KeepNewOptimizerSettings, Reseed
from lstmlab.training.checkpoints import Checkpoint, load_weights, read_checkpoint, write_checkpoint
from lstmlab.training.console import Progress, print_result, without_chatter
from lstmlab.training.experiment import Experiment
from lstmlab.training.folder import RunFolder
from lstmlab.training.logger import Curves, NetworkViews, RunLogger, logging_run
from lstmlab.training.settings import Settings, layered

# The best checkpoint holds the averaged weights already, and an averaging callback would swap in later ones.
_FOR_FITTING_ONLY = (CheckpointCallback, WeightAveraging, StochasticWeightAveraging)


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


def finalize(experiment: Experiment, folder: RunFolder) -> None:
    """Give the model its best weights, and store what its task adds to them once training is over."""
    file = folder.best_so_far if folder.best_so_far.exists() else folder.best
    best, model = read_checkpoint(file), experiment.model
    load_weights(model, best)
    if isinstance(model, Task) and is_overridden("finalize", model, Task):
        model.eval().finalize(experiment.data)
        write_checkpoint(best | {"state_dict": model.state_dict()}, file)
    file.replace(folder.best)


def evaluating_trainer(experiment: Experiment) -> Trainer:
    """A Trainer of one process, with the user's callbacks."""
    arguments = hardware.on_one_device(experiment.trainer_arguments) | {"enable_autolog_hparams": False}
    callbacks = [callback for callback in experiment.callbacks if not isinstance(callback, _FOR_FITTING_ONLY)]
    trainer = experiment.new_trainer(arguments, [*callbacks, Reseed(experiment.settings["seed"])])
    hardware.launch(trainer)
    return trainer


def evaluate(
    experiment: Experiment, trainer: Trainer, folder: RunFolder, logger: RunLogger | None, step: int, verbose: bool
) -> None:
    """Validate and test the model as it stands, and give every logger the scores at `step`."""
    model, data = experiment.model, experiment.data
    trainer.loggers = [*experiment.loggers, *filter(None, [logger])]
    trainer.fit_loop.epoch_loop.on_load_checkpoint({"_batches_that_stepped": step})  # where `self.log` puts its values
    trainer._default_root_dir = str(folder.best.parent)  # type: ignore[attr-defined]  # no hpc_ckpt is written there
    if logger:
        logger.draws_curves = False
    metrics: dict[str, float] = {}
    for run, stage, hook in ((trainer.validate, "val", "validation_step"), (trainer.test, "test", "test_step")):
        has_loader = any(is_overridden(f"{stage}_dataloader", source) for source in (model, data))
        if has_loader and is_overridden(hook, model):
            for scores in run(model, datamodule=data, verbose=False):
                metrics |= scores
    report = model.eval().test_report(data) if isinstance(model, Task) else Report()
    metrics |= report.scores
    metrics["model/parameters"] = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)

    for theirs in experiment.loggers:
        theirs.log_metrics(metrics, step)
        theirs.finalize("success")
    save_report(report, folder, logger, step)
    if logger:
        logger.log_result(experiment.settings, metrics, step)
    folder.write_metrics(metrics)  # last, so that it marks a finished run
    if verbose and report.summary:
        print("", report.summary.replace("{run}", str(folder.path)), sep="\n")
    elif verbose:
        print_result(metrics, report.verdict, folder.path)


def save_report(report: Report, folder: RunFolder, logger: RunLogger | None, step: int) -> None:
    """Write a report's files, and show its figures and texts in TensorBoard if there is a logger."""
    for name, figure in report.figures.items():
        save_figure(figure, file := folder.figures / f"{name}.png")
        if logger:
            logger.log_png(name, file, step)
    for name, table in report.tables.items():
        with replacing(folder.path / f"{name}.csv") as scratch:
            write_csv(table, scratch)
    for name, page in report.pages.items():
        write_text(folder.path / f"{name}.html", page)
    for name, text in (report.texts | ({"verdict": report.verdict} if report.verdict else {})).items():
        write_text(folder.path / f"{name}.txt", text + "\n")
        if logger:
            logger.experiment.add_text(name, as_code_block(text), step)
