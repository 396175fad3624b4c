"""The codec against zstd, Blosc2 and ZipNN: one thread, and the same pieces of real tensors."""

from __future__ import annotations

import ctypes
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import blosc2
import torch
import zstandard
from zipnn import ZipNN

from ._harness import Table, alternate
from ._models import Workload, bert, resnet50

PIECE_BYTES = 1 << 20
DTYPE_CODES = {
    torch.float16: 5,
    torch.float32: 6,
    torch.float64: 7,
    torch.bfloat16: 15,
    torch.float8_e4m3fn: 24,
}


class Codec(NamedTuple):
    """`compress` gives the stored size and what `decompress` takes."""

    compress: Callable[[bytes], tuple[int, Any]]
    decompress: Callable[[Any], Any]


def layerdiff_codec(dtype: torch.dtype) -> Codec:
    build = Path(str(shutil.which("layerdiff"))).parent.parent
    driver = ctypes.CDLL(str(build / "recorder" / "libcodec_driver.so"))
    buffer = ctypes.create_string_buffer(PIECE_BYTES)
    size_t = ctypes.c_size_t

    # Like the peers, both return new bytes, which costs a copy that recording does not make.
    def compress(raw: bytes) -> tuple[int, Any]:
        method = ctypes.c_int()
        size = driver.compress_piece(raw, size_t(len(raw)), DTYPE_CODES[dtype], buffer, ctypes.byref(method))
        return size, (method, ctypes.string_at(buffer, size), len(raw))

    def decompress(piece: Any) -> bytes:
        method, stored, size = piece
        driver.decompress_piece(method, stored, size_t(len(stored)), buffer, size_t(size))
        return ctypes.string_at(buffer, size)

    return Codec(compress, decompress)


def peer(compress: Callable[[bytes], Any], decompress: Callable[[Any], Any]) -> Codec:
    return Codec(lambda raw: (len(stored := compress(raw)), stored), decompress)


def codecs(dtype: torch.dtype) -> dict[str, Codec]:
    def blosc(codec: Any) -> Codec:
        options = {"codec": codec, "clevel": 1, "typesize": dtype.itemsize, "nthreads": 1}
        return peer(partial(blosc2.compress2, **options), partial(blosc2.decompress2, nthreads=1))

    found = {
        "layerdiff": layerdiff_codec(dtype),
        "zstd -1": peer(zstandard.ZstdCompressor(1).compress, zstandard.ZstdDecompressor().decompress),
        "Blosc2 zstd": blosc(blosc2.Codec.ZSTD),
        "Blosc2 LZ4": blosc(blosc2.Codec.LZ4),
    }
    if dtype != torch.float64:  # which ZipNN does not take
        zipnn = ZipNN(bytearray_dtype=str(dtype).removeprefix("torch."), threads=1)
        # It reorders the bits of its input in place.
        found["ZipNN"] = peer(lambda raw: zipnn.compress(bytearray(raw)), zipnn.decompress)
    return found


def activations(workload: Workload) -> list[torch.Tensor]:
    model, make_input = workload
    outputs: list[torch.Tensor] = []
    leaves = [module for module in model.modules() if not any(module.children())]
    hooks = [leaf.register_forward_hook(lambda _, __, out: outputs.append(out.clone())) for leaf in leaves]
    model(make_input(1))
    for hook in hooks:
        hook.remove()
    return outputs


def pieces_of(tensors: list[torch.Tensor], dtype: torch.dtype, sample_bytes: int) -> list[bytes]:
    """Cut as a trace cuts them, and thinned out evenly."""
    size = PIECE_BYTES // dtype.itemsize
    pieces = [piece for tensor in tensors for piece in torch.split(tensor.flatten(), size)]
    step = 1 + sum(piece.numel() for piece in pieces) * dtype.itemsize // sample_bytes
    return [piece.to(dtype).view(torch.uint8).numpy().tobytes() for piece in pieces[::step]]


def apply(action: Callable[[Any], object], items: list[Any]) -> None:
    for item in items:
        action(item)


def figures(pieces: list[bytes], dtype: torch.dtype) -> dict[str, str]:
    sides = codecs(dtype)
    total = sum(map(len, pieces))
    sizes, unpackers = {}, {}
    for name, codec in sides.items():
        lengths, stored = zip(*map(codec.compress, pieces))
        if any(bytes(codec.decompress(piece)) != raw for piece, raw in zip(stored, pieces)):
            raise RuntimeError(f"{name} does not restore its input")
        sizes[name], unpackers[name] = sum(lengths), partial(apply, codec.decompress, list(stored))
    packing = alternate({name: partial(apply, codec.compress, pieces) for name, codec in sides.items()}, 5)
    unpacking = alternate(unpackers, 5)
    return {
        name: f"{size / total:.3f}, {total / packing[name] / 1e9:.1f}, {total / unpacking[name] / 1e9:.1f}"
        for name, size in sizes.items()
    }


def run(scratch: Path, full: bool) -> Iterator[Table]:
    torch.manual_seed(0)
    language = bert()
    vision, text = activations(resnet50()), activations(language)
    weights = [weight.data for weight in language[0].parameters()]
    samples = [
        ("ResNet-50 activations", vision, torch.float32),
        ("BERT activations", text, torch.float32),
        ("BERT weights", weights, torch.float32),
        ("ResNet-50 activations", vision, torch.float16),
        ("BERT activations", text, torch.bfloat16),
        ("BERT activations", text, torch.float8_e4m3fn),
        ("BERT weights, widened", weights, torch.float64),
    ]
    names = list(codecs(torch.float32))
    rows = []
    for title, tensors, dtype in samples:
        cells = figures(pieces_of(tensors, dtype, (48 if full else 8) << 20), dtype)
        rows.append([title, str(dtype).removeprefix("torch."), *(cells.get(name, "") for name in names)])
    note = "Each cell has the share of the bytes that is left, and GB/s to compress and to decompress."
    yield Table("Codec", ["Values", "dtype", *names], rows, note)
