"""The mistakes, each with the finding that it should earn. The answers are model-labelled."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .job import Fault

INPUT, OUTPUT, ROOT = "<input>", "<output>", ""


@dataclass(frozen=True)
class Mistake:
    """A fault to be planted at a random one of the modules that `sites` matches, or else at `fault.where`.

    `sites` is a regular expression for "name:ClassName". `{site}` and `{parent}` stand for the chosen module
    and its parent, in `fault.where` and in `blame`, which lists the modules that a finding may name.
    """

    cause: str
    fault: Fault
    blame: tuple[str, ...]
    sites: str | None = None
    # For a kernel: the run in which it starts to go wrong. `sites` must then match each of its callers.
    from_run: int | None = None

    def at(self, sites: str) -> Mistake:
        return replace(self, sites=sites)


def before(kind: str, cause: str, value: float = 0) -> Mistake:
    return Mistake(cause, Fault(kind, INPUT, value), (INPUT,))


def after(kind: str, cause: str, value: float = 0) -> Mistake:
    return Mistake(cause, Fault(kind, OUTPUT, value), (OUTPUT,))


def inside(kind: str, cause: str, sites: str, value: float = 0) -> Mistake:
    return Mistake(cause, Fault(kind, "{site}", value), ("{site}",), sites)


def weights(kind: str, sites: str, value: float = 0, tensor: str = "weight") -> Mistake:
    return Mistake("weights", Fault(kind, "{site}." + tensor, value), ("{site}",), sites)


def everywhere(kind: str, cause: str, *first_layers: str) -> Mistake:
    return Mistake(cause, Fault(kind), first_layers)


def kernel(kind: str, sites: str, from_run: int) -> Mistake:
    return Mistake("kernel", Fault(kind), ("{site}",), sites, from_run)


def extra_relu(sites: str) -> Mistake:
    # The step lies between two layers, so it is as much the end of the first as their parent's own code.
    return replace(inside("extra-relu", "operator", sites), blame=("{site}", "{parent}"))


CONV = r".*:Conv2d"
BATCH_NORM = r".*:BatchNorm2d"
LAYER_NORM = r".*:LayerNorm"
LINEAR = r".*:Linear"
RELU = r".*:ReLU"
GELU = r".*:GELUActivation"
ATTENTION = r".*:(ViT|DistilBertSelf|Whisper|BertSelf)Attention"
BLOCK = r".*:(BasicBlock|Bottleneck|ViTLayer|TransformerBlock|WhisperEncoderLayer)"
SQUARE_LINEAR = r".*\.(._lin|out_lin|._proj|out_proj|query|key|value):Linear"
# These have a twin of the same shape elsewhere in the model.
REPEATED_CONV = r"layer\d\.\d\.conv2:Conv2d"
# A key's bias is left out, because softmax cancels it.
LINEAR_WITH_BIAS = r"(?!.*\.k_).*:Linear"

BGR = before("bgr", "input-channel-order")
NO_DIVISION = before("no-division-by-255", "input-scale")
NO_MEAN = before("no-mean", "input-scale")
MISTYPED_DEVIATION = before("red-deviation", "input-scale", 0.299)
DECLARED_CHANNELS_FIRST = before("declared-channels-first", "input-layout")
WIDTH_FOR_HEIGHT = before("width-for-height", "input-layout")
WRONG_DTYPE = before("wrong-dtype", "input-dtype")
INPUTS_EXCHANGED = before("last-inputs-exchanged", "input-order")
CROPPED = before("cropped", "input-shape")
LETTERBOXED = before("letterboxed", "input-shape")
TRUNCATED = before("truncated", "input-shape")
NEAREST_RESIZE = before("nearest-resize", "input-values")
BICUBIC_RESIZE = before("bicubic-resize", "input-values")
OFFSET_IDS = before("offset-ids", "input-values")
BUFFER_REUSED = before("buffer-reused", "stale-memory")

UNREGISTERED_DROPOUT = inside("unregistered", "training-mode", r"(.*\.)?dropout:Dropout")

SCALED = weights("scaled", rf"{CONV}|{LINEAR}", 1.01)
STALE = weights("stale", rf"{CONV}|{LINEAR}", 0.02)
NOT_LOADED = weights("not-loaded", rf"{CONV}|{LINEAR}")
BIAS_NOT_LOADED = weights("not-loaded", LINEAR_WITH_BIAS, tensor="bias")
BUFFER_NOT_LOADED = weights("not-loaded", BATCH_NORM, tensor="running_mean")
TRANSPOSED = weights("transposed", rf"{SQUARE_LINEAR}|{REPEATED_CONV}")
FROM_ANOTHER_LAYER = weights("from-another-layer", rf"{SQUARE_LINEAR}|{REPEATED_CONV}")
ROUNDED_TO_HALF = weights("rounded-to-half", rf"{CONV}|{LINEAR}")

EPS = inside("eps", "argument", rf"{BATCH_NORM}|{LAYER_NORM}", 1e-3)
DEFAULT_EPS = inside("eps", "argument", LAYER_NORM, 1e-5)
MOMENTUM_FOR_EPS = inside("eps", "argument", BATCH_NORM, 0.1)
# Elsewhere, another padding or stride would stop the program at the next residual sum.
STEM_PADDING = inside("padding", "argument", r"conv1:Conv2d", 2)
STEM_STRIDE = inside("stride", "argument", r"conv1:Conv2d", 1)
POOL_PADDING = inside("padding", "argument", r"maxpool:.*", 0)
TIME_FIRST = inside("time-first", "argument", r".*:(LSTM|GRU)")
SLOPE = inside("slope", "argument", r".*:LeakyReLU", 0.01)
TANH_GELU = inside("tanh-gelu", "argument", GELU)
ATTENTION_SCALE = inside("scale", "argument", ATTENTION, 1 / 64)
ATTENTION_DIM = inside("dim", "argument", ATTENTION, -2)
CAUSAL = inside("causal", "argument", ATTENTION)
POSITION_OFFSET = inside("position-offset", "argument", r"embeddings:.*", 2)
OUTPUT_DIM = after("dim", "argument", 0)
ALIGN_CORNERS = after("align-corners", "argument")

NO_RESIDUAL = inside("no-residual", "operator", BLOCK)
NO_ACTIVATION = inside("skipped", "operator", rf"{RELU}|{GELU}")
NO_BATCH_NORM = inside("skipped", "operator", BATCH_NORM)
NO_FINAL_NORM = inside("skipped", "operator", r"layer_norm:.*")
RELU_FOR_GELU = inside("relu", "operator", GELU)
SILU_FOR_RELU = inside("silu", "operator", RELU)
AVERAGE_POOL = inside("average-pool", "operator", r"maxpool:.*")
RELU_BEFORE_SUM = extra_relu(r".*\.bn2:.*")
RELU_AFTER_GRU = extra_relu(r"gru:.*")
TRACED_BRANCH = everywhere("traced-without-padding", "operator", ROOT)
SIGMOID_FOR_SOFTMAX = after("sigmoid", "operator")
NO_LOGARITHM = after("no-logarithm", "operator")
POOL_PADDING_TOO = after("pool-padding-too", "operator")

SPLIT_BY_VIEW = inside("split-by-view", "layout", ATTENTION)
MERGE_BY_VIEW = inside("merge-by-view", "layout", ATTENTION)
PATCHES_BY_VIEW = inside("view-for-permute", "layout", r".*:ViTPatchEmbeddings")
FRAMES_BY_VIEW = everywhere("view-for-permute", "layout", ROOT)
REPEAT = everywhere("repeat", "layout", ROOT)
OUTPUT_BY_VIEW = after("view-for-permute", "layout")

MASK_TIMES_INFINITY = inside("mask-times-infinity", "non-finite", ATTENTION)
DIVISION_BY_ZERO = after("count-padding", "non-finite")

RAW_READ = after("no-contiguous", "raw-read")
