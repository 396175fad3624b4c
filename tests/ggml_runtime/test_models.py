"""Correct conversions match, through all that llama.cpp does in its own way."""

import re

import pytest
import torch
from product import faults, succeed

from .converting import converted
from .faults import changed
from .models import ALLOWED, PROMPT, SETTINGS, STEPS, generate, installed, llama_command, seeded


def causes(report):
    return [warning["cause"] for warning in report["warnings"]]


@pytest.mark.parametrize("name", sorted(SETTINGS.keys() - {"mistral", "wide"}))
def test_an_architecture_matches(tool, traces, name):
    report = tool.compare(*traces(name), "--allow", "precision")
    assert (report["verdict"], causes(report)) == ("match", ["precision"])


@pytest.mark.parametrize(
    "case",
    [
        "llama F16",
        "llama BF16 unfused",
        "llama Q4_0 warm-up",
        "llama Q8_0 batches",
        "llama F32 q8-cache",
        "gpt2 Q8_0 unfused batches warm-up",
        "gemma3 Q8_0 unfused",
    ],
)
def test_a_way_of_running_matches(tool, traces, case):
    assert tool.compare(*traces(*case.split()), *ALLOWED)["verdict"] == "match"


@pytest.mark.parametrize("options", [[], ["unfused", "batches"]])
def test_an_older_release_matches(tool, traces, options):
    report = tool.compare(*traces("llama", "Q4_0", *options, program="older_llama_host"), *ALLOWED)
    assert report["verdict"] == "match"


def test_a_model_that_rounds_nothing_needs_no_flag(tool, traces):
    report = tool.compare(*traces("llama", "F32", "unfused", "f32-cache"))
    assert (report["verdict"], report["warnings"]) == ("match", [])


def test_rounding_is_a_finding_until_it_is_allowed_and_comes_after_a_mistake(tool, traces):
    pair = traces("llama", "Q8_0", plant=changed("blk.2.ffn_norm.weight", lambda gain: gain + 1))
    assert [cause for _, cause in faults(tool.compare(*pair))] == ["weights", "quantization", "precision"]
    assert [cause for _, cause in faults(tool.compare(*pair, "--allow", "precision"))] == [
        "weights",
        "quantization",
    ]


@pytest.mark.parametrize("kind", ["Q4_K_M", "Q2_K", "IQ3_S"])
def test_a_file_from_llama_quantize_matches(tool, reference_of, port, tmp_path, kind):
    model, reference = reference_of("wide")
    succeed(
        installed("llama-quantize"),
        converted(model).write(tmp_path / "f16.gguf", "F16"),
        tmp_path / "q.gguf",
        kind,
    )
    assert tool.compare(reference, port(*llama_command(tmp_path / "q.gguf")), *ALLOWED)["verdict"] == "match"


def test_a_product_that_overflows_float16_does_not_match(tool, record, port, tmp_path):
    model = seeded("llama")
    with torch.no_grad():
        model.model.layers[1].mlp.up_proj.weight *= 1e5
        model.model.layers[1].mlp.down_proj.weight *= 1e-2
    file = converted(model).write(tmp_path / "model.gguf", "F16")
    report = tool.compare(record(lambda: generate(model)), port(*llama_command(file)), *ALLOWED)
    assert faults(report)[0] == ("model.layers.1.mlp.down_proj", "non-finite")


@pytest.mark.parametrize(
    ("prompt", "says"),
    [
        ([1, *PROMPT], r"adds \[1\] at the start"),
        (PROMPT[1:], r"lacks \[5\] at the start"),
        ([*PROMPT, 2], r"adds \[2\] at the end"),
        ([*PROMPT[:3], 7, *PROMPT[4:]], r"from position 3 on your program has \[7\] and the reference \[8\]"),
        ([1, 2, *PROMPT, 3], r"13 tokens here, 10 in the reference"),
    ],
)
def test_other_token_ids_are_the_one_finding(tool, traces, prompt, says):
    report = tool.compare(*traces("llama", "Q8_0", "warm-up", prompt=prompt, steps=[*STEPS, 4, 4]), *ALLOWED)
    assert faults(report) == [("<input>", "input-values")]
    assert re.search(says, report["findings"][0]["message"])


@pytest.mark.parametrize("kind", ["F32", "Q4_0"])
def test_a_fork_is_open_and_its_advice_closes_it(tool, traces, reference_of, record, kind):
    reference, candidate = traces("llama", kind, steps=[STEPS[0], 99, 3])
    report = tool.compare(reference, candidate, *ALLOWED)
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])
    text = tool("compare", reference, candidate, *ALLOWED).stdout.splitlines()[0]
    assert "tokens = [40, 99, 3]" in text
    names = {"tokens": [40, 99, 3], "prompt_length": len(PROMPT)}
    forced = eval(re.search(r"prefix_allowed_tokens_fn=(.*) to generate", text)[1], names)
    model, _ = reference_of("llama")
    again = record(
        lambda: model.generate(torch.tensor([PROMPT]), max_new_tokens=4, prefix_allowed_tokens_fn=forced)
    )
    assert tool.compare(again, candidate, *ALLOWED)["verdict"] == "match"


def test_a_reference_may_take_all_the_tokens_in_one_call(tool, traces, reference_of, record):
    model, _ = reference_of("llama")
    _, candidate = traces("llama", "Q8_0", steps=[])
    assert (
        tool.compare(record(lambda: model(torch.tensor([PROMPT]))), candidate, *ALLOWED)["verdict"] == "match"
    )


def test_a_trace_without_some_values_does_not_match(tool, reference_of, port, tmp_path):
    model, reference = reference_of("llama")
    command = llama_command(converted(model).write(tmp_path / "model.gguf", "Q8_0"))
    assert (
        tool.compare(reference, port(*command, flags=["--modules", "*-1"]), *ALLOWED)["verdict"]
        == "inconclusive"
    )
