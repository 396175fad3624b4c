"""Layers that call the operators of cuDNN and of fused attention, as compiled and optimised models do."""

import contextlib

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.utils.rnn import pack_padded_sequence

aten = torch.ops.aten
HEADS, WIDTH = 2, 16
RNN_MODES = ["RNN_RELU", "RNN_TANH", "LSTM", "GRU"]


class Convolution(nn.Conv2d):
    """`form` is empty for the portable operators. `wrong` plants a mistake in the cause `argument`."""

    FORMS = ("cudnn_convolution",)
    SHAPE = (2, 8, 9, 9)

    def __init__(self, form, wrong):
        super().__init__(8, 8, 3)
        self.form, self.spread = form, [2 if wrong else 1] * 2

    def forward(self, x):
        if not self.form:
            return functional.conv2d(x, self.weight, self.bias, 1, self.spread, self.spread)
        y = aten.cudnn_convolution(x, self.weight, self.spread, [1, 1], self.spread, 1, False, False, False)
        return y.add_(self.bias.view(1, -1, 1, 1))


class Transposed(Convolution):
    FORMS = ("cudnn_convolution_transpose",)

    def forward(self, x):
        if not self.form:
            return functional.conv_transpose2d(x, self.weight, None, 2, self.spread, 1, 1, self.spread)
        return aten.cudnn_convolution_transpose(
            x, self.weight, self.spread, [1, 1], [2, 2], self.spread, 1, False, False, False
        )


class Rectified(Convolution):
    FORMS = ("cudnn_convolution_relu",)

    def forward(self, x):
        given = self.bias, [1, 1], self.spread, self.spread, 1
        if not self.form:
            return functional.conv2d(x, self.weight, *given).relu()
        return aten.cudnn_convolution_relu(x, self.weight, *given)


class Residual(Convolution):
    FORMS = ("cudnn_convolution_add_relu",)

    def forward(self, x):
        given = self.bias, [1, 1], self.spread, self.spread, 1
        if not self.form:
            return functional.conv2d(x, self.weight, *given).add(x, alpha=0.5).relu()
        return aten.cudnn_convolution_add_relu(x, self.weight, x, 0.5, *given)


class Norm(nn.BatchNorm2d):
    FORMS = ("cudnn_batch_norm", "_batch_norm_no_update", "_batch_norm_impl_index")
    SHAPE = (2, 8, 9, 9)

    def __init__(self, form, wrong):
        super().__init__(8, eps=0.01 if wrong else 1e-5)
        self.form = form

    def forward(self, x):
        if not self.form:
            return super().forward(x)
        mode = [] if self.form.endswith("update") else [False]
        cudnn = [True] if self.form.endswith("index") else []
        tensors = x, self.weight, self.bias, self.running_mean, self.running_var
        return getattr(aten, self.form)(*tensors, *mode, 0.1, self.eps, *cudnn)[0]


class RootMeanSquare(nn.RMSNorm):
    FORMS = ("_fused_rms_norm",)
    SHAPE = (2, 4, 8)

    def __init__(self, form, wrong):
        super().__init__(8, eps=0.01 if wrong else 1e-5)
        self.form = form

    def forward(self, x):
        return aten._fused_rms_norm(x, [8], self.weight, self.eps)[0] if self.form else super().forward(x)


class Sampler(nn.Module):
    FORMS = ("cudnn_grid_sampler",)
    SHAPE = (2, 3, 5, 5)

    def __init__(self, form, wrong):
        super().__init__()
        self.form, self.zoom = form, 0.8 if wrong else 1.2
        self.register_buffer("grid", 2 * torch.rand(2, 4, 4, 2) - 1)

    def forward(self, x):
        grid = self.grid * self.zoom
        if not self.form:
            return functional.grid_sample(x, grid, align_corners=True)
        return aten.cudnn_grid_sampler(x, grid)


class Recurrent(nn.Module):
    FORMS = ("_cudnn_rnn",)
    SHAPE = (3, 3, 8)
    LAYER = nn.LSTM

    def __init__(self, form, wrong):
        super().__init__()
        self.form, self.rnn = form, self.LAYER(8, 4, 2, batch_first=not wrong, bidirectional=True)

    def run(self, x, steps=()):
        rnn, start = self.rnn, x.new_zeros(4, 3, 4)
        state = start, start if rnn.mode == "LSTM" else None
        sizes = RNN_MODES.index(rnn.mode), 4, 0, 2
        settings = rnn.batch_first and not steps, 0.0, False, True, steps, None
        return aten._cudnn_rnn(x, rnn._flat_weights, 4, None, *state, *sizes, *settings)[0]

    def forward(self, x):
        return self.run(x) if self.form else self.rnn(x)[0]


class Packed(Recurrent):
    LAYER = nn.GRU

    def __init__(self, form, wrong):
        super().__init__(form, False)
        self.wrong = wrong

    def forward(self, x):
        packed = pack_padded_sequence(x, torch.tensor([3, 2, 2]), batch_first=not self.wrong)
        return self.run(packed.data, packed.batch_sizes.tolist()) if self.form else self.rnn(packed)[0].data


class Cell(nn.Module):
    """Tracing a cell on a GPU leaves these operators."""

    FORMS = ("_thnn_fused_gru_cell",)
    SHAPE = (3, 8)
    LAYER = nn.GRUCell

    def __init__(self, form, wrong):
        super().__init__()
        self.form, self.cell, self.slope = form, self.LAYER(8, 8), 0.3 if wrong else 0.1

    def forward(self, x):
        cell, state = self.cell, functional.leaky_relu(x, self.slope)
        if not self.form:
            return cell(x, state) if self.LAYER is nn.GRUCell else sum(cell(x, (state, state)))
        products = x @ cell.weight_ih.t(), state @ cell.weight_hh.t()
        *results, _ = getattr(aten, self.form)(*products, state, cell.bias_ih, cell.bias_hh)
        return results[0] if self.LAYER is nn.GRUCell else sum(results)


class CellWithMemory(Cell):
    FORMS = ("_thnn_fused_lstm_cell",)
    LAYER = nn.LSTMCell


class Attention(nn.Module):
    FORMS = (
        "_scaled_dot_product_flash_attention",
        "_scaled_dot_product_efficient_attention",
        "_scaled_dot_product_cudnn_attention",
        "_flash_attention_forward",
        "_efficient_attention_forward",
    )
    SHAPE = (2, 8, HEADS * WIDTH)
    QUERIES = 8

    def __init__(self, form, wrong):
        super().__init__()
        self.form, self.scale = form, 1.0 if wrong else None
        self.qkv = nn.Linear(HEADS * WIDTH, 3 * HEADS * WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, WIDTH)).unbind(2)
        q, unset = q[:, -self.QUERIES :], [None, None]
        if self.form == "_flash_attention_forward":
            sizes = q.size(1), k.size(1)
            return aten._flash_attention_forward(q, k, v, *unset, *sizes, 0.0, True, False, scale=self.scale)[
                0
            ]
        if self.form == "_efficient_attention_forward":
            return aten._efficient_attention_forward(q, k, v, None, *unset, *unset, 0.0, 2, scale=self.scale)[
                0
            ]
        tensors = [tensor.transpose(1, 2) for tensor in (q, k, v)]
        if not self.form:
            y = functional.scaled_dot_product_attention(
                *tensors, is_causal=self.QUERIES > 1, scale=self.scale
            )
        else:
            extra = [] if "flash" in self.form else [None, False]
            y = getattr(aten, self.form)(*tensors, *extra, 0.0, True, scale=self.scale)[0]
        return y.transpose(1, 2)


class MaskedAttention(Attention):
    FORMS = ("_scaled_dot_product_efficient_attention",)

    def forward(self, x):
        tensors = self.qkv(x).unflatten(-1, (3, HEADS, WIDTH)).permute(2, 0, 3, 1, 4)
        bias = torch.arange(8).to(x).sin().expand(2, HEADS, 8, 8)
        if not self.form:
            return functional.scaled_dot_product_attention(*tensors, bias, scale=self.scale)
        if x.is_cuda:
            return getattr(aten, self.form)(*tensors, bias.contiguous(), False, scale=self.scale)[0]
        return aten._scaled_dot_product_flash_attention_for_cpu(*tensors, attn_mask=bias, scale=self.scale)[0]


class Decoding(Attention):
    """These kernels let a last query see every key, though it is causal."""

    FORMS = ("_scaled_dot_product_flash_attention", "_efficient_attention_forward")
    QUERIES = 1


LAYERS = [Convolution, Transposed, Rectified, Residual, Norm, Recurrent, Packed, Attention, Decoding]
LAYERS += [MaskedAttention, RootMeanSquare, Sampler, Cell, CellWithMemory]


def spare(count):
    return [torch.zeros(1) for _ in range(count)]


def attend(q, k, v, mask, scale):
    """Written out, so that its rounding is not that of the portable operator."""
    hidden = ~mask(q.size(2), k.size(2))._materialize()
    scores = q @ k.transpose(2, 3) * (scale or q.size(3) ** -0.5)
    return scores.masked_fill(hidden, -torch.inf).softmax(-1) @ v


def attend_tokens_first(q, k, v, scale):
    tensors = [tensor.transpose(1, 2) for tensor in (q, k, v)]
    return attend(*tensors, causal_lower_right, scale).transpose(1, 2).contiguous()


def cudnn_rnn(
    x, weights, _, flat, h, c, mode, size, projection, layers, batch_first, rate, train, both, steps, state
):
    run, start = getattr(torch, RNN_MODES[mode].lower()), h if c is None else [h, c]
    settings = start, weights, True, layers, rate, train, both
    results = run(x, torch.tensor(steps), *settings) if steps else run(x, *settings, batch_first)
    return *results, *spare(5 - len(results))


def fused_cell(of_input, of_state, state, input_bias, state_bias):
    """The CPU's own cell, with weights that pick the two products out of its input."""
    gates = of_input.size(1)
    if gates == 4 * state.size(1):
        given = torch.eye(gates), torch.zeros(gates, state.size(1)), input_bias, state_bias
        return *torch.lstm_cell(of_input + of_state, [state, state], *given), *spare(1)
    unused = torch.zeros(gates, state.size(1))
    rows = [
        torch.gru_cell(x[None], h[None], torch.eye(gates), unused, input_bias, state_bias + product)
        for x, h, product in zip(of_input, state, of_state)
    ]
    return torch.cat(rows), *spare(1)


def with_statistics(y):
    return y, *spare(3), 8, 8, *spare(3)


# What their CUDA kernels compute, for the arguments that the layers above give them.
ON_THE_CPU = {
    "cudnn_convolution": lambda x, w, pad, stride, spread, *_: functional.conv2d(
        x, w, None, stride, pad, spread
    ),
    "cudnn_convolution_transpose": lambda x, w, pad, extra, stride, spread, *_: functional.conv_transpose2d(
        x, w, None, stride, pad, extra, 1, spread
    ),
    "cudnn_convolution_relu": lambda *given: functional.conv2d(*given).relu(),
    "cudnn_convolution_add_relu": lambda x, w, z, alpha, *rest: (
        functional.conv2d(x, w, *rest) + alpha * z
    ).relu(),
    "cudnn_batch_norm": lambda x, w, b, mean, variance, *rest: (
        functional.batch_norm(x, mean, variance, w, b, *rest),
        *spare(3),
    ),
    "cudnn_grid_sampler": lambda x, grid: functional.grid_sample(x, grid, align_corners=True),
    "_cudnn_rnn": cudnn_rnn,
    "_thnn_fused_gru_cell": fused_cell,
    "_thnn_fused_lstm_cell": fused_cell,
    "_scaled_dot_product_flash_attention": lambda q, k, v, *_, scale=None: with_statistics(
        attend(q, k, v, causal_lower_right, scale)
    ),
    "_scaled_dot_product_cudnn_attention": lambda q, k, v, *_, scale=None: with_statistics(
        attend(q, k, v, causal_upper_left, scale)
    ),
    "_scaled_dot_product_efficient_attention": lambda q, k, v, *_, scale=None: (
        attend(q, k, v, causal_upper_left, scale),
        *spare(3),
    ),
    "_flash_attention_forward": lambda q, k, v, *_, scale=None: (
        attend_tokens_first(q, k, v, scale),
        *spare(4),
    ),
    "_efficient_attention_forward": lambda q, k, v, *_, scale=None: (
        attend_tokens_first(q, k, v, scale),
        *spare(3),
        8,
        8,
    ),
}


@contextlib.contextmanager
def available_on_the_cpu():
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name, kernel in ON_THE_CPU.items():
            library.impl(name, kernel, "CPU")
        yield
