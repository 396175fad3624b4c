"""A small recurrent model with seeded weights."""

import torch
from torch import nn

VOCABULARY = 200
WIDTH = 64
TAGS = 20


class Tagger(nn.Module):
    """Emits two tags per token. Id 0 is padding."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.dropout = nn.Dropout(0.2)
        self.lstm = nn.LSTM(WIDTH, WIDTH, num_layers=2, batch_first=True)
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LeakyReLU(0.1), nn.Linear(WIDTH, TAGS))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.embedding(ids)
        # Tracing fixes this branch to the way that the example took it.
        if bool((ids == 0).any()):
            x = x * (ids != 0).unsqueeze(-1)
        x, _ = self.lstm(self.dropout(x))
        x, _ = self.gru(x.repeat_interleave(2, dim=1))
        return self.head(self.norm(x))


def seeded_tagger() -> Tagger:
    # Drawn afresh so that no parameter equals the value that a port would initialise it to.
    generator = torch.Generator().manual_seed(1)
    model = Tagger()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(std=0.15, generator=generator)
        model.embedding.weight.normal_(generator=generator)
        model.norm.weight += 1
    return model
