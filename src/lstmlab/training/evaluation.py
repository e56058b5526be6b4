"""Scores a trained model, and writes its results into the run folder."""

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint, StochasticWeightAveraging, WeightAveraging
from pytorch_lightning.utilities.model_helpers import is_overridden

from lstmlab.figures import save_figure
from lstmlab.files import replacing, write_text
from lstmlab.tables import write_csv
from lstmlab.tasks.base import Report, Task, as_code_block
from lstmlab.training import hardware
from lstmlab.training.callbacks import Reseed
from lstmlab.training.checkpoints import load_weights, read_checkpoint, write_checkpoint
from lstmlab.training.console import print_result
from lstmlab.training.experiment import Experiment
from lstmlab.training.folder import RunFolder
from lstmlab.training.logger import RunLogger

# The best checkpoint holds the averaged weights already, and an averaging callback would swap in later ones.
_FOR_FITTING_ONLY = (Checkpoint, WeightAveraging, StochasticWeightAveraging)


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
