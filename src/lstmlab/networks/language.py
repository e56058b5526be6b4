"""A recurrent network that scores every token as the next one of a text."""

from torch import Tensor, nn

from lstmlab.cells import Cell
from lstmlab.nn.recurrent import Recurrent, RecurrentState

_SMALL_ALPHABET = 256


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
        self.head = nn.Linear(hidden_size, vocabulary_size)

    def forward(self, tokens: Tensor, state: RecurrentState | None = None) -> tuple[Tensor, RecurrentState]:
        """[steps, batch] to logits [steps, batch, vocabulary], and the state from which the text goes on."""
        hidden, state = self.recurrent(self.embedding(tokens), state)
        if self.training:  # one mask for all steps: drawing one a step would take a fifth of the time
            hidden = hidden * self.dropout(hidden.new_ones(hidden.shape[1:]))
        return self.head(hidden), state
