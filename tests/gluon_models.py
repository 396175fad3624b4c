"""Gluon programs for test_gluon.py to run in an environment with MXNet and without PyTorch.

    python gluon_models.py SCENARIO [OPTION...]

Each works in the current directory. tests/programs/exchange.cpp has the port of `Network`.
"""

import sys

import mxnet as mx
import numpy
from mxnet.gluon import SymbolBlock, nn, rnn


class Residual(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2D(8, 3, padding=1)
        self.norm = nn.BatchNorm()
        self.act = nn.LeakyReLU(0.1)

    def hybrid_forward(self, F, x):
        return self.act(x + self.norm(self.conv(x)))


class Network(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.stem = nn.HybridSequential()
        self.stem.add(
            nn.Conv2D(8, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(3, 2, 1)
        )
        self.body = nn.HybridSequential()
        self.body.add(Residual(), Residual())
        self.head = nn.HybridSequential()
        self.head.add(nn.AvgPool2D(2), nn.Flatten(), nn.Dropout(0.5), nn.Dense(10))

    def hybrid_forward(self, F, x):
        return self.head(self.body(self.stem(x)))


class Expression(nn.Block):
    def __init__(self, text, shapes):
        super().__init__()
        self.text, self.before = text, nn.Conv2D(3, 1)
        for name, shape in shapes.items():
            setattr(self, name, self.params.get(name, shape=shape, init=mx.init.Uniform(1)))

    def forward(self, x):
        weights = {name: parameter.data() for name, parameter in self._reg_params.items()}
        return eval(self.text, {"F": mx.nd, "x": self.before(x), **weights})


class SideBySide(nn.Sequential):
    def forward(self, x):
        return [block(x) for block in self]


def image():
    return mx.nd.array(numpy.random.RandomState(0).randn(2, 3, 16, 16))


def seeded(model):
    mx.random.seed(0)
    model.initialize(mx.init.Xavier())
    return model


def save(parameters, x, file="weights.npz"):
    numpy.savez(
        file, input=x.asnumpy(), **{name: value.data().asnumpy() for name, value in parameters.items()}
    )


def trained():
    model = seeded(Network())
    model(mx.nd.ones((1, 3, 16, 16)))
    for parameter in model.collect_params(".*(gamma|beta|mean|var|bias)").values():
        parameter.set_data(mx.nd.random.uniform(0.5, 1.5, parameter.shape))
    return model


def unedited():
    """Knows nothing of layerdiff. Its first call initialises the weights."""
    model = seeded(Network())
    model.hybridize()
    print(model(image()).asnumpy().tobytes().hex())
    model.export("exported")
    save(model._collect_params_with_prefix(), image())


def recorded():
    import layerdiff

    model = trained()
    save(model._collect_params_with_prefix(), image())
    expected = model(image()).asnumpy()
    with layerdiff.record("imperative"):
        layerdiff.add("probabilities", model(image()).softmax())
    model.hybridize()
    with layerdiff.record("selected", modules="body.1", runs=1):
        outputs = [model(image()).asnumpy() for _ in range(3)]
    assert all((output == expected).all() for output in outputs)
    assert model._active and not model._forward_hooks
    model.export("exported")
    imported = SymbolBlock.imports("exported-symbol.json", "data", "exported-0000.params")
    with layerdiff.record("imported"):
        assert (imported(image()).asnumpy() == expected).all()
    with layerdiff.record("failed"):
        try:
            model(mx.nd.ones((1, 5, 16, 16))).wait_to_read()
        except mx.MXNetError:
            model(image())
    numpy.save("expected.npy", expected)
    for kind in ("LSTM", "GRU"):
        biases = {f"{source}_bias_initializer": "uniform" for source in ("i2h", "h2h")}
        layer, sequence = seeded(getattr(rnn, kind)(4, 2, bidirectional=True, **biases)), image()[0]
        with layerdiff.record(kind):
            layer(sequence)
        save(layer._reg_params, sequence, f"{kind}.npz")


def operators(description):
    import layerdiff

    texts, shapes = eval(description)
    model = SideBySide()
    model.add(*(Expression(text, shapes) for text in texts))
    seeded(model)
    with layerdiff.record("operators"):
        model(image())
    save(model._collect_params_with_prefix(), image())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
