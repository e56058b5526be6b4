"""Scoring a trained model, and writing its results into the run folder."""

from pytorch_lightning.utilities.model_helpers import is_overridden

from lstmlab.figures import save_figure
from lstmlab.files import replacing, write_text
from lstmlab.tables import write_csv
from lstmlab.tasks.base import Report, Task, as_code_block
from lstmlab.training.checkpoints import Checkpoint, load_weights, read_checkpoint, write_checkpoint
from lstmlab.training.console import print_result
from lstmlab.training.experiment import Experiment
from lstmlab.training.folder import RunFolder
from lstmlab.training.hardware import on_one_device
from lstmlab.training.logger import RunLogger


def finalize(assembly: Experiment, folder: RunFolder) -> Checkpoint:
    """Give the model its best weights, and store what its task adds to them once training is over."""
    file = folder.leader if folder.leader.exists() else folder.best
    best, model = read_checkpoint(file), assembly.model
    load_weights(model, best)
    if isinstance(model, Task) and is_overridden("finalize", model, Task):
        model.eval().finalize(assembly.data)
        write_checkpoint(best | {"state_dict": model.state_dict()}, file)
    file.replace(folder.best)
    return best


def evaluate(assembly: Experiment, folder: RunFolder, step: int, verbose: bool) -> None:
    model, data = assembly.model, assembly.data
    trainer = assembly.trainer(on_one_device(assembly.trainer_arguments) | {"logger": None}, [])
    metrics: dict[str, float] = {}
    for run, stage, hook in ((trainer.validate, "val", "validation_step"), (trainer.test, "test", "test_step")):
        has_loader = any(is_overridden(f"{stage}_dataloader", source) for source in (model, data))
        if has_loader and is_overridden(hook, model):
            for scores in run(model, datamodule=data, verbose=False):
                metrics |= scores
    report = model.eval().test_report(data) if isinstance(model, Task) else Report()
    metrics |= report.scores
    metrics["model/parameters"] = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)

    board = RunLogger(folder.path)
    board.log_result(assembly.settings, metrics, step)
    save_report(report, folder, board, step)
    board.finalize("success")
    folder.write_metrics(metrics)  # last, so that it marks a finished run
    if verbose and report.summary:
        print("", report.summary.replace("{run}", str(folder.path)), sep="\n")
    elif verbose:
        print_result(metrics, report.verdict, folder.path)


def save_report(report: Report, folder: RunFolder, board: RunLogger, step: int) -> None:
    for name, figure in report.figures.items():
        board.experiment.add_image(name, save_figure(figure, folder.figures / f"{name}.png"), step, dataformats="HWC")
    for name, table in report.tables.items():
        with replacing(folder.path / f"{name}.csv") as scratch:
            write_csv(table, scratch)
    for name, page in report.pages.items():
        write_text(folder.path / f"{name}.html", page)
    for name, text in (report.texts | ({"verdict": report.verdict} if report.verdict else {})).items():
        write_text(folder.path / f"{name}.txt", text + "\n")
        board.experiment.add_text(name, as_code_block(text), step)
