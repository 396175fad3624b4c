"""Decoders written as plain tensor code in many idioms, against transformers' `generate`."""

import functools

import decoders
import pytest
import torch
from product import faults

TOKENS = 4
STYLES = [
    "warm-up fused transposed last-token",
    "builtin concatenate",
    "rows einsum whole-cache tokens-first",
    "fused interleaved columns",
    "each-head warm-up rows",
    "one-by-one rows",
    "no-cache fused",
]
GPT2, LLAMA = "transformer.h.1", "model.layers.1"


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """A model's weights, and a trace of it."""
    import layerdiff

    @functools.cache
    def recorded(family, attention="sdpa"):
        model = decoders.seeded(family, attention)
        with layerdiff.record(tmp_path_factory.mktemp(family) / "trace") as trace:
            decoders.generate(model, TOKENS)
        return model.state_dict(), trace

    return recorded


@pytest.fixture
def report_for(tool, record, reference):
    def compare(family, style, mistake=None, block=None, attention="sdpa"):
        state, trace = reference(family, attention)
        return tool.compare(
            trace, record(lambda: decoders.PORTS[family](state, style, mistake, block).generate(TOKENS))
        )

    return compare


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("family", "attention"), [("gpt2", "eager"), ("llama", "sdpa")])
def test_a_correct_port_matches_at_every_step(report_for, family, attention, style):
    report = report_for(family, style, attention=attention)
    assert (report["verdict"], report["findings"], report["warnings"]) == ("match", [], [])
    assert [output["run"] for output in report["outputs"]] == list(range(TOKENS))
    assert report["coverage"]["compared"] >= 0.9 * report["coverage"]["reference"]
    assert any("skipped as warm-up" in note for note in report["notes"]) == ("warm-up" in style)


@pytest.mark.parametrize(
    ("family", "style", "mistake", "module", "cause", "step"),
    [
        ("gpt2", 0, "k-for-v", f"{GPT2}.attn.c_attn", "weights", "prefill"),
        ("gpt2", 0, "skipped", GPT2, "operator", "prefill"),
        ("gpt2", 1, "merge", f"{GPT2}.attn", "layout", "prefill"),
        ("gpt2", 1, "activation", f"{GPT2}.mlp.act", "operator", "prefill"),
        ("gpt2", 2, "mask", f"{GPT2}.attn", "argument", "prefill"),
        ("gpt2", 3, "stale-k", f"{GPT2}.attn.c_attn", "weights", "prefill"),
        ("gpt2", 4, "decode-slot", f"{GPT2}.attn", "argument", "decode step 1"),
        ("gpt2", 6, "scale", f"{GPT2}.attn", "argument", "prefill"),
        ("llama", 0, "no-gain", f"{LLAMA}.post_attention_layernorm", "weights", "prefill"),
        ("llama", 0, "stale-k", f"{LLAMA}.self_attn.k_proj", "weights", "prefill"),
        ("llama", 1, "gate-for-up", f"{LLAMA}.mlp.gate_proj", "weights", "prefill"),
        ("llama", 2, "no-rotation", f"{LLAMA}.self_attn", "operator", "prefill"),
        ("llama", 3, "pairing", f"{LLAMA}.self_attn.q_proj", "weights", "prefill"),
        ("llama", 3, "decode-length", f"{LLAMA}.self_attn", "argument", "decode step 1"),
        ("llama", 4, "exchanged", f"{LLAMA}.mlp.down_proj", "weights", "prefill"),
        ("llama", 5, "scale", f"{LLAMA}.self_attn", "argument", "prefill"),
    ],
)
def test_a_mistake_is_found_at_its_module_and_step(report_for, family, style, mistake, module, cause, step):
    report = report_for(family, STYLES[style], mistake, 1)
    assert faults(report) == [(module, cause)]
    assert report["findings"][0]["step"] == step


def test_a_scale_folded_into_the_first_layer_hides_no_step(report_for):
    report = report_for("llama", "folded-scale")
    assert (report["verdict"], [output["run"] for output in report["outputs"]]) == (
        "match",
        list(range(TOKENS)),
    )


def test_a_mask_that_is_wrong_in_one_layer_is_blamed_there(report_for):
    assert faults(report_for("gpt2", "", "mask", 1, "eager")) == [(f"{GPT2}.attn", "argument")]


def test_a_mistake_in_every_block_is_one_finding(report_for):
    (finding,) = report_for("gpt2", "", "scale", attention="eager")["findings"]
    assert finding["layers"] == [f"transformer.h.{block}.attn" for block in range(decoders.BLOCKS)]


def test_a_weight_that_is_used_twice_is_named(report_for):
    (finding,) = report_for("llama", "fused", "twice", 1)["findings"]
    assert "model.layers.0.self_attn.o_proj.weight, which is thus used twice" in finding["message"]


@pytest.mark.parametrize("mistake", ["tokens", "decode-choice"])
def test_other_tokens_are_a_fault_of_the_input(report_for, mistake):
    assert faults(report_for("llama", "rows", mistake)) == [("<input>", "input-values")]


def test_the_comparison_stops_where_the_tokens_fork(report_for):
    report = report_for("llama", "", "softmax-dim", 1)
    assert [output["run"] for output in report["outputs"]] == [0]
    assert any(note.startswith("the tokens fork at decode step 1") for note in report["notes"])
    # It lies far into a long rewritten stretch.
    assert {"reference": "", "candidate": "softmax(input=float32[6,5,5], dim=-2)"} in report["findings"][0][
        "difference"
    ]


def test_sampled_tokens_are_no_fault_and_no_match(judge):
    model = decoders.seeded("gpt2")
    report = judge(
        lambda: model.generate(
            torch.tensor([decoders.PROMPT]), max_new_tokens=TOKENS, do_sample=True, temperature=9.0
        ),
        lambda: decoders.Gpt2(model.state_dict()).generate(TOKENS),
    )
    assert (report["verdict"], [warning["cause"] for warning in report["warnings"]]) == (
        "inconclusive",
        ["random"],
    )


def test_a_reference_with_no_cache_matches_a_port_with_one(judge):
    model = decoders.seeded("llama")

    def report_for(mistake):
        port = decoders.Llama(model.state_dict(), "", mistake, 1)
        return judge(lambda: decoders.generate(model, TOKENS, use_cache=False), lambda: port.generate(TOKENS))

    assert report_for(None)["verdict"] == "match"
    assert [(f["module"], f["run"]) for f in report_for("decode-length")["findings"]] == [
        (f"{LLAMA}.self_attn", 1)
    ]
