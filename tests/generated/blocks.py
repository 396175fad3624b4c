"""The blocks of a generated model. Each maps [batch, tokens, WIDTH] to the same shape.

A block is the reference's module, and `port` is the same computation as plain tensor code on copies of its
weights. `has(name)` tells the port which rewrites to use, and which mistake to make. MISTAKES gives the
submodules at which a finding is rightly placed, with "" for the block's own code.
"""

import math

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS = 16, 2


def linear(w, name, x, has):
    weight, bias = w[f"{name}.weight"], w[f"{name}.bias"]
    if has(f"no-bias:{name}"):
        return functional.linear(x, weight)
    return x @ weight.t() + bias if has("products") else functional.linear(x, weight, bias)


def load_wrongly(w, has):
    """The mistakes that any layer's weight can have."""
    for key in [key for key in w if key.endswith("weight")]:
        name, weight = key.removesuffix(".weight"), w[key]
        if has(f"scaled:{name}"):
            w[key] = weight * 1.02
        if has(f"stale:{name}"):
            w[key] = weight + 0.05 * weight.std() * torch.arange(weight.numel()).sin().view_as(weight)
        if has(f"transposed:{name}"):
            w[key] = weight.t().contiguous()


def layer_mistakes(*names, kinds=("scaled", "stale", "no-bias")):
    return {f"{kind}:{name}": [name] for name in names for kind in kinds}


class Block(nn.Module):
    VARIANTS = ("",)
    REWRITES = ()
    MISTAKES = ()

    def __init__(self, variant):
        super().__init__()
        self.variant = variant

    def load(self, w, has):
        """Rewrites the port's weights, once."""


class Mlp(Block):
    VARIANTS = ("ReLU", "GELU", "SiLU", "Tanh")
    REWRITES = ("products", "by-hand", "permuted", "scale-folded")
    MISTAKES = (
        *layer_mistakes("up", "down").items(),
        ("other-activation", ["act"]),
        ("no-activation", ["act"]),
        ("no-residual", [""]),
    )

    def __init__(self, variant):
        super().__init__(variant)
        self.up, self.act = nn.Linear(WIDTH, 24), getattr(nn, variant)()
        self.down = nn.Linear(24, WIDTH)

    def forward(self, x):
        return x + self.down(self.act(self.up(x)))

    def load(self, w, has):
        if has("permuted"):
            order = (torch.arange(24) * 7) % 24
            w["up.weight"], w["up.bias"] = w["up.weight"][order], w["up.bias"][order]
            w["down.weight"] = w["down.weight"][:, order].contiguous()
        if has("scale-folded") and self.variant == "ReLU":
            w["up.weight"], w["up.bias"], w["down.weight"] = (
                w["up.weight"] * 3,
                w["up.bias"] * 3,
                w["down.weight"] / 3,
            )

    def port(self, w, x, has, state):
        h = linear(w, "up", x, has)
        by_hand = {
            "ReLU": lambda: h.clamp(min=0),
            "GELU": lambda: 0.5 * h * (1 + torch.erf(h / math.sqrt(2))),
            "SiLU": lambda: h * h.sigmoid(),
            "Tanh": lambda: 2 * (2 * h).sigmoid() - 1,
        }
        if has("other-activation"):
            h = functional.gelu(h, approximate="tanh") if self.variant == "GELU" else functional.elu(h)
        elif has("by-hand") and not has("no-activation"):
            h = by_hand[self.variant]()
        elif not has("no-activation"):
            h = getattr(torch if self.variant == "Tanh" else functional, self.variant.lower())(h)
        h = linear(w, "down", h, has)
        return h if has("no-residual") else h + x


class Norm(Block):
    VARIANTS = ("layer", "rms")
    REWRITES = ("by-hand", "rsqrt")
    MISTAKES = (
        *layer_mistakes("norm", kinds=("scaled", "stale")).items(),
        ("eps", ["norm"]),
        ("no-gain", ["norm"]),
    )

    def __init__(self, variant):
        super().__init__(variant)
        self.norm = nn.LayerNorm(WIDTH) if variant == "layer" else nn.RMSNorm(WIDTH, eps=1e-5)

    def forward(self, x):
        return self.norm(x)

    def port(self, w, x, has, state):
        eps, gain = 1e-2 if has("eps") else 1e-5, None if has("no-gain") else w["norm.weight"]
        if not has("by-hand") and self.variant == "layer":
            return functional.layer_norm(x, [WIDTH], gain, w["norm.bias"], eps)
        if not has("by-hand"):
            return functional.rms_norm(x, [WIDTH], gain, eps)
        if self.variant == "layer":
            x = x - x.mean(-1, keepdim=True)
        variance = (x * x).mean(-1, keepdim=True) + eps
        x = x * variance.rsqrt() if has("rsqrt") else x / variance.sqrt()
        x = x if gain is None else x * gain
        return x + w["norm.bias"] if self.variant == "layer" else x


class Convolution(Block):
    VARIANTS = ("dense", "depthwise")
    REWRITES = ("folded", "clamp")
    MISTAKES = (
        *layer_mistakes("conv", kinds=("scaled", "stale")).items(),
        ("flipped-kernel", ["conv"]),
        ("dilation", ["conv"]),
        ("padding", ["conv", ""]),
        ("eps", ["norm"]),
        ("no-statistics", ["norm"]),
        ("view-for-permute", [""]),
    )

    def __init__(self, variant):
        super().__init__(variant)
        self.conv = nn.Conv1d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH if variant == "depthwise" else 1)
        self.norm, self.act = nn.BatchNorm1d(WIDTH), nn.ReLU()

    def forward(self, x):
        return self.act(self.norm(self.conv(x.transpose(1, 2)))).transpose(1, 2)

    def load(self, w, has):
        if has("flipped-kernel"):
            w["conv.weight"] = w["conv.weight"].flip(2)
        if has("no-statistics"):
            w["norm.running_var"] = torch.ones_like(w["norm.running_var"])
        if has("folded"):
            factor = (
                w.pop("norm.weight") / (w.pop("norm.running_var") + (1e-2 if has("eps") else 1e-5)).sqrt()
            )
            w["conv.weight"] = w["conv.weight"] * factor[:, None, None]
            w["conv.bias"] = (w["conv.bias"] - w.pop("norm.running_mean")) * factor + w.pop("norm.bias")

    def port(self, w, x, has, state):
        h, reach = x.transpose(1, 2), 2 if has("dilation") else 1
        if has("padding"):
            h = functional.pad(h, (1, 1), "replicate")
        h = functional.conv1d(
            h, w["conv.weight"], w["conv.bias"], 1, 0 if has("padding") else reach, reach, self.conv.groups
        )
        if not has("folded"):
            statistics = [w[f"norm.{name}"] for name in ("running_mean", "running_var", "weight", "bias")]
            h = functional.batch_norm(h, *statistics, eps=1e-2 if has("eps") else 1e-5)
        h = h.clamp(min=0) if has("clamp") else h.relu()
        return h.reshape(x.shape) if has("view-for-permute") else h.transpose(1, 2)


class Attention(Block):
    VARIANTS = ("builtin", "builtin causal", "written causal")
    REWRITES = ("products", "by-hand", "fused", "scaled-early", "tokens-first", "no-key-bias")
    MISTAKES = (
        *layer_mistakes("q", "v", "out", kinds=("stale", "transposed")).items(),
        ("scale", [""]),
        ("other-mask", [""]),
        ("merged-wrongly", [""]),
        ("exchanged", ["", "k", "v"]),
    )

    def __init__(self, variant):
        super().__init__(variant)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    @staticmethod
    def attend(q, k, v, causal, scale, early=False):
        scores = (q * scale) @ k.transpose(2, 3) if early else q @ k.transpose(2, 3) * scale
        if causal:
            scores = scores.masked_fill(
                torch.ones(scores.shape[2:], dtype=torch.bool, device=q.device).triu(1), -math.inf
            )
        return scores.softmax(-1) @ v

    def forward(self, x):
        q, k, v = (layer(x).unflatten(2, (HEADS, -1)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        if "builtin" in self.variant:
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal="causal" in self.variant)
        else:
            mixed = self.attend(q, k, v, True, (WIDTH // HEADS) ** -0.5)
        return x + self.out(mixed.transpose(1, 2).flatten(2))

    def load(self, w, has):
        # It moves all of a query's scores alike. With keys for values, it would be a second mistake.
        if has("no-key-bias") and not has("exchanged"):
            w["k.bias"] = torch.zeros_like(w["k.bias"])
        for part in ("weight", "bias") if has("fused") else ():
            w[f"qkv.{part}"] = torch.cat([w.pop(f"{name}.{part}") for name in "qkv"])

    def port(self, w, x, has, state):
        parts = (
            linear(w, "qkv", x, has).chunk(3, -1)
            if has("fused")
            else [linear(w, name, x, has) for name in "qkv"]
        )
        q, k, v = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in parts)
        if has("exchanged"):
            k, v = v, k
        causal, scale = (
            ("causal" in self.variant) != has("other-mask"),
            (WIDTH // (1 if has("scale") else HEADS)) ** -0.5,
        )
        if has("by-hand") and has("tokens-first"):
            scores = torch.einsum("bqhd,bkhd->bhqk", q.transpose(1, 2), k.transpose(1, 2)) * scale
            if causal:
                scores = scores + torch.full(scores.shape[2:], -1e9, dtype=x.dtype, device=x.device).triu(1)
            mixed = torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v.transpose(1, 2)).transpose(1, 2)
        elif has("by-hand"):
            mixed = self.attend(q, k, v, causal, scale, has("scaled-early"))
        else:
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)
        mixed = mixed.reshape(x.shape) if has("merged-wrongly") else mixed.transpose(1, 2).flatten(2)
        return x + linear(w, "out", mixed, has)


class Recurrence(Block):
    VARIANTS = ("layer", "cell")
    REWRITES = ("cell", "by-hand")
    MISTAKES = (("gates-exchanged", ["gru"]), ("ones-first", ["gru", ""]), ("stale-state-weight", ["gru"]))

    def __init__(self, variant):
        super().__init__(variant)
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=True) if variant == "layer" else nn.GRUCell(WIDTH, WIDTH)

    def forward(self, x):
        if self.variant == "layer":
            return self.gru(x)[0]
        states = [x.new_zeros(len(x), WIDTH)]
        for token in x.unbind(1):
            states.append(self.gru(token, states[-1]))
        return torch.stack(states[1:], 1)

    def load(self, w, has):
        for key in list(w):
            w[key.removesuffix("_l0")] = w.pop(key)
        if has("gates-exchanged"):
            reset, update, new = w["gru.weight_ih"].chunk(3)
            w["gru.weight_ih"] = torch.cat([update, reset, new])
        if has("stale-state-weight"):
            w["gru.weight_hh"] = w["gru.weight_hh"] * 1.1

    def port(self, w, x, has, state):
        weights = [w[f"gru.{name}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
        states = [x.new_full((x.shape[0], WIDTH), float(has("ones-first")))]
        if self.variant == "layer" and not has("cell"):
            return torch.gru(x, states[0][None], weights, True, 1, 0.0, False, False, True)[0]
        for token in x.unbind(1):
            if not has("by-hand"):
                states.append(torch.gru_cell(token, states[-1], *weights))
                continue
            given = functional.linear(token, weights[0], weights[2]).chunk(3, 1)
            kept = functional.linear(states[-1], weights[1], weights[3]).chunk(3, 1)
            reset, update = ((given[gate] + kept[gate]).sigmoid() for gate in (0, 1))
            states.append((1 - update) * (given[2] + reset * kept[2]).tanh() + update * states[-1])
        return torch.stack(states[1:], 1)


class Branches(Block):
    VARIANTS = ("gated", "summed", "joined")
    REWRITES = ("products", "other-order")
    MISTAKES = (*layer_mistakes("left", "right").items(), ("exchanged", ["", "left", "right"]))

    def __init__(self, variant):
        super().__init__(variant)
        self.left, self.right = (nn.Linear(WIDTH, WIDTH // 2 if variant == "joined" else WIDTH) for _ in "lr")

    def join(self, x, left, right):
        if self.variant == "gated":
            return left.sigmoid() * right
        return x + left.tanh() + right if self.variant == "summed" else torch.cat([left.tanh(), right], -1)

    def forward(self, x):
        return self.join(x, self.left(x), self.right(x))

    def port(self, w, x, has, state):
        results = {
            name: linear(w, name, x, has) for name in ("left", "right")[:: -1 if has("other-order") else 1]
        }
        left, right = (results[name] for name in ("left", "right")[:: -1 if has("exchanged") else 1])
        if self.variant == "summed" and has("other-order"):
            return right + left.tanh() + x
        return self.join(x, left, right)


class Router(Block):
    """Adds the row of a table that scores best, which is discontinuous."""

    REWRITES = ("products", "no-softmax", "max")
    MISTAKES = (("transposed:scores", ["scores"]), ("scaled:table", ["table"]), ("worst", [""]))

    def __init__(self, variant):
        super().__init__(variant)
        self.scores, self.table = nn.Linear(WIDTH, WIDTH), nn.Embedding(WIDTH, WIDTH)

    def forward(self, x):
        return x + self.table(self.scores(x).softmax(-1).argmax(-1))

    def port(self, w, x, has, state):
        scores = linear(w, "scores", x, has)
        scores = scores if has("no-softmax") else scores.softmax(-1)
        best = (
            scores.argmin(-1) if has("worst") else scores.max(-1).indices if has("max") else scores.argmax(-1)
        )
        return x + w["table.weight"][best]


class Memory(Block):
    """Keeps a running mean from one call to the next."""

    REWRITES = ("products", "in-place")
    MISTAKES = (*layer_mistakes("mix").items(), ("forgets", [""]), ("decay", [""]))

    def __init__(self, variant):
        super().__init__(variant)
        self.mix, self.kept = nn.Linear(WIDTH, WIDTH), None

    def forward(self, x):
        fresh = self.mix(x)
        self.kept = fresh if self.kept is None else self.kept * 0.5 + fresh
        return x + self.kept.tanh()

    def port(self, w, x, has, state):
        fresh, decay = linear(w, "mix", x, has), 0.9 if has("decay") else 0.5
        if "kept" not in state or has("forgets"):
            state["kept"] = fresh
        elif has("in-place"):
            state["kept"].mul_(decay).add_(fresh)
        else:
            state["kept"] = state["kept"] * decay + fresh
        return x + state["kept"].tanh()


class Features(Block):
    """A first block, like the next two: it takes the model's input."""

    INPUT = (6, 5)
    REWRITES = ("products",)
    MISTAKES = tuple(layer_mistakes("project").items())

    def __init__(self, variant):
        super().__init__(variant)
        self.project = nn.Linear(5, WIDTH)

    def forward(self, x):
        return self.project(x)

    def port(self, w, x, has, state):
        return linear(w, "project", x, has)


class Patches(Block):
    INPUT = (3, 8, 12)
    REWRITES = ("channels-last",)
    MISTAKES = (*layer_mistakes("conv", kinds=("scaled", "stale")).items(), ("other-pool", ["pool"]))

    def __init__(self, variant):
        super().__init__(variant)
        self.conv, self.pool = nn.Conv2d(3, WIDTH, 3, 2, 1), nn.MaxPool2d(2)

    def forward(self, x):
        return self.pool(self.conv(x)).flatten(2).transpose(1, 2)

    def port(self, w, x, has, state):
        x = x.contiguous(memory_format=torch.channels_last) if has("channels-last") else x
        pool = functional.avg_pool2d if has("other-pool") else functional.max_pool2d
        return (
            pool(functional.conv2d(x, w["conv.weight"], w["conv.bias"], 2, 1), 2).flatten(2).transpose(1, 2)
        )


class Tokens(Block):
    INPUT = (6,)
    REWRITES = ("indexed",)
    MISTAKES = (
        *layer_mistakes("words", kinds=("scaled", "stale")).items(),
        ("position-offset", ["places", ""]),
    )

    def __init__(self, variant):
        super().__init__(variant)
        self.words, self.places = nn.Embedding(40, WIDTH), nn.Embedding(8, WIDTH)

    def forward(self, x):
        return self.words(x) + self.places(torch.arange(6))

    def port(self, w, x, has, state):
        first = int(has("position-offset"))
        if has("indexed"):
            return w["words.weight"][x] + w["places.weight"][first : first + 6]
        places = functional.embedding(torch.arange(first, first + 6, device=x.device), w["places.weight"])
        return functional.embedding(x, w["words.weight"]) + places


FIRST = (Features, Patches, Tokens)
INNER = (Mlp, Mlp, Norm, Convolution, Attention, Attention, Recurrence, Branches, Router, Memory)
BY_NAME = {block.__name__: block for block in FIRST + INNER}
