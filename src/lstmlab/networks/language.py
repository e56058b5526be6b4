"""Recurrent networks that write text: by continuing it, or from another text."""

import torch
from torch import Tensor, nn

from lstmlab.cells import Cell
from lstmlab.nn.recurrent import Recurrent, RecurrentState

_SMALL_ALPHABET = 256  # tokens; a larger vocabulary is words or Chinese characters, and gets a wider embedding


class NextToken(nn.Module):
    """An embedding, recurrent layers and a linear map back to the vocabulary.

    Args:
        embedding_size: By default 32 for an alphabet, and 128 for words or Chinese characters.
    """

    def __init__(
        self,
        vocabulary_size: int,
        cell: str | Cell = "lstm",
        hidden_size: int = 256,
        num_layers: int = 1,
        embedding_size: int | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if embedding_size is None:
            embedding_size = 32 if vocabulary_size <= _SMALL_ALPHABET else 128
        self.recurrent = Recurrent(cell, embedding_size, hidden_size, num_layers, dropout=dropout)
        self.embedding = nn.Embedding(vocabulary_size, embedding_size)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(self.recurrent.output_size, vocabulary_size)

    def forward(self, tokens: Tensor, state: RecurrentState | None = None) -> tuple[Tensor, RecurrentState]:
        """[steps, batch] to logits [steps, batch, vocabulary], and the state from which the text goes on."""
        hidden, state = self.recurrent(self.embedding(tokens), state)
        if self.training:  # one mask for all steps: drawing one a step would take a fifth of the time
            hidden = hidden * self.dropout(hidden.new_ones(hidden.shape[1:]))
        return self.head(hidden), state


class EncoderDecoder(nn.Module):
    """Sequence to sequence (Sutskever et al. 2014): the decoder starts from the encoder's last state, its only input.

    Token 0 starts a target, ends it, and pads.

    Args:
        longest_target: In tokens, with the one that ends it.
    """

    def __init__(
        self,
        source_vocabulary: list[str],
        target_vocabulary: list[str],
        longest_target: int,
        cell: str | Cell = "lstm",
        hidden_size: int = 128,
        num_layers: int = 1,
        embedding_size: int = 32,
    ) -> None:
        super().__init__()
        self.longest_target = longest_target
        self.embedding = nn.Embedding(len(source_vocabulary), embedding_size)
        self.encoder = Recurrent(cell, embedding_size, hidden_size, num_layers)
        self.decoder = NextToken(len(target_vocabulary), cell, hidden_size, num_layers, embedding_size)

    def forward(self, source: Tensor, lengths: Tensor, target: Tensor) -> Tensor:
        """Logits [batch, steps, vocabulary] for each token of `target`, given the true ones before it."""
        logits, _ = self.decoder(nn.functional.pad(target[:, :-1], (1, 0)).T, self._encode(source, lengths))
        return logits.transpose(0, 1)

    def generate(self, source: Tensor, lengths: Tensor) -> Tensor:
        """[batch, longest_target]: greedy decoding, in which each likeliest token is the next step's input."""
        state, tokens = self._encode(source, lengths), [torch.zeros_like(lengths)[None]]
        for _ in range(self.longest_target):
            logits, state = self.decoder(tokens[-1], state)
            tokens.append(logits.argmax(2))
        return torch.cat(tokens[1:]).T

    def _encode(self, source: Tensor, lengths: Tensor) -> RecurrentState:
        return self.encoder(self.embedding(source.T), lengths=lengths)[1]
