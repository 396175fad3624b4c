"""Tensors of every dtype and of awkward shapes, and ways to check that they survive a file."""

import torch

NUMPY_DTYPES = [
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
]
FLOAT8_DTYPES = ["float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz"]
DTYPES = [*NUMPY_DTYPES, "bfloat16", *FLOAT8_DTYPES, "float8_e8m0fnu", "complex32"]


def random_bits(dtype_name, shape=(3, 4, 5)):
    """Any bit pattern: NaNs with payloads, infinities, subnormals and the extreme integers can all occur."""
    dtype = getattr(torch, dtype_name)
    generator = torch.Generator().manual_seed(DTYPES.index(dtype_name))
    high = 2 if dtype == torch.bool else 256
    raw = torch.randint(
        high, (*shape[:-1], shape[-1] * dtype.itemsize), generator=generator, dtype=torch.uint8
    )
    return raw.view(dtype)


def of_dtypes(names):
    return {name: random_bits(name) for name in names}


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def awkward():
    base = normal(4, 5, 6)
    return {
        "scalar": base[1, 2, 3],
        "empty": base[:, :0],
        "permuted": base.permute(2, 0, 1),
        "sliced": base[1:, ::2, 3],
        "expanded": base[0, 0].expand(3, 6),
        "conjugated": torch.complex(base[0], base[1]).conj(),
    }


def bits(tensor):
    flat = (
        tensor.detach().resolve_conj().resolve_neg().reshape(-1).clone(memory_format=torch.contiguous_format)
    )
    return str(tensor.dtype), tuple(tensor.shape), flat.view(torch.uint8).tolist() if flat.numel() else []


def assert_same_bits(found, expected):
    assert sorted(found) == sorted(expected)
    for name, tensor in expected.items():
        assert bits(found[name]) == bits(tensor), name


def read_all(path):
    import layerdiff

    opened = layerdiff.open(path)
    return {name: opened.torch(name) for name in opened}
