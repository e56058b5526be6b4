"""Tasks that write text token by token: a language model, and sequence to sequence."""

import math
import sys
from itertools import takewhile
from typing import Any

import pandas as pd
import torch
from pytorch_lightning.loggers import TensorBoardLogger
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad
from torch.utils._pytree import tree_leaves, tree_map

from lstmlab.errors import UserError
from lstmlab.networks.language import EncoderDecoder, NextToken
from lstmlab.nn.recurrent import RecurrentState
from lstmlab.tasks.base import ExportSpec, Outputs, Report, SequenceInfo, Task, as_code_block
from lstmlab.tasks.optimization import Optimization

_UNKNOWN = 0
_UNKNOWN_COST = math.log(sys.maxunicode + 1)  # nats: which of all Unicode's characters an unknown one was
_SAMPLE_LENGTH = 400
_PAIRS_SHOWN, _PREDICTION_BATCH = 50, 256


class LanguageModel(Task):
    """Truncated backpropagation: each batch continues the one before, with its state but not its gradient.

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

    def _losses(self, inputs: Tensor, targets: Tensor, purpose: str) -> Tensor:
        logits, state = self.net(inputs, self.carried.get(purpose))
        self.carried[purpose] = tree_map(Tensor.detach, state)
        return cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").view_as(targets)

    def loss(self, batch: Any) -> Tensor:
        inputs, targets, _ = batch
        return self._losses(inputs, targets, "training").mean()

    def outputs(self, batch: Any) -> Outputs:
        inputs, targets, counted = batch
        return {"loss": self._losses(inputs, targets, "scoring")[counted], "token": targets[counted]}

    def scores(self, outputs: Outputs) -> dict[str, float]:
        tokens, losses = outputs["token"], outputs["loss"].double()
        characters = int(torch.tensor([len(token) for token in self.vocabulary])[tokens].sum())
        nats = (float(losses.sum()) + int((tokens == _UNKNOWN).sum()) * _UNKNOWN_COST) / characters
        return {"loss": float(losses.mean()), "bits_per_character": nats / math.log(2), "nats_per_character": nats}

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        training = self.trainer.state.fn == "fit"  # afterwards, the report has a sample
        if training and isinstance(self.logger, TensorBoardLogger) and self.trainer.is_global_zero:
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
            noisy = logits[-1, 0].cpu() + temperature * gumbel  # its largest is a draw from softmax(logits / T)
            noisy[_UNKNOWN] = -math.inf
            tokens = noisy.argmax()[None]
            written += self.vocabulary[int(tokens)]
        return prompt + written[:length]

    def export_spec(self, facts: dict[str, Any], read_data: Any) -> ExportSpec | None:
        if not isinstance(self.net, NextToken):  # the shape of another network's state is unknown
            return None

        shapes = self.net.recurrent.state_shapes.values()
        width = max(map(math.prod, shapes))  # one tensor holds all states, each flattened and padded to the largest

        def forward(tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
            parts = zip(state.permute(1, 2, 0, 3).unbind(), shapes, strict=True)
            initial = tuple(part[..., : math.prod(shape)].unflatten(2, shape) for part, shape in parts)
            logits, final = self.net(tokens.T, initial)
            flat = [part.flatten(2) for part in tree_leaves(final)]
            padded = [pad(part, (0, width - part.shape[2])) for part in flat]
            return logits.transpose(0, 1), torch.stack(padded).permute(2, 0, 1, 3)

        state = torch.zeros(2, len(shapes), self.net.recurrent.num_layers, width)
        inputs = {"tokens": torch.randint(len(self.vocabulary), (2, 7)), "state": state}
        metadata = {"vocabulary": self.vocabulary}
        return ExportSpec(self.net, inputs, ["logits", "next_state"], metadata, ["tokens"], forward)

    def sequence_info(self, data: Any, layer: nn.Module) -> SequenceInfo:
        inputs, *_ = next(iter(data.test_dataloader()))
        return SequenceInfo(tokens=[[self.vocabulary[token] for token in row] for row in inputs.T.tolist()])

    def _sample(self) -> str:
        start = self.vocabulary.index("\n") if "\n" in self.vocabulary else _UNKNOWN
        return self.predict(("", torch.tensor([start])))


class SequenceToSequence(Task):
    """Writing a target text from a source text. A batch is (source, its lengths, target), each padded with token 0.

    `accuracy` is the share of targets that greedy decoding writes without a single mistake.
    """

    net: EncoderDecoder

    def __init__(
        self,
        net: EncoderDecoder,
        source_vocabulary: list[str],
        target_vocabulary: list[str],
        optimization: Optimization | None = None,
    ) -> None:
        super().__init__(net, optimization)
        self.source_vocabulary, self.target_vocabulary = source_vocabulary, target_vocabulary

    def loss(self, batch: Any) -> Tensor:
        return self._losses(batch).mean()

    def outputs(self, batch: Any) -> Outputs:
        source, lengths, target = batch
        written = self.net.generate(source, lengths)
        right = ((written == target) | ~_up_to_end(target)).all(1)
        return {"loss": self._losses(batch), "right": right, "written": written, "target": target}

    def scores(self, outputs: Outputs) -> dict[str, float]:
        return {"loss": float(outputs["loss"].mean()), "accuracy": float(outputs["right"].double().mean())}

    def report(self, outputs: Outputs, data: Any) -> Report:
        right = outputs["right"]
        shown = right.int().argsort(stable=True)[:_PAIRS_SHOWN]
        examples = {"source": _texts(data.splits.test[shown][0], self.source_vocabulary)}
        examples |= {name: _texts(outputs[name][shown], self.target_vocabulary) for name in ("target", "written")}
        return Report(
            tables={"examples": pd.DataFrame(examples)},
            verdict=f"{int(right.sum()):,} of {len(right):,} test outputs are right in every character. "
            "examples.csv shows some, the mistakes first.",
        )

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        return self.net.generate(*batch[:2])

    def predict(self, source: tuple[bool, Tensor, Tensor]) -> str | list[str]:
        """A text with a line for each line of the input, or a list for a list."""
        as_list, tokens, lengths = source
        batches = zip(tokens.split(_PREDICTION_BATCH), lengths.split(_PREDICTION_BATCH), strict=True)
        texts = [text for batch in batches for text in _texts(self.net.generate(*batch), self.target_vocabulary)]
        return texts if as_list else "\n".join(texts)

    def export_spec(self, facts: dict[str, Any], read_data: Any) -> ExportSpec:
        inputs = {"source": torch.randint(len(self.source_vocabulary), (2, 7)), "lengths": torch.tensor([7, 6])}
        metadata = {"source_vocabulary": self.source_vocabulary, "target_vocabulary": self.target_vocabulary}
        return ExportSpec(self.net, inputs, ["target"], metadata, ["source"], self.net.generate)

    def sequence_info(self, data: Any, layer: nn.Module) -> SequenceInfo:
        source, lengths, _ = next(iter(data.test_dataloader()))
        if layer is self.net.encoder:
            return SequenceInfo(tokens=_texts(source, self.source_vocabulary))
        return SequenceInfo(
            tokens=[f"{text}\n" for text in _texts(self.net.generate(source, lengths), self.target_vocabulary)]
        )

    def _losses(self, batch: Any) -> Tensor:
        """[batch]: nats a token, with the true tokens as the decoder's input (teacher forcing)."""
        target = batch[2]
        logits, counted = self.net(*batch), _up_to_end(target)
        losses = cross_entropy(logits.flatten(0, 1), target.flatten(), reduction="none").view_as(target)
        return (losses * counted).sum(1) / counted.sum(1)


def _up_to_end(target: Tensor) -> Tensor:
    """Which tokens are no padding. The first 0 is none: it ends the text."""
    return torch.arange(target.shape[1], device=target.device) <= target.count_nonzero(1)[:, None]


def _texts(tokens: Tensor, vocabulary: list[str]) -> list[str]:
    return ["".join(vocabulary[token] for token in takewhile(bool, row)) for row in tokens.tolist()]
