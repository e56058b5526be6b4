"""The one trainer: every experiment is trained, resumed and tested through these three functions."""

import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from pytorch_lightning import Callback, Trainer

from lstmlab.training import hardware, trust
from lstmlab.training.checkpoints import Checkpoint, load_weights, read_checkpoint
from lstmlab.training.console import Progress, without_chatter
from lstmlab.training.evaluation import evaluate, finalize
from lstmlab.training.experiment import Experiment
from lstmlab.training.folder import RunFolder
from lstmlab.training.logger import Curves, RunLogger
from lstmlab.training.resuming import KeepNewOptimizerSettings, Reseed
from lstmlab.training.settings import Settings, layered
from lstmlab.training.stopping import stopping


@without_chatter()
@hardware.torch_left_as_found()
def train(settings: Settings, out: Path | None = None, verbose: bool = True) -> RunFolder:
    """Fit, then test the best checkpoint, in a new run folder."""
    assembly = Experiment(settings, trusted=True)
    trainer = _fitting_trainer(assembly, verbose, [])
    folder = hardware.agree(trainer, lambda: RunFolder.create(assembly.settings, out))
    _fit_and_test(assembly, trainer, folder, None, verbose)
    return folder


@without_chatter()
@hardware.torch_left_as_found()
def resume(
    folder: RunFolder,
    configs: Sequence[str] = (),
    overrides: Settings | None = None,
    out: Path | None = None,
    trusted: bool = False,
    verbose: bool = True,
) -> RunFolder:
    """Go on from the last finished epoch: in place, or in a copy of the run at `out`."""
    last = read_checkpoint(folder.last) if folder.last.exists() else None
    assembly = _reassemble(folder, configs, overrides, trusted, last)
    changed = last is not None and assembly.settings["model"] != last["lstmlab"]["settings"]["model"]
    trainer = _fitting_trainer(assembly, verbose, [KeepNewOptimizerSettings()] if changed else [])
    if out is not None:
        folder = hardware.agree(trainer, partial(folder.copy_to, out))
    _fit_and_test(assembly, trainer, folder, last, verbose)
    return folder


@without_chatter()
@hardware.torch_left_as_found()
def test(
    folder: RunFolder,
    configs: Sequence[str] = (),
    overrides: Settings | None = None,
    trusted: bool = False,
    verbose: bool = True,
) -> None:
    """Score the best checkpoint again, and rewrite the run's metrics and figures."""
    best = read_checkpoint(folder.best)
    assembly = _reassemble(folder, configs, overrides, trusted, best)
    with folder.locked(), stopping("The run's earlier scores stand."):
        evaluate(assembly, folder, best["global_step"], verbose)


def _reassemble(
    folder: RunFolder, configs: Sequence[str], overrides: Settings | None, trusted: bool, checkpoint: Checkpoint | None
) -> Experiment:
    stored = folder.read_settings()
    facts = checkpoint["lstmlab"]["facts"] if checkpoint else None
    assembly = Experiment(layered(stored, configs, overrides), trusted or trust.is_own(folder.path, stored), facts)
    if checkpoint:
        load_weights(assembly.model, checkpoint)
    return assembly


def _fitting_trainer(assembly: Experiment, verbose: bool, extra: list[Callback]) -> Trainer:
    curves = Curves(assembly.trainer_arguments["log_every_n_steps"])
    shown = [Progress(curves)] if verbose else []
    callbacks = [curves, *shown, Reseed(assembly.settings["seed"]), *extra, assembly.selection]
    trainer = assembly.trainer(assembly.trainer_arguments, callbacks)
    hardware.meet(trainer)
    return trainer


def _fit_and_test(
    assembly: Experiment, trainer: Trainer, folder: RunFolder, last: Checkpoint | None, verbose: bool
) -> None:
    with folder.locked() if trainer.is_global_zero else nullcontext():
        if trainer.is_global_zero:
            folder.write_settings(assembly.settings)
            if assembly.names_outside_code:
                trust.remember(folder.path, assembly.settings)
            if verbose and (account := getattr(assembly.data, "account", "")):
                print(account, flush=True)
        assembly.selection.folder = folder
        trainer.loggers = [RunLogger(folder.path, last["global_step"] if last else 0), *trainer.loggers]
        with stopping(f"`lstmlab resume {shlex.quote(str(folder.path))}` goes on from the last finished epoch."):
            trainer.fit(assembly.model, datamodule=assembly.data, ckpt_path=folder.last if last else None)
            hardware.part(trainer)
            if trainer.is_global_zero:
                evaluate(assembly, folder, finalize(assembly, folder)["global_step"], verbose)
