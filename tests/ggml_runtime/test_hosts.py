"""The hook records each kind of host, and changes none."""

import sys

import pytest
from c_programs import compile_c
from product import execute, succeed

from .converting import converted
from .models import ALLOWED, host, installed, llama_command, seeded

PLUGIN_LOADER = """
import ctypes, sys
words = [word.encode() for word in sys.argv[1:]]
sys.exit(ctypes.CDLL(sys.argv[1]).run_host(len(words), (ctypes.c_char_p * len(words))(*words)))
"""

# Every function that the hook asks for, of a ggml whose tensors are all zeros.
OTHER_RELEASE = """
#include <stdio.h>
static char zeros[4096];
#define GIVES_ZEROS(name) void* name(void) { return zeros; }
%s
int ggml_backend_graph_compute(void* backend, void* graph) { return puts("computed") < 0; }
"""
CALLER = """
int ggml_backend_graph_compute(void*, void*);
int main(void) { return ggml_backend_graph_compute(0, 0) || ggml_backend_graph_compute(0, 0); }
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory, conversion = tmp_path_factory.mktemp("gguf"), converted(seeded("llama"))
    return {
        kind: conversion.write(directory / f"{kind}.gguf", kind) for kind in ("F32", "F16", "Q8_0", "Q4_0")
    }


@pytest.mark.parametrize("program", ["llama_host", "older_llama_host"])
@pytest.mark.parametrize("case", ["F32", "F16 unfused", "Q8_0 batches", "Q4_0 callback"])
def test_logits_and_the_hosts_own_callback_are_as_without_the_hook(tool, files, tmp_path, program, case):
    kind, *options = case.split()
    command = llama_command(files[kind], *options, program=program)
    plain = succeed(*command).stdout
    assert plain.count("logits") == 4 and ("attn_norm-2" in plain) == ("callback" in options)
    assert tool.record(tmp_path / "port", *command) == plain
    assert (0, "ffn_out-1") in tool.names(tmp_path / "port")


def test_a_host_that_opens_llama_cpp_later_is_recorded(tool, files, port, reference_of):
    arguments = llama_command(files["Q4_0"], "callback")[1:]
    trace = port(sys.executable, "-c", PLUGIN_LOADER, host("libllama_plugin.so"), *arguments)
    assert tool.compare(reference_of("llama")[1], trace, *ALLOWED)["verdict"] == "match"


def test_only_the_selected_runs_are_recorded(tool, files, port):
    trace = port(*llama_command(files["F32"]), flags=["--runs", "0,2"])
    assert {run for run, _ in tool.names(trace)} - {None, -1} == {0, 2}


def test_a_full_trace_stops_the_recording_and_not_the_host(tool, files, tmp_path, reference_of):
    command = llama_command(files["Q4_0"], "callback")
    finished = tool("run", "-o", tmp_path / "port", "--max-size", "400K", "--", *command)
    assert (finished.returncode, finished.stdout) == (0, succeed(*command).stdout)
    assert finished.stderr.count("recording stopped") == 1
    assert tool("compare", reference_of("llama")[1], tmp_path / "port", *ALLOWED).returncode == 2


@pytest.mark.parametrize(
    ("lacking", "says"), [("ggml_op_desc", "has no ggml_op_desc"), ("", "lays its tensors out")]
)
def test_on_an_unknown_release_the_hook_says_why_once_and_steps_aside(tool, tmp_path, lacking, says):
    real = installed("llama-simple").parents[1] / "lib" / "libggml-base.so"
    names = {line.split()[-1] for line in succeed("nm", "-D", "--defined-only", real).stdout.splitlines()}
    stubs = "\n".join(
        f"GIVES_ZEROS({name})"
        for name in names - {lacking, "ggml_backend_graph_compute"}
        if name.startswith(("gg", "deq"))
    )
    library = compile_c(tmp_path / "libggml-base.so", OTHER_RELEASE % stubs, "-shared", "-fPIC")
    program = compile_c(tmp_path / "program", CALLER, "-xnone", library)
    finished = tool("run", "-o", tmp_path / "port", "--", program)
    assert (finished.returncode, finished.stdout) == (0, "computed\ncomputed\n")
    assert finished.stderr.count(says) == 1


def test_a_static_link_is_named(tool, tmp_path):
    real = installed("llama-simple").parents[1] / "lib" / "libggml-base.so"
    whole = f'__asm__(".data\\n.incbin \\"{real}\\"\\n.text"); int main(void) {{ return 0; }}'
    finished = tool("run", "-o", tmp_path / "port", "--", compile_c(tmp_path / "program", whole))
    assert "ggml is linked statically" in finished.stderr


def test_doctor_knows_a_program_of_ggmls(tool):
    finished = execute(tool.executable, "doctor", installed("llama-simple"))
    assert finished.returncode == 0 and "is linked to ggml" in finished.stdout
