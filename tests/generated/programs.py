"""The two programs of a recipe. Each returns, for every call of the reference, its values by name."""

import warnings

import torch
from torch import nn
from torch.nn import functional

from .blocks import BY_NAME, WIDTH, load_wrongly

CLASSES = 10


class Model(nn.Module):
    def __init__(self, recipe):
        super().__init__()
        torch.manual_seed(recipe.seed)
        self.blocks = nn.Sequential(*(BY_NAME[part.kind](part.variant) for part in recipe.parts))
        self.head, self.side, self.returns = (
            nn.Linear(WIDTH, CLASSES),
            nn.Linear(WIDTH, CLASSES),
            recipe.returns,
        )
        for name, tensor in self.state_dict().items():
            if ".norm." in name and tensor.is_floating_point():
                tensor.uniform_(0.5, 1.5)

    def forward(self, x):
        features = self.blocks(x)
        logits = self.head(features)
        if self.returns == "tuple":
            return features, logits
        if self.returns == "dict":
            return {"side": self.side(features), "logits": logits}
        return logits.clamp(-0.3, 0.3) if self.returns == "clamped" else logits


class PortCode:
    """The model as plain tensor code."""

    def __init__(self, recipe, model, device):
        self.recipe, self.has, self.stages, self.leaked = recipe, recipe.switches.__contains__, [], None
        for part, block in zip(recipe.parts, model.blocks):
            weights = {name: tensor.clone() for name, tensor in block.state_dict().items()}
            load_wrongly(weights, part.switches.__contains__)
            block.load(weights, part.switches.__contains__)
            weights = {name: tensor.to(device) for name, tensor in weights.items()}
            self.stages.append((block.port, weights, part.switches.__contains__, {}))
        self.heads = {
            name: tensor.clone() for name, tensor in model.state_dict().items() if "blocks" not in name
        }
        load_wrongly(self.heads, self.has)
        self.heads = {name: tensor.to(device) for name, tensor in self.heads.items()}

    def __call__(self, x):
        has, returns = self.has, self.recipe.returns
        for port, weights, has_in_block, state in self.stages:
            x = port(weights, x, has_in_block, state)
        if has("leaks"):
            x = self.leaked = (
                x if self.leaked is None or self.leaked.shape != x.shape else x + 0.1 * self.leaked
            )
        logits = functional.linear(x, self.heads["head.weight"], self.heads["head.bias"])
        if returns == "clamped":
            logits = (logits.clamp(-0.3, 0.3), logits)[has("thrown-away")]
        logits = (
            logits[..., :-2] if has("sliced") else logits.transpose(1, 2) if has("transposed") else logits
        )
        if returns == "dict":
            x = functional.linear(x, self.heads["side.weight"], self.heads["side.bias"])
        elif returns != "tuple" or has("only-logits"):
            return logits
        both = (logits, x) if has("exchanged") else (x, logits)
        return both if returns == "tuple" or has("tuple-for-dict") else dict(zip(("side", "logits"), both))


class PortModule(nn.Module):
    def __init__(self, code):
        super().__init__()
        self.code = code
        weights = [tensor for stage in code.stages for tensor in stage[1].values()] + list(
            code.heads.values()
        )
        for index, tensor in enumerate(weights):
            self.register_buffer(f"w{index}", tensor)

    def forward(self, x):
        return self.code(x)


def by_name(returned):
    values = list(returned.values()) if isinstance(returned, dict) else returned
    return {"logits": values} if isinstance(values, torch.Tensor) else dict(zip(("first", "logits"), values))


def post_process(kind, logits, has):
    wrong = has("wrong-afterwards")
    if kind == "softmax":
        return logits.softmax(1 if wrong else -1)
    if kind == "threshold":
        return logits.sigmoid() > (0.45 if wrong else 0.5)
    if kind == "rows":
        rows = logits.flatten(0, 1)
        keep = rows[:, 0] > rows[:, 2 if wrong else 1]
        return rows.index_select(0, keep.nonzero()[:, 0]) if has("other-selection") else rows[keep]
    scores = logits if has("ranks-logits") else logits.softmax(-1)
    if kind == "topk":
        return scores.topk(3, largest=not wrong).indices
    return scores.argmin(-1) if wrong else scores.argmax(-1)


def prepare(raw, has, is_last):
    if has("last-input-wrong") and is_last:
        raw = torch.cat([raw[:-1], raw[-1:].flip(1)])
    if not raw.is_floating_point():
        return (raw + 1) % 40 if has("input-shifted") else raw
    raw, mean = raw.flip(1) if has("input-flipped") else raw, 0.5 if has("input-shifted") else 0.45
    raw = raw if has("input-not-scaled") else raw / 255
    return raw * (1 / 0.225) - mean / 0.225 if has("normalises-otherwise") else (raw - mean) / 0.225


class Programs:
    """Everything is loaded here, so that a recording holds the calls alone. Each program runs once."""

    def __init__(self, recipe, dtype, device="cpu"):
        self.recipe, self.has, self.device = recipe, recipe.switches.__contains__, device
        self.model = Model(recipe).eval().to(dtype)
        shape = (recipe.calls + 1, recipe.batch, *BY_NAME[recipe.parts[0].kind].INPUT)
        raw = (
            torch.randint(40, shape)
            if recipe.parts[0].kind == "Tokens"
            else (255 * torch.rand(shape)).to(dtype)
        )
        *self.inputs, self.further = (call.clone() for call in raw)
        self.rows = 1 if self.has("sample-by-sample") else recipe.batch
        self.ported = PortCode(recipe, self.model, device)
        if recipe.form != "plain":
            self.ported = PortModule(self.ported)
        if recipe.form == "traced":
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.ported = torch.jit.trace(
                    self.ported, self.further[: self.rows].to(device), strict=False, check_trace=False
                )

    def call(self, model, x, has):
        values = by_name(model(x))
        if self.recipe.afterwards:
            values["result"] = post_process(self.recipe.afterwards, values["logits"], has)
        return values

    def reference(self):
        if self.has("reference-warms-up"):
            self.model(torch.ones_like(self.further))
        never = ().__contains__
        return [self.call(self.model, prepare(raw, never, False), never) for raw in self.inputs]

    def port(self):
        if self.has("port-warms-up"):
            self.ported(torch.zeros_like(self.further[: self.rows], device=self.device))
        calls = []
        for raw in self.inputs:
            pieces = prepare(raw, self.has, raw is self.inputs[-1]).to(self.device).split(self.rows)
            calls.append([self.call(self.ported, piece, self.has) for piece in pieces])
        if self.has("repeats"):
            self.ported(pieces[-1])
        if self.has("further-call"):
            self.ported(prepare(self.further[: self.rows], self.has, False).to(self.device))
        return calls
