"""Predicting a text token by token, by truncated backpropagation through time."""

import math
import sys
from typing import Any

import torch
from pytorch_lightning.loggers import TensorBoardLogger
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils._pytree import tree_leaves, tree_map

from lstmlab.errors import UserError
from lstmlab.networks.language import NextToken
from lstmlab.nn.recurrent import RecurrentState
from lstmlab.tasks.base import ExportSpec, Outputs, Report, Task, as_code_block
from lstmlab.tasks.optimization import Optimization

_UNKNOWN = 0
_NAMING_A_CHARACTER = math.log(sys.maxunicode + 1)  # nats: which of all Unicode's characters an unknown one was
_SAMPLE_LENGTH = 400
_TOKENS_SHOWN = 100  # as many as fit under a figure


class LanguageModel(Task):
    """Each batch continues the rows of the one before: the state is carried over, and the gradient is not.

    `net(tokens, state)` gives logits and the next state. A batch is one ordinary optimiser step, so the Trainer's
    clipping and accumulation apply. States start from zero in each epoch, so a checkpoint needs none.
    """

    def __init__(self, net: nn.Module, vocabulary: list[str], optimization: Optimization | None = None) -> None:
        super().__init__(net, optimization)
        self.vocabulary = vocabulary
        self.carried: dict[str, RecurrentState] = {}  # validation may interrupt an epoch, so it has its own

    def on_train_epoch_start(self) -> None:
        self.carried.pop("training", None)

    def on_validation_epoch_start(self) -> None:
        self.carried.pop("scoring", None)

    def on_test_epoch_start(self) -> None:
        self.on_validation_epoch_start()

    def _surprise(self, inputs: Tensor, targets: Tensor, purpose: str) -> Tensor:
        logits, state = self.net(inputs, self.carried.get(purpose))
        self.carried[purpose] = tree_map(Tensor.detach, state)
        return cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").view_as(targets)

    def loss(self, batch: Any) -> Tensor:
        inputs, targets, _ = batch
        return self._surprise(inputs, targets, "training").mean()

    def outputs(self, batch: Any) -> Outputs:
        inputs, targets, counted = batch
        return {"loss": self._surprise(inputs, targets, "scoring")[counted], "token": targets[counted]}

    def scores(self, outputs: Outputs) -> dict[str, float]:
        tokens, losses = outputs["token"], outputs["loss"].double()
        characters = int(torch.tensor([len(token) for token in self.vocabulary])[tokens].sum())
        nats = (float(losses.sum()) + int((tokens == _UNKNOWN).sum()) * _NAMING_A_CHARACTER) / characters
        return {"loss": float(losses.mean()), "bits_per_character": nats / math.log(2), "nats_per_character": nats}

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        if isinstance(self.logger, TensorBoardLogger) and self.trainer.is_global_zero:
            self.logger.experiment.add_text("sample", as_code_block(self._sample()), self.global_step)

    def report(self, outputs: Outputs, data: Any) -> Report:
        counts = data.splits.train.tokens.cpu().bincount(minlength=len(self.vocabulary)) + 1
        baseline = self.scores(outputs | {"loss": -(counts / counts.sum()).log()[outputs["token"]]})
        bits, baseline_bits = self.scores(outputs)["bits_per_character"], baseline["bits_per_character"]
        return Report(
            scores={f"baseline/frequencies/{name}": score for name, score in baseline.items()},
            texts={"sample": self._sample()},
            verdict=f"The model needs {bits:.2f} bits a character of the test text; token frequencies alone, "
            f"{baseline_bits:.2f}. Its own writing is in sample.txt.",
        )

    def predict(
        self, source: tuple[str, Tensor], length: int = _SAMPLE_LENGTH, temperature: float = 0.8, seed: int = 0
    ) -> str:
        """The prompt and `length` more characters. Temperature 0 always takes the likeliest token."""
        if length < 0 or not 0 <= temperature < math.inf:
            raise UserError(f"length and temperature must be 0 or more; got {length} and {temperature}.")
        prompt, tokens = source
        generator = torch.Generator().manual_seed(seed)  # sampling leaves the random numbers of training alone
        state, written = None, ""
        while len(written) < length:
            logits, state = self.net(tokens[:, None].to(self.device), state)
            gumbel = -torch.empty(len(self.vocabulary)).exponential_(generator=generator).log()
            merit = logits[-1, 0].cpu() + temperature * gumbel  # its largest is a draw from softmax(logits / T)
            merit[_UNKNOWN] = -math.inf
            tokens = merit.argmax()[None]
            written += self.vocabulary[int(tokens)]
        return prompt + written[:length]

    def export_spec(self, facts: dict[str, Any], read_data: Any) -> ExportSpec | None:
        if not isinstance(self.net, NextToken):  # the shape of another network's state is unknown
            return None

        def forward(tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
            logits, final = self.net(tokens.T, state.permute(1, 2, 0, 3).unbind())
            return logits.transpose(0, 1), torch.stack(tree_leaves(final)).permute(2, 0, 1, 3)

        layers = self.net.recurrent
        state = torch.zeros(2, len(layers.cell.states), layers.num_layers, layers.hidden_size)
        inputs = {"tokens": torch.randint(len(self.vocabulary), (2, 7)), "state": state}
        metadata = {"vocabulary": self.vocabulary}
        return ExportSpec(self.net, inputs, ["logits", "next_state"], metadata, ["tokens"], forward)

    def step_names(self, data: Any) -> list[str]:
        inputs, *_ = next(iter(data.test_dataloader()))
        return [self.vocabulary[token] for token in inputs[:_TOKENS_SHOWN, 0]]

    def _sample(self) -> str:
        start = self.vocabulary.index("\n") if "\n" in self.vocabulary else _UNKNOWN
        return self.predict(("", torch.tensor([start])))
