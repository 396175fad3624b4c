"""Which mistakes are planted in which programs, and which correct programs are tried."""

from __future__ import annotations

from dataclasses import asdict, replace
from fnmatch import fnmatch

from . import mistakes as m
from .case import Case, Expected, Group, Recipe, fixed, planted
from .job import Form, Job, Kernels, Reference
from .models import MODELS

NO_ONEDNN = Kernels(onednn=False)
SCALAR = Kernels(vectorised=False)
NO_FLASH = Kernels(flash_attention=False)
# oneDNN gives the same bits in both memory formats on some CPUs.
CHANNELS_LAST = Kernels(onednn=False, channels_last=True)
ONE_THREAD = Kernels(threads=1)
BFLOAT16 = Kernels(dtype="bfloat16")
FLOAT16 = Kernels(dtype="float16")
FLOAT64 = Kernels(dtype="float64")


def _each(model: str, form: Form, *mistakes: m.Mistake, times: int = 1) -> list[Recipe]:
    return [recipe for mistake in mistakes for recipe in planted(model, form, mistake, times=times)]


def _other_dtype(model: str, form: Form, kernels: Kernels, *first_layers: str) -> list[Recipe]:
    expected = Expected(first_layers, "precision")
    case = Case(Group.PLANTED, Reference(model), Job(model, form, kernels), (expected,))
    return fixed(f"precision.{kernels.dtype}", case)


def _faulty_reference(reference: Reference, form: Form, cause: str, first_layer: str) -> list[Recipe]:
    job = Job(reference.model, form, NO_ONEDNN)
    return fixed(
        f"{cause}.reference", Case(Group.PLANTED, reference, job, (Expected((first_layer,), cause),))
    )


def _correct(model: str, form: Form, *settings: Kernels, warm_up_calls: int = 0) -> list[Recipe]:
    recipes = []
    for kernels in settings:
        changed = [
            f"{key}={value}" for key, value in asdict(kernels).items() if value != getattr(Kernels(), key)
        ]
        job = Job(model, form, kernels, warm_up_calls=warm_up_calls)
        name = "+".join(changed + ["warm-up"] * bool(warm_up_calls)).lower()
        recipes += fixed(name, Case(Group.CORRECT, Reference(model), job))
    return recipes


_BEFORE_THE_MODEL = [
    *_each("resnet18", "nn", m.BGR, m.NO_DIVISION, m.MISTYPED_DEVIATION, m.DECLARED_CHANNELS_FIRST),
    *_each("resnet18", "nn", m.WRONG_DTYPE, m.CROPPED, m.NEAREST_RESIZE, m.BUFFER_REUSED),
    *_each("resnet18", "scripted", m.NO_MEAN, m.WIDTH_FOR_HEIGHT, m.LETTERBOXED, m.BICUBIC_RESIZE),
    *_each("resnet50", "traced", m.BGR),
    *_each("vit", "nn", m.BGR),
    *_each("distilbert", "nn", m.INPUTS_EXCHANGED, m.TRUNCATED),
    *_each("minilm", "traced", m.INPUTS_EXCHANGED, m.OFFSET_IDS, m.BUFFER_REUSED),
    *_each("whisper", "nn", m.DECLARED_CHANNELS_FIRST, m.WRONG_DTYPE, m.BUFFER_REUSED),
    *_each("recurrent", "nn", m.OFFSET_IDS, m.WRONG_DTYPE),
    *_each("recurrent", "scripted", m.BUFFER_REUSED),
]

_TRAINING_MODE = [
    *_each("resnet18", "nn", m.everywhere("no-eval", "training-mode", "bn1")),
    *_each("resnet18", "traced", m.everywhere("exported-in-training", "training-mode", "bn1")),
    *_each("distilbert", "nn", m.everywhere("no-eval", "training-mode", "embeddings.dropout")),
    *_each("distilbert", "nn", m.UNREGISTERED_DROPOUT),
    *_each("recurrent", "nn", m.UNREGISTERED_DROPOUT),
    *_each("recurrent", "traced", m.everywhere("exported-in-training", "training-mode", "dropout")),
    *_faulty_reference(Reference("resnet18", training=True), "scripted", "training-mode", "bn1"),
    *_faulty_reference(Reference("recurrent", training=True), "nn", "training-mode", "dropout"),
]

_WEIGHTS = [
    *_each("resnet18", "nn", m.NOT_LOADED, m.BUFFER_NOT_LOADED, m.TRANSPOSED, m.FROM_ANOTHER_LAYER, m.SCALED),
    *_each("resnet18", "scripted", m.ROUNDED_TO_HALF),
    *_each("resnet18", "traced", m.STALE),
    *_each("resnet50", "nn", m.STALE, m.BUFFER_NOT_LOADED, m.ROUNDED_TO_HALF),
    *_each("resnet50", "scripted", m.FROM_ANOTHER_LAYER),
    *_each("vit", "nn", m.TRANSPOSED),
    *_each("distilbert", "nn", m.BIAS_NOT_LOADED, m.FROM_ANOTHER_LAYER, m.ROUNDED_TO_HALF),
    *_each("distilbert", "traced", m.TRANSPOSED),
    *_each("whisper", "nn", m.TRANSPOSED, m.NOT_LOADED, m.BIAS_NOT_LOADED, m.SCALED),
    *_each("whisper", "traced", m.STALE),
    *_each("recurrent", "nn", m.weights("not-loaded", r".*:(LSTM|GRU)", tensor="bias_hh_l0")),
    *_each("recurrent", "scripted", m.weights("stale", r".*:(LSTM|GRU)", 0.02, tensor="weight_hh_l0")),
]

_ARGUMENTS = [
    *_each("resnet18", "nn", m.EPS, m.STEM_PADDING, m.OUTPUT_DIM),
    *_each("resnet18", "traced", m.MOMENTUM_FOR_EPS, m.STEM_STRIDE),
    *_each("resnet50", "nn", m.MOMENTUM_FOR_EPS, m.POOL_PADDING),
    *_each("resnet50", "scripted", m.MOMENTUM_FOR_EPS),
    *_each("vit", "nn", m.ATTENTION_DIM, m.TANH_GELU),
    *_each("vit", "traced", m.ATTENTION_SCALE),
    *_each("distilbert", "nn", m.EPS, m.TANH_GELU, m.ATTENTION_SCALE, m.POSITION_OFFSET),
    *_each("bert", "traced", m.DEFAULT_EPS),
    *_each("whisper", "nn", m.EPS, m.ATTENTION_SCALE, m.CAUSAL, m.ALIGN_CORNERS),
    *_each("whisper", "traced", m.TANH_GELU),
    *_each("recurrent", "nn", m.TIME_FIRST, m.SLOPE, m.OUTPUT_DIM),
    *_each("recurrent", "scripted", m.TIME_FIRST),
    *_each("recurrent", "traced", m.SLOPE),
]

_OPERATORS = [
    *_each("resnet18", "nn", m.NO_RESIDUAL, m.NO_ACTIVATION, m.RELU_BEFORE_SUM, m.AVERAGE_POOL),
    *_each("resnet18", "nn", m.SIGMOID_FOR_SOFTMAX),
    *_each("resnet18", "scripted", m.SILU_FOR_RELU, m.RELU_BEFORE_SUM),
    *_each("resnet18", "traced", m.NO_BATCH_NORM),
    *_each("resnet50", "nn", m.NO_RESIDUAL, m.SILU_FOR_RELU),
    *_each("vit", "nn", m.NO_RESIDUAL),
    *_each("distilbert", "nn", m.NO_RESIDUAL, m.POOL_PADDING_TOO),
    *_each("distilbert", "traced", m.RELU_FOR_GELU),
    *_each("whisper", "nn", m.NO_RESIDUAL, m.RELU_FOR_GELU, m.NO_FINAL_NORM),
    *_each("whisper", "traced", m.NO_ACTIVATION),
    *_each("recurrent", "nn", m.RELU_AFTER_GRU, m.NO_LOGARITHM),
    *_each("recurrent", "traced", m.TRACED_BRANCH),
]

_LAYOUT = [
    *_each("vit", "nn", m.PATCHES_BY_VIEW),
    *_each("distilbert", "nn", m.SPLIT_BY_VIEW, m.MERGE_BY_VIEW),
    *_each("whisper", "nn", m.SPLIT_BY_VIEW, m.MERGE_BY_VIEW, m.FRAMES_BY_VIEW, m.OUTPUT_BY_VIEW),
    *_each("recurrent", "nn", m.REPEAT),
    *_each("whisper", "nn", m.RAW_READ),
    *_each("whisper", "traced", m.RAW_READ),
]

_NUMERICS = [
    # A floating-point input is converted before the first layer is, so the lower precision starts at either.
    *_other_dtype("resnet18", "scripted", BFLOAT16, m.INPUT, "conv1"),
    *_other_dtype("whisper", "nn", FLOAT16, m.INPUT, "conv1"),
    *_other_dtype("minilm", "traced", BFLOAT16, "embeddings.word_embeddings"),
    *_other_dtype("recurrent", "nn", BFLOAT16, "embedding"),
    *_each("resnet18", "nn", m.everywhere("autocast", "precision", "conv1")),
    *_faulty_reference(Reference("whisper", autocast=True), "nn", "precision", "conv1"),
    *_each("distilbert", "nn", m.MASK_TIMES_INFINITY, times=2),
    *_each("minilm", "traced", m.DIVISION_BY_ZERO),
    *_each("resnet18", "nn", m.kernel("batch-norm-kernel", m.BATCH_NORM, from_run=0)),
    *_each("resnet18", "scripted", m.kernel("batch-norm-kernel", m.BATCH_NORM, from_run=1)),
    *_each("whisper", "nn", m.kernel("layer-norm-kernel", m.LAYER_NORM, from_run=2)),
    *_each("minilm", "traced", m.kernel("gelu-kernel", m.GELU, from_run=1)),
    *_each("recurrent", "nn", m.kernel("layer-norm-kernel", m.LAYER_NORM, from_run=1)),
]

_CORRECT = [
    *_correct("resnet18", "nn", NO_ONEDNN, CHANNELS_LAST, SCALAR, BFLOAT16, FLOAT64),
    *_correct("resnet18", "scripted", replace(NO_ONEDNN, threads=1), FLOAT16),
    *_correct("resnet18", "scripted", CHANNELS_LAST, warm_up_calls=2),
    *_correct("resnet18", "traced", NO_ONEDNN, replace(SCALAR, channels_last=True)),
    *_correct("resnet50", "nn", NO_ONEDNN, CHANNELS_LAST, BFLOAT16),
    *_correct("resnet50", "scripted", NO_ONEDNN),
    *_correct("resnet50", "traced", CHANNELS_LAST),
    *_correct("vit", "nn", NO_ONEDNN),
    *_correct("vit", "traced", SCALAR),
    *_correct("distilbert", "nn", ONE_THREAD, SCALAR, BFLOAT16),
    *_correct("distilbert", "traced", NO_FLASH),
    *_correct("minilm", "traced", SCALAR, FLOAT16),
    *_correct("minilm", "traced", NO_FLASH, warm_up_calls=2),
    *_correct("bert", "traced", SCALAR),
    *_correct("whisper", "nn", NO_ONEDNN, NO_FLASH, BFLOAT16, FLOAT64),
    *_correct("whisper", "nn", SCALAR, warm_up_calls=1),
    *_correct("whisper", "traced", NO_ONEDNN, SCALAR),
    *_correct("recurrent", "nn", NO_ONEDNN, BFLOAT16),
    *_correct("recurrent", "scripted", SCALAR),
    *_correct("recurrent", "traced", NO_ONEDNN, warm_up_calls=3),
]


def _several(model: str, form: Form, *mistakes: m.Mistake) -> list[Recipe]:
    return planted(model, form, *mistakes, group=Group.SEVERAL)


def _beneath(model: str, form: Form, mistake: m.Mistake) -> list[Recipe]:
    return planted(model, form, mistake, group=Group.BENEATH, kernels=BFLOAT16)


# Each program's three mistakes are kept to separate stages, so that none hides another.
_HARD = [
    *_several(
        "resnet18",
        "nn",
        m.BGR,
        m.MOMENTUM_FOR_EPS.at(r"layer2.*:BatchNorm2d"),
        m.NO_RESIDUAL.at(r"layer4\.\d:.*"),
    ),
    *_several(
        "resnet50",
        "scripted",
        m.STALE.at(r"layer1.*:Conv2d"),
        m.MOMENTUM_FOR_EPS.at(r"layer2.*:BatchNorm2d"),
        m.SILU_FOR_RELU.at(r"layer4.*:ReLU"),
    ),
    *_several(
        "distilbert",
        "nn",
        m.POSITION_OFFSET,
        m.TRANSPOSED.at(r".*\.[12]\..*_lin:Linear"),
        m.TANH_GELU.at(r".*\.[345]\..*:GELUActivation"),
    ),
    *_several(
        "whisper",
        "nn",
        m.SCALED.at(r"layers\.[01]\..*:Linear"),
        m.MERGE_BY_VIEW.at(r"layers\.[23]\.self_attn:.*"),
        m.ALIGN_CORNERS,
    ),
    *_beneath("resnet18", "nn", m.NO_RESIDUAL),
    *_beneath("whisper", "nn", m.TRANSPOSED),
    *_beneath("recurrent", "scripted", m.TIME_FIRST),
    # In any other layer, BERT's outlier activations carry some value's error past 1e-4.
    *planted(
        "bert", "traced", m.DEFAULT_EPS.at(r"encoder\.layer\.11\.output\.LayerNorm:.*"), group=Group.SUBTLE
    ),
]

RECIPES = [
    *_BEFORE_THE_MODEL,
    *_TRAINING_MODE,
    *_WEIGHTS,
    *_ARGUMENTS,
    *_OPERATORS,
    *_LAYOUT,
    *_NUMERICS,
    *_CORRECT,
    *_HARD,
]

_QUICK = [
    "planted-resnet18-nn-input-channel-order.*",
    "planted-resnet18-scripted-input-scale.*",
    "planted-whisper-nn-input-layout.*",
    "planted-recurrent-nn-input-dtype.*",
    "planted-minilm-traced-input-order.*",
    "planted-resnet18-nn-input-shape.*",
    "planted-recurrent-nn-input-values.*",
    "planted-recurrent-scripted-stale-memory.*",
    "planted-resnet18-nn-training-mode.*",
    "planted-whisper-nn-weights.transposed.*",
    "planted-resnet18-traced-argument.eps",
    "planted-whisper-nn-operator.no-residual",
    "planted-recurrent-nn-layout.*",
    "planted-recurrent-nn-precision.*",
    "planted-minilm-traced-non-finite.*",
    "planted-recurrent-nn-kernel.*",
    "planted-whisper-nn-raw-read.*",
    "correct-resnet18-nn-onednn=false",
    "correct-whisper-nn-dtype=bfloat16",
    "correct-recurrent-scripted-*",
    "several-resnet18-*",
    "beneath-recurrent-*",
]


def select(quick: bool = False, only: str = "", device: str = "cpu") -> list[Recipe]:
    """`only` is a glob, which may match any part of a name."""
    patterns = _QUICK if quick else ["*"]
    return [
        recipe
        for recipe in RECIPES
        if fnmatch(recipe.name, f"*{only}*")
        and any(fnmatch(recipe.name, pattern) for pattern in patterns)
        and recipe.name.split("-")[1] in MODELS
        and (device == "cpu" or "-kernel" not in recipe.name)  # the wrong kernels are the CPU's
    ]
