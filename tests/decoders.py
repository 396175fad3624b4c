"""Small seeded decoders, and ports of them as plain tensor code in the many ways that people write one."""

import math

import torch
import transformers
from torch.nn import functional

PROMPT = [17, 93, 4, 58, 31]
WIDTH, HEADS, HEAD, BLOCKS, CAPACITY = 96, 6, 16, 3, 24


def seeded(family, attention="sdpa", blocks=BLOCKS):
    torch.manual_seed(0)
    shared = {"vocab_size": 131, "bos_token_id": None, "eos_token_id": None, "pad_token_id": 0}
    if family == "gpt2":
        config = transformers.GPT2Config(n_embd=WIDTH, n_head=HEADS, n_layer=blocks, **shared)
    else:
        config = transformers.LlamaConfig(
            hidden_size=WIDTH,
            intermediate_size=160,
            num_attention_heads=HEADS,
            num_key_value_heads=2,
            num_hidden_layers=blocks,
            **shared,
        )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()
    for name, weight in model.named_parameters():
        is_gain = weight.dim() == 1 and name.endswith("weight")
        torch.nn.init.normal_(weight, mean=float(is_gain), std=0.12)
    return model


def generate(model, count, **options):
    return model.generate(torch.tensor([PROMPT]), max_new_tokens=count, do_sample=False, **options)


class Port:
    """`style` holds words that choose among correct idioms. `mistake` is planted in `block`, or in all."""

    def __init__(self, state, style="", mistake=None, block=None):
        self.style, self.mistake, self.block, self.start = set(style.split()), mistake, block, 0
        self.state = {name: tensor.clone() for name, tensor in state.items()}
        self.blocks = [self.load(index) for index in range(self.count)]
        for index, weights in enumerate(self.blocks):
            self.misload(index, weights)
        for weights in self.blocks:
            self.pack(weights)
        tokens_first = "tokens-first" in self.style
        shape = (CAPACITY, self.groups, HEAD) if tokens_first else (self.groups, CAPACITY, HEAD)
        cache = torch.zeros(self.count, 2, *shape)
        self.cache = cache.transpose(2, 3) if tokens_first else cache
        self.grown = {}

    @property
    def count(self):
        return len({name.split(".")[2] for name in self.state if name.split(".")[1] in ("h", "layers")})

    def slips(self, mistake, block=None):
        is_due = self.start > 0 or not mistake.startswith("decode")
        return self.mistake == mistake and self.block in (None, block) and is_due

    def misload(self, index, weights):
        for mistake, (a, b) in {"k-for-v": "kv", "gate-for-up": ("gate", "up")}.items():
            if self.slips(mistake, index):
                weights[a], weights[b] = weights[b], weights[a]
        if self.slips("exchanged", index):
            weights["down"], self.blocks[index + 1]["down"] = self.blocks[index + 1]["down"], weights["down"]
        if self.slips("twice", index):
            weights["out"] = self.blocks[index - 1]["out"]
        if self.slips("stale-k", index):
            weights["k"] = (weights["k"][0] * 1.01, weights["k"][1])
        if self.slips("no-gain", index):
            weights["norm2"] = (torch.ones(WIDTH), weights["norm2"][1])
        if self.slips("transposed", index):
            weights["out"] = (weights["out"][0].t().contiguous(), weights["out"][1])

    def pack(self, weights):
        if "folded-scale" in self.style:
            weights["q"] = tuple(None if part is None else part * HEAD**-0.5 for part in weights["q"])
        for group in ("q", "k", "v"), ("gate", "up"):
            if "fused" in self.style and group[0] in weights:
                matrices, biases = zip(*(weights[name] for name in group))
                weights[group] = torch.cat(matrices), None if biases[0] is None else torch.cat(biases)
        if "transposed" in self.style:
            for name, (matrix, bias) in weights.items():
                if matrix.dim() == 2:
                    weights[name] = matrix.t().contiguous().t(), bias

    def dense(self, x, matrix, bias):
        if "builtin" in self.style:
            return functional.linear(x, matrix, bias)
        product = (matrix @ x.t()).t() if "columns" in self.style else x @ matrix.t()
        return product if bias is None else product + bias

    def several(self, x, weights, *names):
        if names not in weights:
            return [self.dense(x, *weights[name]) for name in names]
        return self.dense(x, *weights[names]).split([len(weights[name][0]) for name in names], -1)

    def look_up(self, table, tokens):
        if "rows" in self.style:
            return table[tokens[0]][None] if len(tokens) == 1 else torch.stack([table[t] for t in tokens])
        ids = torch.tensor(tokens)
        return functional.embedding(ids, table) if "builtin" in self.style else table.index_select(0, ids)

    def remember(self, k, v, block):
        if "concatenate" in self.style:
            if self.start > 0:
                k, v = (torch.cat(both, 1) for both in zip(self.grown[block], (k, v)))
            self.grown[block] = k, v
            return k, v
        slot, length = self.start - self.slips("decode-slot", block), k.shape[1]
        self.cache[block, 0, :, slot : slot + length] = k
        self.cache[block, 1, :, slot : slot + length] = v
        end = CAPACITY if "whole-cache" in self.style else self.start + length
        return self.cache[block, :, :, : end - self.slips("decode-length", block)]

    def mix(self, q, k, v, block):
        scale = (
            WIDTH**-0.5 if self.slips("scale", block) else 1 if "folded-scale" in self.style else HEAD**-0.5
        )
        queries = torch.arange(q.shape[1])[:, None] + self.start
        future = torch.arange(k.shape[1]) > queries + self.slips("mask", block)
        if "builtin" in self.style:
            return functional.scaled_dot_product_attention(q, k, v, ~future, scale=scale)
        if "einsum" in self.style:
            scores = torch.einsum("htd,hsd->hts", q * scale, k).masked_fill(future, -1e9)
        else:
            scores = q @ k.transpose(1, 2) / (1 / scale)
            if not self.slips("no-mask", block):
                scores = scores + torch.zeros(future.shape).masked_fill(future, -math.inf)
        return scores.softmax(-2 if self.slips("softmax-dim", block) else -1) @ v

    def attend(self, x, weights, block):
        def heads(t):
            if self.slips("view", block):
                return t.reshape(-1, len(x), HEAD)
            return t.reshape(len(x), -1, HEAD).transpose(0, 1)

        q, k, v = map(heads, self.several(x, weights, "q", "k", "v"))
        q, k = self.place(q, k, block)
        k, v = self.remember(k, v, block)
        share = HEADS // self.groups
        if "each-head" in self.style:
            parts = [
                self.mix(q[h][None], k[h // share][None], v[h // share][None], block) for h in range(HEADS)
            ]
            return torch.cat([part[0] for part in parts], -1)
        if self.slips("repeat", block):
            k, v = k.repeat(share, 1, 1), v.repeat(share, 1, 1)
        elif share > 1:
            k, v = k.repeat_interleave(share, 0), v.repeat_interleave(share, 0)
        mixed = self.mix(q, k, v, block)
        return (mixed if self.slips("merge", block) else mixed.transpose(0, 1)).reshape(len(x), -1)

    def step(self, tokens, start):
        self.start = start
        x = self.embed(tokens)
        for block, weights in enumerate(self.blocks):
            if self.slips("skipped", block):
                continue
            mixed = self.attend(self.norm(x, *weights["norm1"], self.eps), weights, block)
            x = self.dense(mixed, *weights["out"]) + x
            normed = self.norm(x, *weights["norm2"], 1e-2 if self.slips("eps", block) else self.eps)
            change = self.dense(self.widen(normed, weights, block), *weights["down"])
            x = change if self.slips("residual", block) else x.add_(change)
        x = self.norm(x[-1:] if "last-token" in self.style else x, *self.final_norm, self.eps)
        logits = self.dense(x, self.state["lm_head.weight"], None)[-1]
        return int(logits.argmin() if self.slips("decode-choice") else logits.argmax())

    def generate(self, count):
        if "warm-up" in self.style:
            self.step([1, 1], 0)
        tokens = [token + self.slips("tokens") for token in PROMPT]
        done = len(tokens) - 1 if "one-by-one" in self.style else 0
        for position in range(done):
            self.step([tokens[position]], position)
        for _ in range(count):
            tokens.append(self.step(tokens[done:], done))
            done = 0 if "no-cache" in self.style else len(tokens) - 1
        return tokens


class Gpt2(Port):
    groups, eps = HEADS, 1e-5

    def pair(self, name):
        weight = self.state[f"transformer.{name}.weight"]
        return weight.t().contiguous() if weight.dim() == 2 else weight, self.state[
            f"transformer.{name}.bias"
        ]

    def load(self, index):
        self.final_norm = self.pair("ln_f")
        names = {
            "norm1": "ln_1",
            "norm2": "ln_2",
            "out": "attn.c_proj",
            "up": "mlp.c_fc",
            "down": "mlp.c_proj",
        }
        weights = {mine: self.pair(f"h.{index}.{theirs}") for mine, theirs in names.items()}
        thirds = ([part.clone() for part in whole.chunk(3)] for whole in self.pair(f"h.{index}.attn.c_attn"))
        return weights | dict(zip("qkv", zip(*thirds)))

    def embed(self, tokens):
        first = self.start - self.slips("decode-position")
        positions = self.state["transformer.wpe.weight"][first : first + len(tokens)]
        return self.look_up(self.state["transformer.wte.weight"], tokens) + positions

    def norm(self, x, gain, shift, eps):
        if "builtin" in self.style:
            return functional.layer_norm(x, [WIDTH], gain, shift, eps)
        return gain * (x - x.mean(-1, keepdim=True)) / (x.var(-1, False, keepdim=True) + eps).sqrt() + shift

    def place(self, q, k, _block):
        return q, k

    def widen(self, x, weights, block):
        wide = self.dense(x, *weights["up"])
        if self.slips("activation", block):
            return wide.relu()
        if "einsum" in self.style:
            return wide * torch.sigmoid(math.sqrt(8 / math.pi) * wide * (1 + 0.044715 * wide * wide))
        return functional.gelu(wide, approximate="tanh")


class Llama(Port):
    groups, eps = 2, 1e-6

    def load(self, index):
        self.final_norm = self.state["model.norm.weight"], None
        self.table = self.angles(torch.arange(CAPACITY), 10000)
        names = {"norm1": "input_layernorm", "norm2": "post_attention_layernorm", "out": "self_attn.o_proj"}
        names |= {name: f"self_attn.{name}_proj" for name in "qkv"}
        names |= {name: f"mlp.{name}_proj" for name in ("gate", "up", "down")}
        weights = {
            mine: self.state[f"model.layers.{index}.{theirs}.weight"] for mine, theirs in names.items()
        }
        if "interleaved" in self.style:
            for name in "qk":
                weights[name] = weights[name].view(-1, 2, HEAD // 2, WIDTH).transpose(1, 2).reshape(-1, WIDTH)
        return {name: (weight, None) for name, weight in weights.items()}

    def angles(self, positions, base):
        base = 500 if self.slips("base") else base
        turns = positions[:, None].double() * base ** (-torch.arange(0, HEAD, 2).double() / HEAD)
        return turns.cos().float(), turns.sin().float()

    def embed(self, tokens):
        return self.look_up(self.state["model.embed_tokens.weight"], tokens)

    def norm(self, x, gain, _shift, eps):
        if "builtin" in self.style:
            return functional.rms_norm(x, [WIDTH], gain, eps)
        return x / ((x * x).sum(-1, keepdim=True) / WIDTH + eps).sqrt() * gain

    def place(self, q, k, block):
        first = self.start - self.slips("decode-position", block)
        if "builtin" in self.style:
            cos, sin = self.angles(torch.arange(first, first + q.shape[1]), 10000)
        else:
            cos, sin = (table[first : first + q.shape[1]] for table in self.table)

        def rotate(x):
            if ("interleaved" in self.style) != self.slips("pairing", block):
                pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
                return torch.view_as_real(pairs * torch.complex(cos, sin)).flatten(-2)
            a, b = x.chunk(2, -1)
            return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

        return rotate(q), k if self.slips("no-rotation", block) else rotate(k)

    def widen(self, x, weights, block):
        gate, up = self.several(x, weights, "gate", "up")
        if self.slips("activation", block):
            return functional.gelu(gate) * up
        return up * (functional.silu(gate) if "builtin" in self.style else gate * gate.sigmoid())


PORTS = {"gpt2": Gpt2, "llama": Llama}
