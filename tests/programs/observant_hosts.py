"""Python programs that print what they can tell of their own running. Each argument names one to run."""

import collections.abc
import cProfile
import dataclasses
import gc
import multiprocessing
import signal
import sys
import traceback
import warnings
import weakref

import torch
from networks import image, ramp, seeded
from torch import nn

X = ramp((1, 4))


class Around(nn.Module):
    def __init__(self, action):
        super().__init__()
        self.first, self.action, self.last = nn.Linear(4, 4), action, nn.Linear(4, 4)

    def forward(self, x, extra=None):
        return self.last(self.action(self.first(x)))

    def encode(self, x):
        return self.last(self.action(self.first(x * 2)))


def each_way(model):
    """A call, a direct `forward`, and another method, which is found by an operator."""
    return model, model.forward, model.encode


def deleted():
    gc.disable()
    for way in range(3):
        model, x = seeded(Around, nn.ReLU()), X + 1
        result = each_way(model)[way](x)
        references = [weakref.ref(value) for value in (model, model.first.weight, x, result)]
        del model, x, result
        print([reference() is None for reference in references])

    class Frugal(Around):
        def encode(self, x):
            hidden = self.first(x * 2)
            references = [weakref.ref(hidden), weakref.ref(x)]
            y = self.last(hidden)
            del hidden, x
            print([reference() is None for reference in references])
            return y

    with torch.no_grad():
        seeded(Frugal, None).encode(X + 1)


class TimeUp(Exception):
    pass


def interrupted():
    """Most of this model's time is the hook's, so most of the signals arrive in it."""
    model, lost = seeded(Around, nn.ReLU()), collections.Counter()
    raised = []

    def plain(number, frame):
        raised.append(TimeUp("plain"))
        raise raised[-1]

    def forgetful(number, frame):
        del number, frame
        raised.append(ValueError("forgetful"))
        raise raised[-1]

    def once(*arguments):
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        raised.append(KeyboardInterrupt("once") if len(raised) % 2 else TimeoutError("once"))
        raise raised[-1]

    for round in range(600):
        signal.signal(signal.SIGALRM, (plain, forgetful, once)[round % 3])
        call, before = each_way(model)[round // 3 % 3], len(raised)
        try:
            signal.setitimer(signal.ITIMER_REAL, 1e-4 + round * 1e-6)
            while len(raised) == before:
                call(X.sin())
            call(X)
            lost[repr(raised[-1])] += 1
        except BaseException as error:
            assert error is raised[-1], repr(error)
    print(len(raised), dict(lost))
    model(X)


def task(index):
    with torch.no_grad():
        return seeded()(image(index)).tolist()


def pool(method):
    with multiprocessing.get_context(method).Pool(1) as workers:
        print(workers.map(task, range(3), chunksize=1))


def forked_pool():
    pool("fork")


def spawned_pool():
    pool("spawn")


def killed_worker():
    def work(pipe):
        pipe.send(task(0))
        X.sin()
        signal.raise_signal(signal.SIGKILL)

    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(target=work, args=(theirs,))
    worker.start()
    print(ours.recv())
    worker.join()


@dataclasses.dataclass
class Scale(nn.Module):
    """A dataclass compares by its fields, and has no hash."""

    factor: float

    def __post_init__(self):
        super().__init__()

    def forward(self, x):
        return x * self.factor


def unhashable():
    model = nn.Sequential(seeded(nn.Linear, 4, 4), Scale(2.0), Scale(2.0))
    print(model(X).tolist(), model[1](X).tolist())


def frames():
    def look(x):
        print([(frame.name, frame.lineno) for frame in traceback.extract_stack()])
        print(sys.getprofile(), sys.gettrace(), nn.modules.module._global_forward_hooks)
        warnings.warn("from above", stacklevel=3)
        return x

    model = seeded(Around, seeded(Around, look))
    for call in each_way(model):
        call(X)
    print(model.register_forward_hook(print).id)
    try:
        model(X[:, :3])
    except RuntimeError:
        traceback.print_exc()


def traced():
    model, seen = seeded(Around, nn.ReLU()), []
    for install in (sys.setprofile, sys.settrace):
        install(lambda frame, event, argument: seen.append((event, frame.f_code.co_name)))
        model(X.sin())
        install(None)
    print(seen)
    profile = cProfile.Profile()
    seeded(Around, lambda x: profile.enable() or x).encode(X)
    profile.disable()
    print(
        sorted(
            (entry.code.co_name, entry.callcount)
            for entry in profile.getstats()
            if entry.code == nn.Linear.forward.__code__
        )
    )
    model(X)


class Lazy(collections.abc.Mapping):
    def __init__(self, **loaded):
        self._loaded = loaded

    def __getitem__(self, key):
        print("loading", key)
        return self._loaded.get(key, X)

    def __iter__(self):
        return iter([*self._loaded, "on disk"])

    def __len__(self):
        return len(self._loaded) + 1


class Proxy:
    def __getattribute__(self, name):
        print("asked for", name)
        return object.__getattribute__(self, name)


class Logging(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        print(function.__name__)
        return function(*arguments, **keywords or {})


def watched_values():
    class Wrapping(Around):
        def forward(self, x, extra=None):
            return {"lazy": Lazy(scores=super().forward(x)), "proxy": Proxy()}

    model = seeded(Wrapping, nn.ReLU())
    with Logging():
        model(X, extra=[Lazy(), Proxy()])


def deep():
    model = seeded(Around, nn.ReLU())

    def descend(depth):
        try:
            model(X)
        except RecursionError:
            return depth
        return descend(depth + 1)

    sys.setrecursionlimit(80)
    print(descend(0))


if __name__ == "__main__":
    torch.set_num_threads(1)  # OpenMP does not survive a fork
    for name in sys.argv[1:]:
        globals()[name]()
