"""What the commands print for a person: colour, progress, folding and help."""

import contextlib
import os
import pty
import re
import subprocess

import pytest
import torch
from networks import image, seeded
from torch import nn

COLOUR = re.compile(r"\x1b\[[\d;]+m")
ERASE = "\r\x1b[K"


@pytest.fixture
def on_terminal(tool, tmp_path):
    """Runs a command with one stream on a terminal. Returns what that got, and what the other did."""

    def run(stream, *arguments, **variables):
        screen, terminal = pty.openpty()
        environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
        seen = b""
        with open(tmp_path / "other", "w") as other:
            streams = {"stdout": other, "stderr": other, stream: terminal}
            with subprocess.Popen([tool.executable, *arguments], env=environment, **streams):
                os.close(terminal)
                with contextlib.suppress(OSError):  # the end of a terminal's output reads as an error
                    while chunk := os.read(screen, 65536):
                        seen += chunk
        os.close(screen)
        return seen.decode().replace("\r\n", "\n"), (tmp_path / "other").read_text()

    return run


def chain(record, length, faulty):
    """Traces of a chain of layers, without and with faults."""
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(length)))
    reference = record(lambda: model(torch.ones(4)))
    for index, change in faulty.items():
        change(model[index])
    return reference, record(lambda: model(torch.ones(4)))


def shift(layer):
    layer.bias.data += 1


def test_colour_is_for_terminals_and_changes_no_text(tool, on_terminal, record):
    traces = chain(record, 5, {2: shift})
    for arguments in (["compare", *traces], ["show", traces[0]]):
        plain = tool(*arguments).stdout
        coloured, _ = on_terminal("stdout", *arguments)
        assert "\x1b" not in plain and coloured != plain == COLOUR.sub("", coloured)
        for variables in ({"NO_COLOR": "1"}, {"TERM": "dumb"}):
            assert on_terminal("stdout", *arguments, **variables)[0] == plain
        assert on_terminal("stderr", *arguments)[1] == plain
        assert "\x1b" not in on_terminal("stdout", *arguments, "--json")[0]


def test_long_work_shows_a_bar_on_a_terminal_and_erases_it(tool, on_terminal, record):
    traces = chain(record, 3000, {})
    bar, report = on_terminal("stderr", "compare", *traces)
    assert re.search(r"comparing +\d+% \[#* *\]", bar) and bar.endswith(ERASE) and "\n" not in bar
    assert report.startswith("MATCH")
    assert on_terminal("stdout", "compare", *traces)[1] == ""


def test_a_long_model_is_folded_round_the_finding(tool, record):
    traces = chain(record, 200, {120: shift})
    text = tool("compare", *traces).stdout
    assert re.findall(r"^[ >] (\d+) ", text, re.MULTILINE) == ["118", "119", "120", "121", "122"]
    assert "... 118 earlier layers, identical\n" in text and "... 78 later layers, rel L2 up to" in text
    assert "\n  199 " in tool("compare", *traces, "--layers").stdout


def test_a_nan_does_not_read_as_no_error(tool, record):
    text = tool("compare", *chain(record, 3, {1: lambda layer: layer.bias.data.fill_(torch.nan)})).stdout
    assert re.search(r"^  2 +\[4\] +NaN/Inf", text, re.MULTILINE)


def test_coverage_lists_the_outputs_with_no_counterpart(tool, record):
    model = seeded()
    traces = record(lambda: model(image())), record(lambda: model(image()), modules="stem,blocks.0")
    missing = {layer["module"] or "<model>" for layer in tool.compare(*traces)["coverage"]["missing"]}
    (listed,) = re.findall(r"^Not compared: (.*)", tool("compare", *traces).stdout, re.MULTILINE)
    assert set(listed.split(", ")) == missing > {"mix", "blocks.1.norm"}


def test_every_command_has_help_with_an_example(tool):
    overview = tool("--help").stdout
    commands = re.findall(r"^  ([a-z-]+)  ", overview.partition("ubcommands:")[2], re.MULTILINE)
    assert {"run", "compare", "show"} < set(commands) and "Example" in overview
    for command in commands:
        assert f"layerdiff {command}" in tool(command, "--help").stdout.partition("Example")[2]


def test_a_name_cannot_change_the_direction_of_the_text(tool, record, tmp_path):
    controls = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
    model = torch.nn.Sequential()
    model.add_module(f"é{controls}层", torch.nn.Linear(2, 2))
    reference = record(lambda: model(torch.ones(2)))
    model[0].bias.data += 1
    port = record(lambda: model(torch.ones(2)))
    tool("export", port, "-o", f"{tmp_path}/each/")
    tool("compare", reference, port, "--repro", tmp_path / "repro")
    written = [path.name for path in (tmp_path / "each").iterdir()] + [
        path.read_text() for path in (tmp_path / "repro").glob("*.py")
    ]
    commands = [
        ("compare", reference, port, "--layers"),
        ("compare", reference, port, "--json"),
        ("show", port),
        ("show", port, "--operators"),
        ("show", port, "--json"),
        ("show", port, "é层"),
    ]
    printed = [(finished := tool(*command)).stdout + finished.stderr for command in commands]
    assert all("\\u202e" in text for text in printed[:-1]) and "é\\u061c" in printed[0]
    assert not set(controls) & set("".join(printed + written))
