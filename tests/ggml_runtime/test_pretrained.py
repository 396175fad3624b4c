"""Pretrained models, converted here and run by llama.cpp's and whisper.cpp's own programs."""

import wave

import numpy as np
import pytest
import torch
import transformers
from product import faults, succeed

from .converting import converted, vocabulary_of
from .faults import FAULTS
from .models import ALLOWED, generate, installed, llama_command
from .whispering import transcribe, whisper_command, whisper_tensors, write_whisper

pytestmark = pytest.mark.slow

TEXT = "The capital of France is Paris, and the capital of Germany is"
MODELS = {"HuggingFaceTB/SmolLM2-135M": "smollm", "openai-community/gpt2": "gpt-2"}


class Job:
    def __init__(self, name, directory):
        import layerdiff

        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        prompt = tokenizer(TEXT).input_ids
        steps = self.model.generate(torch.tensor([prompt]), max_new_tokens=16, do_sample=False)[
            0, len(prompt) :
        ]
        self.tokens = {"prompt": prompt, "steps": steps.tolist()}
        with torch.no_grad(), layerdiff.record(directory / "reference") as self.reference:
            generate(self.model, **self.tokens)
        conversion = converted(self.model)
        conversion.tokenizer = vocabulary_of(tokenizer, MODELS[name])
        self.file = conversion.write(directory / "F32.gguf")

    def quantised(self, kind):
        path = self.file.with_stem(kind)
        if not path.exists():
            succeed(installed("llama-quantize"), self.file, path, kind)
        return path


@pytest.fixture(scope="module", params=MODELS)
def job(request, tmp_path_factory):
    return Job(request.param, tmp_path_factory.mktemp("pretrained"))


@pytest.mark.parametrize("kind", ["F32", "F16", "Q8_0", "Q4_0", "Q4_K_M"])
def test_a_prompt_and_16_steps_match(tool, job, tmp_path, kind):
    for program in ("older_llama_host", "llama_host"):
        command = llama_command(job.quantised(kind), **job.tokens, program=program)
        logits = succeed(*command).stdout
        assert logits.count("logits") == 17
        assert tool.record(tmp_path / program, *command) == logits
    assert tool.compare(job.reference, tmp_path / "llama_host", *ALLOWED)["verdict"] == "match"


def test_llama_completion_with_its_warm_up_and_batches_matches_until_it_samples(tool, job, port):
    command = [installed("llama-completion"), "-m", job.quantised("Q8_0"), "-p", TEXT, "-n", 8, "-no-cnv"]
    trace = port(*command, "-ub", 8, "--seed", 1, "--temp", 5, input="")
    report = tool.compare(job.reference, trace, *ALLOWED)
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])
    assert "tokens = [" in report["doubts"][0]


def test_the_chat_template_of_llama_cli_is_the_finding(tool, job, port):
    command = [installed("llama-cli"), "-m", job.quantised("Q8_0"), "-p", TEXT, "-n", 2, "--single-turn"]
    report = tool.compare(job.reference, port(*command, input=""), *ALLOWED)
    assert faults(report) == [("<input>", "input-values")]
    assert report["findings"][0]["message"].startswith("the token ids differ")


def test_a_slightly_stale_weight_is_found_beneath_four_bits(tool, job, port, tmp_path):
    conversion = converted(job.model)
    FAULTS["stale-up"].plant(conversion)
    command = llama_command(conversion.write(tmp_path / "model.gguf", "Q4_0"), **job.tokens | {"steps": []})
    [finding] = tool.compare(job.reference, port(*command), *ALLOWED)["findings"]
    assert (finding["cause"], finding["gguf"]["tensors"]) == ("weights", ["blk.1.ffn_up.weight"])


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    """The model, a chirp as a file and as its mel, and the encoder's trace."""
    import layerdiff

    directory = tmp_path_factory.mktemp("whisper")
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    seconds = np.arange(3 * 16000) / 16000
    samples = (8000 * np.sin(2 * np.pi * (200 + 300 * seconds) * seconds)).astype(np.int16)
    with wave.open(str(directory / "chirp.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    mel = transformers.WhisperFeatureExtractor()(
        samples / 32768, sampling_rate=16000, return_tensors="pt"
    ).input_features
    with torch.no_grad(), layerdiff.record(directory / "reference") as trace:
        transcribe(model, mel)
    return model, directory / "chirp.wav", mel, trace


@pytest.mark.parametrize("is_planted", [False, True])
def test_whisper_tinys_encoder(tool, whisper, port, tmp_path, is_planted):
    model, _, mel, reference = whisper
    tensors = whisper_tensors(model)
    if is_planted:
        tensors["encoder.blocks.2.mlp.0.bias"] = tensors["encoder.blocks.2.mlp.0.bias"].roll(1)
    file = write_whisper(tmp_path / "model.bin", model.config, tensors)
    report = tool.compare(reference, port(*whisper_command(file, mel)), *ALLOWED)
    assert faults(report) == [("model.encoder.layers.2.fc1", "weights")] * is_planted
    assert report["verdict"] == ("diverged" if is_planted else "match")


def test_the_mel_that_whisper_cli_makes_of_louder_audio_is_the_finding(tool, whisper, port, record, tmp_path):
    model, audio, mel, _ = whisper
    file = write_whisper(tmp_path / "model.bin", model.config, whisper_tensors(model))
    command = [installed("whisper-cli", "WHISPER_CPP"), "-m", file, "-f", audio, "--no-flash-attn", "-t", 1]
    trace = port(*command, "--no-fallback", "--beam-size", 1, flags=["--runs", "0-1"])
    report = tool.compare(record(lambda: transcribe(model, mel - 0.5)), trace, *ALLOWED)
    assert [module for module, _ in faults(report)] == ["<input>"]
