"""Correct programs that the contract must not leave in doubt."""

import decoders
import pytest
import torch
from networks import Apply, seeded
from product import faults
from small_programs import Net, X, assert_match, base
from torch import nn
from torch.nn import functional


def test_a_model_needs_no_weights(judge):
    def program(function):
        return lambda: Apply(function)(X.sigmoid())

    assert_match(judge(program(functional.silu), program(lambda x: x * x.sigmoid())))
    assert faults(judge(program(functional.silu), program(lambda x: x * x.tanh()))) == [("", "operator")]


@pytest.mark.parametrize(
    "transform",
    [
        torch.vmap,
        lambda net: torch.vmap(torch.vmap(net), in_dims=1),
        lambda net: torch.func.grad(lambda x: net(x).square().sum()),
        lambda net: torch.vmap(torch.func.grad(lambda x: net(x).square().sum())),
    ],
)
def test_function_transforms_are_seen_through(judge, transform):
    model, wrong = seeded(Net, base), seeded(Net, base)
    wrong.b.weight.data *= 1.01
    assert_match(judge(lambda: transform(model)(X), lambda: transform(model)(X)))
    assert faults(judge(lambda: transform(model)(X), lambda: transform(wrong)(X))) == [("b", "weights")]


def test_a_model_with_no_weights_may_be_part_of_another(judge):
    model, last = seeded(Net, base), Apply(lambda y: y.softmax(-1).cumsum(-1))
    assert_match(judge(lambda: last(model(X)), lambda: nn.Sequential(model, last)(X)))


def test_vmap_matches_a_batch(judge):
    model = seeded(Net, base)
    assert_match(judge(lambda: torch.vmap(model)(X), lambda: model(X)))


@pytest.mark.parametrize(
    ("dtype", "use_cache"), [(torch.float32, True), (torch.float64, True), (torch.float32, False)]
)
def test_t5_keeps_its_cache_under_beam_search(judge, dtype, use_cache):
    from transformers import T5Config, T5ForConditionalGeneration

    config = T5Config(
        vocab_size=50, d_model=16, d_kv=8, d_ff=32, num_layers=2, num_heads=2, decoder_start_token_id=0
    )
    model, port = (seeded(T5ForConditionalGeneration, config) for _ in range(2))
    port.to(dtype)
    prompt = torch.tensor([[5, 9, 13, 2, 7, 1]])

    def program(of):
        return lambda: of.generate(
            prompt, num_beams=3, max_new_tokens=5, min_new_tokens=5, use_cache=use_cache or of is model
        )

    assert_match(judge(program(model), program(port)))
    port.decoder.block[1].layer[1].EncDecAttention.v.weight.data *= 1.001
    assert faults(judge(program(model), program(port))) == [
        ("decoder.block.1.layer.1.EncDecAttention.v", "weights")
    ]


@pytest.fixture(scope="module")
def gpt2():
    return decoders.seeded("gpt2")


def test_the_last_token_will_do_and_no_other(judge, gpt2):
    prompt = torch.tensor([decoders.PROMPT])

    def returning(token):
        port = nn.Sequential(Apply(lambda ids: gpt2(ids).logits[:, token]))
        return lambda: port(prompt)

    assert_match(judge(lambda: gpt2(prompt), returning(-1)))
    assert faults(judge(lambda: gpt2(prompt), returning(0))) != []
    assert_match(judge(lambda: gpt2(prompt).logits[:, 0], returning(0)))


@pytest.mark.parametrize(
    "options", [{"use_cache": False}, {"cache_implementation": "static", "disable_compile": True}]
)
def test_a_cache_may_be_kept_in_another_way(judge, gpt2, options):
    def program(**options):
        return lambda: gpt2.generate(torch.tensor([decoders.PROMPT]), max_new_tokens=3, **options)

    assert_match(judge(program(), program(**options)))
