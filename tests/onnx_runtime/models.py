"""Small seeded models, with the kinds of code that an export gets wrong."""

import torch
from torch import nn
from torch.nn import functional


def seeded(model_class, *arguments):
    torch.manual_seed(0)
    model = model_class(*arguments).eval()
    for name, tensor in model.state_dict().items():
        if "norm" in name and tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return model


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.stem_norm, self.act = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()
        self.pool, self.pad = nn.MaxPool2d(3, 2, 1), nn.ReflectionPad2d(1)
        self.conv, self.leaky = nn.Conv2d(8, 8, 3), nn.LeakyReLU(0.2)
        self.down, self.clip = nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU6()
        self.smooth, self.norm = nn.AvgPool2d(3, 1, 1), nn.InstanceNorm2d(16, affine=True)
        self.linear_up, self.drop = nn.Upsample(scale_factor=2, mode="bilinear"), nn.Dropout(0.3)
        self.wide, self.gate = nn.Conv2d(16, 16, 3, padding=2, dilation=2), nn.Hardsigmoid()
        self.nearest_up, self.mix = nn.Upsample(size=(12, 12)), nn.Conv2d(16, 16, 1)
        self.cubic_up = nn.Upsample(size=(16, 16), mode="bicubic", align_corners=True)
        self.late_norm, self.shuffle = nn.BatchNorm2d(16), nn.PixelShuffle(2)
        self.head, self.classes = nn.ConvTranspose2d(4, 4, 3, 2, 1, 1), nn.Softmax(1)

    def forward(self, image):
        x = self.pool(self.act(self.stem_norm(self.stem(image))))
        x = self.leaky(self.conv(self.pad(x)))
        x = self.norm(self.smooth(self.clip(8 * self.down(x))))
        x = self.drop(self.linear_up(x))
        x = self.mix(self.nearest_up(x * self.gate(self.wide(x))))
        return self.classes(self.head(self.shuffle(self.late_norm(self.cubic_up(x)))))


class Bottleneck(nn.Module):
    """Its two branches have kernels of one size, and an optimiser folds each norm and changes their order."""

    def __init__(self):
        super().__init__()
        self.stem, self.stem_norm = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)
        self.left, self.left_norm = nn.Conv2d(8, 8, 1, bias=False), nn.BatchNorm2d(8)
        self.right, self.right_norm = nn.Conv2d(8, 8, 1, 2, bias=False), nn.BatchNorm2d(8)
        self.down = nn.Conv2d(8, 8, 3, 2, 1)

    def forward(self, image):
        x = self.stem_norm(self.stem(image))
        return self.down(self.left_norm(self.left(x)).relu() + x) + self.right_norm(self.right(x))


class Refiner(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(8, 8)

    def forward(self, x):
        state = torch.zeros_like(x[:, 0])
        for step in range(x.shape[1]):
            state = torch.tanh(self.cell(state) + x[:, step])
        return state


class Switch(nn.Module):
    def __init__(self, has_layers):
        super().__init__()
        self.above, self.below = (
            (nn.Linear(8, 8), nn.Linear(8, 8)) if has_layers else (torch.tanh, torch.relu)
        )

    def forward(self, x, sign):
        return self.above(x) if sign.sum() > 0 else self.below(x)


class Normaliser(nn.Module):
    def forward(self, x):
        return x / x.abs().max().item()


class Heads(nn.Module):
    def forward(self, x):
        return x.view(x.size(0), int(x.size(1)), 2, 4).softmax(-1).flatten(2)


class Averager(nn.Module):
    def forward(self, x):
        return x.sum(1, keepdim=True) / len(x[0])


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(16, 8)

    def forward(self, x):
        return x + self.table(torch.arange(len(x[0])))


class RootMeanSquare(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


class Square(nn.Module):
    def forward(self, x):
        return x * x


class FourthMoment(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.shift = nn.Parameter(torch.rand(8)), nn.Parameter(torch.rand(8))

    def forward(self, x):
        x = x - x.mean(-1, keepdim=True)
        return x / (x.pow(4).mean(-1, keepdim=True) + 1e-5).sqrt() * self.gain + self.shift


class Around(nn.Module):
    """One block between two layers."""

    def __init__(self, block_class, *arguments):
        super().__init__()
        self.first, self.block, self.last = nn.Linear(8, 8), block_class(*arguments), nn.Linear(8, 3)

    def forward(self, x, *more):
        return self.last(self.block(self.first(x), *more))


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.lstm = nn.Linear(8, 8), nn.Linear(8, 8), nn.LSTM(8, 8, batch_first=True)
        self.gru, self.head = nn.GRU(8, 8, batch_first=True, bidirectional=True), nn.Linear(16, 3)

    def forward(self, query, document):
        x = self.lstm(functional.gelu(self.left(query)) - self.right(document))[0]
        x = self.gru(x)[0]
        return self.head(x), x.mean(1)
