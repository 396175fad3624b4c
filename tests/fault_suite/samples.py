"""Seeded raw inputs, as a decoder or tokenizer would hand them over, and the mistakes made at that stage."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from PIL import Image

from .job import Fault
from .models import MODELS, SPEECH_FRAMES, ModelSpec
from .recurrent import VOCABULARY

Sample = dict[str, np.ndarray]

# One for each call, and one for warm-up calls and reused buffers.
SAMPLE_NAMES = ("0", "1", "2", "spare")
_CLS, _SEP = 101, 102
_TOKENS, _SHORT_SENTENCE = 16, 11
_MEL_BINS = 80


def _texture(random: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Noise around 0 whose power falls with frequency, as in photographs and spectrograms."""
    total = np.zeros((height, width), np.float32)
    for cells in (3, 8, 24, 64):
        coarse = Image.fromarray(random.standard_normal((cells, cells), dtype=np.float32))
        total += np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC)) / cells**0.5
    return total


def _image(spec: ModelSpec, random: np.random.Generator, resample: Image.Resampling) -> Sample:
    height, width = spec.image_size
    channels = np.stack([_texture(random, 3 * height, 3 * width) for _ in range(3)], axis=-1)
    photograph = Image.fromarray((120 + 70 * channels).clip(0, 255).astype(np.uint8))
    return {"image": np.array(photograph.resize((width, height), resample))}


def _sentences(spec: ModelSpec, random: np.random.Generator) -> Sample:
    ids = random.integers(2000, 8000, (2, _TOKENS))
    ids[:, 0] = _CLS
    ids[0, -1] = ids[1, _SHORT_SENTENCE - 1] = _SEP
    ids[1, _SHORT_SENTENCE:] = 0
    mask = (ids != 0).astype(np.int64)
    if not spec.token_types:
        return {"ids": ids, "mask": mask}
    return {"ids": ids, "mask": mask, "types": mask * (np.arange(_TOKENS) >= 6)}


def _tokens(random: np.random.Generator) -> Sample:
    ids = random.integers(1, VOCABULARY - 1, (2, _TOKENS))
    ids[1, _SHORT_SENTENCE:] = 0
    return {"ids": ids}


def make_sample(model: str, name: str, resample: Image.Resampling = Image.Resampling.BILINEAR) -> Sample:
    spec = MODELS[model]
    random = np.random.default_rng(SAMPLE_NAMES.index(name))
    if spec.task == "image":
        return _image(spec, random, resample)
    if spec.task == "sentences":
        return _sentences(spec, random)
    if spec.task == "tokens":
        return _tokens(random)
    return {"frames": 0.5 * _texture(random, SPEECH_FRAMES, _MEL_BINS)}


def _cropped(model: str, name: str) -> Sample:
    return {"image": make_sample(model, name)["image"][8:-8, 16:-16]}


def _letterboxed(model: str, name: str) -> Sample:
    image = make_sample(model, name)["image"]
    return {"image": np.pad(image, ((16, 16), (0, 0), (0, 0)), constant_values=114)}


def _truncated(model: str, name: str) -> Sample:
    return {field: values[:, :-3] for field, values in make_sample(model, name).items()}


def _offset_ids(model: str, name: str) -> Sample:
    sample = make_sample(model, name)
    return {**sample, "ids": sample["ids"] + (sample["ids"] != 0)}


SAMPLE_FAULTS: dict[str, Callable[[str, str], Sample]] = {
    "nearest-resize": lambda model, name: make_sample(model, name, Image.Resampling.NEAREST),
    "bicubic-resize": lambda model, name: make_sample(model, name, Image.Resampling.BICUBIC),
    "cropped": _cropped,
    "letterboxed": _letterboxed,
    "truncated": _truncated,
    "offset-ids": _offset_ids,
}


def sample_arrays(model: str, faults: list[Fault]) -> dict[str, np.ndarray]:
    """Every sample, under the names by which the C++ program looks them up."""
    if len(faults) > 1:
        raise ValueError(f"a job can have only one fault in its samples, not {faults}")
    make = SAMPLE_FAULTS[faults[0].kind] if faults else make_sample
    return {
        f"{name}.{field}": np.ascontiguousarray(values)
        for name in SAMPLE_NAMES
        for field, values in make(model, name).items()
    }
