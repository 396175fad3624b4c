"""The reference models."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from torch import nn

from .recurrent import seeded_tagger

SPEECH_FRAMES = 200
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class ModelSpec:
    task: str
    load: Callable[[], nn.Module]
    image_size: tuple[int, int] = (96, 128)
    mean: tuple[float, ...] = IMAGENET_MEAN
    deviation: tuple[float, ...] = IMAGENET_DEVIATION
    token_types: bool = False


def _timm(name: str) -> nn.Module:
    import timm  # Imported late, like transformers: each takes seconds, and many runs need only one.

    return timm.create_model(name, pretrained=True)


def _transformers(class_name: str, name: str, **options: object) -> nn.Module:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, class_name).from_pretrained(name, **options)


def _whisper_encoder() -> nn.Module:
    """Cuts the position table from thirty seconds of audio to two, which makes a call far cheaper."""
    encoder = _transformers("WhisperModel", "openai/whisper-tiny").encoder
    positions = SPEECH_FRAMES // 2
    encoder.embed_positions = nn.Embedding.from_pretrained(encoder.embed_positions.weight[:positions].clone())
    encoder.config.max_source_positions = positions
    return encoder


_vit = partial(_transformers, "ViTForImageClassification", attn_implementation="eager")
_bert = partial(_transformers, "BertModel", add_pooling_layer=False)

MODELS = {
    "resnet18": ModelSpec("image", partial(_timm, "resnet18.a1_in1k")),
    "resnet50": ModelSpec("image", partial(_timm, "resnet50.a1_in1k")),
    "vit": ModelSpec(
        "image",
        partial(_vit, "google/vit-base-patch16-224"),
        image_size=(224, 224),
        mean=(0.5,) * 3,
        deviation=(0.5,) * 3,
    ),
    "distilbert": ModelSpec(
        "sentences", partial(_transformers, "DistilBertModel", "distilbert/distilbert-base-uncased")
    ),
    "minilm": ModelSpec(
        "sentences", partial(_bert, "sentence-transformers/all-MiniLM-L6-v2"), token_types=True
    ),
    "bert": ModelSpec("sentences", partial(_bert, "google-bert/bert-base-uncased"), token_types=True),
    "whisper": ModelSpec("speech", _whisper_encoder),
    "recurrent": ModelSpec("tokens", seeded_tagger),
}


def use_seeded_models() -> None:
    """Leaves those that need nothing but PyTorch."""
    from benchmarks._seeded import resnet

    seeded = {f"resnet{depth}": ModelSpec("image", partial(resnet, depth)) for depth in (18, 50)}
    seeded["recurrent"] = MODELS["recurrent"]
    MODELS.clear()
    MODELS.update(seeded)


@cache
def load_model(name: str) -> nn.Module:
    """The model in eval mode. It is shared, so copy it before changing it."""
    return MODELS[name].load().eval().requires_grad_(False)


def weighted_layers(name: str) -> list[str]:
    """The names of the modules that have a parameter called `weight`."""
    modules = load_model(name).named_modules()
    return [layer for layer, module in modules if isinstance(getattr(module, "weight", None), nn.Parameter)]
