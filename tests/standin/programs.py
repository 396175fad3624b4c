"""Seeded programs that use several streams without a race, and whose traces must equal those of the CPU.

python -m standin.programs FOLDER COUNT [IGNORED] prints the seeds whose traces do not, and the host's waits.
"""

import collections
import json
import random
import sys
from pathlib import Path

import layerdiff
import torch
from networks import ramp
from torch import nn

import standin

RUNS, ACTIONS, ROWS = 3, 14, 4
# The largest has two pieces.
WIDTHS = (16, 16, 4096, 80_000)
LONGEST_DELAY = 2000  # microseconds
STALL = 5  # milliseconds

custom = torch.library.Library("standin", "DEF")
custom.define("store(Tensor cache, Tensor index, Tensor rows) -> ()")


@torch.library.impl(custom, "store", "CompositeExplicitAutograd")
def store(cache, index, rows):
    """Its schema does not say that it writes."""
    cache.index_copy_(0, index, rows)


class Streams:
    """Makes the waits that a program needs, and no other."""

    def __init__(self, device):
        self.device, self.current, self.clock = device, 0, 0
        self.writes, self.reads = collections.defaultdict(dict), collections.defaultdict(dict)
        self.waited = collections.Counter()

    def use(self, stream):
        self.current = stream
        self.device.standin_use_stream(stream)

    def access(self, place, writes):
        self.clock += 1
        for stream, time in [*self.writes[place].items(), *(self.reads[place].items() if writes else ())]:
            if stream != self.current and self.waited[self.current, stream] < time:
                self.device.standin_wait_for_stream(stream)
                self.waited[self.current, stream] = self.clock
        (self.writes if writes else self.reads)[place][self.current] = self.clock + 1
        self.clock += 1


class Program(nn.Module):
    """Every value passes through `look`, and so has a name in the trace."""

    def __init__(self, seed, device, may_download):
        super().__init__()
        self.random, self.streams = random.Random(seed), Streams(standin.load())
        self.width, self.may_download, self.downloads = self.random.choice(WIDTHS), may_download, 0
        self.look, self.norm = nn.Identity(), nn.BatchNorm1d(ROWS)
        self.register_buffer("cache", ramp((ROWS, self.width), 1))
        self.register_buffer("graph_cache", ramp((ROWS, self.width), 3))
        self.register_buffer("rows", torch.arange(ROWS))
        self.to(device)
        self.board = ramp((ROWS, self.width), 2).to(device)  # each row may be another stream's
        self.pinned = torch.zeros(self.width, pin_memory=device != "cpu")
        self.streams.device.standin_synchronize()
        self.live, self.made = {}, 0

    def forward(self):
        actions = [self.switch, self.switch, self.compute, self.overwrite, self.free, self.write_row]
        actions += [self.overtake, self.normalise, self.update_cache, *[self.download] * self.may_download]
        for _ in range(ACTIONS):
            self.random.choice(actions)()

    def operand(self, writes=False):
        if self.live and self.random.random() < 0.5:
            place = self.random.choice(list(self.live))
            tensor = self.live[place][0]
        else:
            place = self.random.randrange(ROWS)
            tensor = self.board[place]
        self.streams.access(place, writes)
        return self.look(tensor)

    def keep(self, tensor):
        self.made += 1
        self.live[f"made {self.made}"] = self.look(tensor), self.streams.current
        self.streams.access(f"made {self.made}", True)

    def switch(self):
        self.streams.use(self.random.randrange(standin.STREAMS))

    def compute(self):
        self.keep(self.look(self.operand() * self.random.random()).add_(self.operand()))

    def overwrite(self):
        self.look(self.look(self.operand(writes=True).neg_()).add_(self.random.random()))

    def free(self):
        if self.live:
            place = self.random.choice(list(self.live))
            self.streams.use(self.live[place][1])
            self.streams.access(place, True)
            del self.live[place]
            self.compute()  # in the block that was freed

    def write_row(self):
        values, row = self.operand() + 1, self.random.randrange(ROWS)
        self.streams.access(row, True)
        self.look(self.board[row].copy_(values))

    def overtake(self):
        """The second stream need not wait for the first, though their rows lie in one piece."""
        self.streams.device.standin_stall(STALL)
        self.write_row()
        self.switch()
        self.overwrite()

    def normalise(self):
        self.streams.access("norm", True)
        self.norm(self.operand().view(-1, ROWS))
        self.look((self.norm.running_mean, self.norm.running_var))

    def update_cache(self):
        values, row = self.operand()[None], self.random.randrange(ROWS)
        self.streams.access("cache", True)
        update = self.random.choice(
            [torch.ops.standin.store, lambda *given: given[0].index_copy_(0, *given[1:])]
        )
        update(self.cache, self.rows[row : row + 1], values)
        if self.random.random() < 0.3:
            self.cache[self.random.randrange(ROWS)] = values[0]
        self.look(self.cache)
        self.streams.access("graph_cache", False)
        self.look(self.graph_cache)

    def update_cache_between_runs(self):
        self.streams.access("graph_cache", True)
        with standin.unannounced():
            self.graph_cache.index_copy_(0, self.rows, self.graph_cache + 1)

    def download(self):
        self.downloads += 1
        self.look(self.pinned.copy_(self.operand(), non_blocking=True))
        self.streams.device.standin_synchronize()


def bytes_of(tensors, name):
    try:
        return tensors[name].tobytes()
    except layerdiff.ReadError as error:  # values that changed between their hash and their block
        return str(error)


def recorded(seed, device, trace):
    """Its tensors, and how often the host waited beyond its downloads. With an odd seed the device does
    nothing until the program has ended."""
    library, is_paused = standin.load(), seed % 2 == 1
    library.standin_use_stream(0)
    program = Program(seed, device, may_download=not is_paused)
    library.standin_delay(seed, LONGEST_DELAY)
    library.standin_pause(is_paused)
    waits = library.standin_host_waits()
    with torch.no_grad(), layerdiff.record(trace, force=True, buffer="256M" if is_paused else "4M"):
        for _ in range(RUNS):
            program()
            program.update_cache_between_runs()
        waits = library.standin_host_waits() - waits - program.downloads
        library.standin_pause(False)
    library.standin_synchronize()
    with layerdiff.open(trace) as tensors:
        return {
            name: bytes_of(tensors, name) for name in tensors if tensors.info(name).run is not None
        }, waits


def main(folder, count, ignored="nothing"):
    """If a wait is ignored, it stops at the first seed that shows it."""
    torch.set_num_threads(1)
    standin.load().standin_ignore(standin.IGNORED[ignored])
    result = {"differing": {}, "tensors": 0, "waits": 0}
    for seed in range(int(count)):
        wanted, _ = recorded(seed, "cpu", Path(folder, "cpu"))
        got, waits = recorded(seed, standin.NAME, Path(folder, "device"))
        result["tensors"] += len(wanted)
        result["waits"] += waits
        for name, values in wanted.items():
            if got.get(name) != values:
                result["differing"].setdefault(seed, name)
        if result["differing"] and ignored != "nothing":
            break
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
