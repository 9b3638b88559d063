"""A conditional probability table, stored as integers."""

import torch
from torch import Tensor

from csifeed.coding.derived import Deriving
from csifeed.coding.entropy import TOTAL, Model, code_lengths, integer_counts, table_model

UNIFORM_SHARES = (0.0, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1.0)


class Table(Deriving):
    """P(symbol | context). It starts uniform."""

    counts: Tensor

    def __init__(self, contexts: int, symbols: int) -> None:
        super().__init__()
        self.register_buffer("counts", integer_counts(torch.ones(contexts, symbols)))

    @property
    def lengths(self) -> Tensor:
        """Bits `[context, symbol]`."""
        return self.derived("lengths", lambda: code_lengths(self.counts))

    @property
    def models(self) -> list[Model | None]:
        return self.derived("models", lambda: [table_model(row) for row in self.counts])

    def fit(self, contexts: Tensor, symbols: Tensor, blur: int = 0, borrowed: float = 1.0) -> None:
        """Count the pairs, with `borrowed` further draws for each context from all contexts' total.

        `blur` spreads each count over so many neighbouring symbols on either side.
        """
        size = self.counts.shape[1]
        pairs = (contexts * size + symbols).flatten()
        seen = torch.bincount(pairs, minlength=self.counts.numel()).view(-1, size).double()
        if blur:
            spread = torch.nn.functional.avg_pool1d(seen, 2 * blur + 1, 1, blur)
            # The fewer the draws, the more of them are spread.
            seen = seen + spread * (seen.sum(1, keepdim=True) + 1).rsqrt()
        overall = seen.sum(0) + min(0.3, 3 / size + 0.3 * (seen.sum(0) == 1).double().mean().item())
        self.counts = integer_counts(seen + borrowed * overall / overall.sum())

    def adapt(self, contexts: Tensor, symbols: Tensor) -> None:
        """Count the pairs on top of the present table, which weighs as two draws a symbol."""
        size = self.counts.shape[1]
        seen = torch.bincount(contexts * size + symbols, minlength=self.counts.numel())
        self.counts = integer_counts(seen.view(-1, size) + self.counts * (2 * size / TOTAL))

    def hedge(self, contexts: Tensor, symbols: Tensor) -> None:
        """Mix in as much of the uniform table as suits these pairs, which `fit` has not seen."""
        table = self.counts / self.counts.sum(1, keepdim=True)
        shares = table.new_tensor(UNIFORM_SHARES)[:, None]
        mixed = torch.lerp(table[contexts, symbols][None], table.mean(), shares)
        self.counts = integer_counts(
            torch.lerp(table, table.mean(), shares[mixed.log().sum(1).argmax()])
        )
