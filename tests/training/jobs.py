"""Small training jobs, which tests/programs/training_port.cpp ports."""

import torch
from torch import nn
from torch.nn import functional

BATCH = 8


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 6, 3, padding=1), nn.BatchNorm2d(6)
        self.hidden, self.head = nn.Linear(96, 16), nn.Linear(16, 5)

    def forward(self, x):
        x = functional.max_pool2d(self.norm(self.conv(x)).relu(), 2)
        return self.head(self.hidden(x.flatten(1)).tanh())

    @staticmethod
    def inputs(steps):
        return torch.randn(steps, BATCH, 2, 8, 8)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(20, 16), nn.LayerNorm(16)
        self.qkv, self.out = nn.Linear(16, 48), nn.Linear(16, 16)
        self.hidden, self.head = nn.Linear(16, 16), nn.Linear(16, 5)

    def forward(self, x):
        x = self.embedding(x)
        heads = self.qkv(self.norm(x)).view(len(x), -1, 3, 2, 8).permute(2, 0, 3, 1, 4)
        x = x + self.out(functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        return self.head(self.hidden(x.mean(1)).tanh())

    @staticmethod
    def inputs(steps):
        return torch.randint(20, (steps, BATCH, 6))


MODELS = {"cnn": Cnn, "transformer": Transformer}
SGD = {"rule": "SGD", "lr": 0.1, "momentum": 0.9}
ADAM = {"rule": "Adam", "lr": 0.01, "eps": 1e-8}
ADAMW = {**ADAM, "rule": "AdamW", "weight_decay": 0.1}
RMSPROP = {"rule": "RMSprop", "lr": 0.003, "eps": 1e-8}
ADAGRAD = {"rule": "Adagrad", "lr": 0.03, "eps": 1e-8}


class Job:
    """Settings that are not named here go to the optimiser."""

    def __init__(self, model, rule, steps=6, gamma=1, clip_norm=None, label_smoothing=0.0, seed=0, **options):
        torch.manual_seed(seed)
        self.net = MODELS[model]()
        self.inputs, self.labels = self.net.inputs(steps), torch.randint(5, (steps, BATCH))
        self.optimiser = getattr(torch.optim, rule)(self.net.parameters(), **options)
        self.schedule = torch.optim.lr_scheduler.StepLR(self.optimiser, 2, gamma)
        self.clip_norm, self.label_smoothing = clip_norm, label_smoothing

    def save(self, path):
        torch.save({**self.net.state_dict(), "inputs": self.inputs, "labels": self.labels}, path)

    def loss(self, x, labels):
        return functional.cross_entropy(self.net(x), labels, label_smoothing=self.label_smoothing)

    def backward(self, x, labels):
        self.loss(x, labels).backward()

    def update(self):
        if self.clip_norm:
            nn.utils.clip_grad_norm_(self.net.parameters(), self.clip_norm)
        self.optimiser.step()
        self.schedule.step()

    @torch.enable_grad()
    def __call__(self):
        for x, labels in zip(self.inputs, self.labels):
            self.optimiser.zero_grad()
            self.backward(x, labels)
            self.update()
