"""Three linear layers with any code around them, and what a report on two such programs should say."""

from networks import ramp, seeded
from torch import nn

X = ramp((4, 8, 32)) * ramp((4, 8, 32), 1).flip(0) + ramp((4, 8, 1), 2)
OTHER = X.flip(1).cos()


class Net(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(32, 32) for _ in range(3))
        self.body, self.state = body, None

    def forward(self, x):
        return self.body(self, x)


def base(net, x):
    return net.b(net.a(x).relu())


def calls(body, *inputs):
    net = seeded(Net, body)
    return lambda: [net(x) for x in inputs or [X]]


def ending(last, *inputs):
    return calls(lambda net, x: last(base(net, x)), *inputs)


def after(step, x=X):
    net = seeded(Net, base)
    return lambda: step(net(x))


def leaky(net, x):
    hidden = net.a(x).relu()
    net.state = hidden if net.state is None else hidden + net.state
    return net.b(net.state)


def assert_match(report):
    assert (report["verdict"], report["findings"], report["doubts"]) == ("match", [], [])
    assert report["obligations"]["agree"] > report["obligations"]["open"] == 0


def assert_open(report, *words):
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])
    assert report["obligations"]["open"] >= len(report["doubts"]) > 0
    assert all(word in report["doubts"][0] for word in words), report["doubts"]


def only_finding(report, module, cause, *words, proved=True):
    (finding,) = report["findings"]
    assert (finding["module"], finding["cause"], finding["proved"]) == (module, cause, proved), finding
    assert all(word in finding["message"] for word in words), finding["message"]
    return finding


def shown(finding):
    """The lines of its difference, as the text prints them."""
    sides = [dict.fromkeys(line.values()) for line in finding["difference"]]
    return [text for line in sides for text in line if text]
