"""The manual's commands, run as they are written."""

import os
import re
import shutil
import sys

import pytest
from ggml_runtime.models import installed
from product import BUILD, CHECKOUT, SCENARIOS, execute, succeed

NUMBER = r"[-+]?\d[\d.]*(?:e[-+]?\d+)?"
MARK = "@@ status"
STATUSES = {"DIVERGED": 1, "INCONCLUSIVE": 2}


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", (CHECKOUT / page).read_text(), re.M | re.S))


def run_in_one_shell(commands, directory, programs=()):
    """Returns each command's output and exit status."""
    script = "".join(f"{command}\necho {MARK} $?\n" for command in commands)
    path = os.pathsep.join(
        map(str, [BUILD / "bin", os.path.dirname(sys.executable), os.environ["PATH"], *programs])
    )
    finished = execute("bash", "-c", script, cwd=directory, env={"PATH": path})
    results = re.findall(rf"(.*?){MARK} (\d+)\n", finished.stdout, re.S)
    assert len(results) == len(commands), finished.stderr
    return [(output + finished.stderr * (status != "0"), int(status)) for output, status in results]


def pattern(line):
    """Measured figures, the spaces that align them, and what `...` stands for may differ."""
    measured = r"(?<![\w.=])[-+]?\d+(?:\.\d+(?:e[-+]\d+)?|e-\d+)(?![\w.])|(?<=\.py:)\d+"
    words = [re.split(measured, word) for word in line.split()]
    return r"\s+".join(NUMBER.join(map(re.escape, parts)) for parts in words).replace(r"\.\.\.", ".*")


@pytest.mark.parametrize(
    ("page", "files", "needs"),
    [
        ("walkthrough", ["report.html", "bn1.npy", "repro/repro.py"], []),
        ("training", ["report.html"], []),
        ("quantization", ["report.html"], []),
        pytest.param(
            "onnx",
            ["report.html"],
            [],
            marks=pytest.mark.skipif(
                not (BUILD / "examples/onnx/infer").exists(),
                reason="the build found no headers of ONNX Runtime",
            ),
        ),
        pytest.param("ggml", ["report.html"], ["llama-simple"], marks=pytest.mark.slow, id="ggml"),
    ],
)
def test_a_walk_through_runs_and_prints_what_it_shows(tmp_path, page, files, needs):
    (tmp_path / "build").mkdir()
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    (tmp_path / "build" / "examples").symlink_to(BUILD / "examples")
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", blocks(f"docs/{page}.md", "console"), re.M)
    assert len(steps) > 5
    programs = [installed(program).parent for program in needs]
    results = run_in_one_shell([command for command, _ in steps], tmp_path, programs)
    for (command, shown), (output, status) in zip(steps, results):
        assert status == STATUSES.get(re.match(r"[A-Z]*", shown)[0], 0), f"{command}\n{output}"
        for line in shown.splitlines():
            assert re.search(pattern(line), output), f"{command} no longer prints\n{line}\nbut\n{output}"
    for name in files:
        assert (tmp_path / "build" / page / name).exists()


@pytest.mark.parametrize("page", ["README.md", "docs/ci.md"])
def test_the_commands_for_a_readers_own_programs_run(archives, tmp_path, page):
    # The seeded network and its port stand in for the reader's programs.
    shutil.copy(CHECKOUT / "tests" / "networks.py", tmp_path)
    (tmp_path / "infer.py").write_text("import networks\nnetworks.seeded()(networks.image())\n")
    (tmp_path / "infer").write_text(
        f'#!/bin/sh\nexec "{SCENARIOS}" network weights="{archives["scripted"]}"\n'
    )
    (tmp_path / "infer").chmod(0o755)
    commands = re.findall(r"^layerdiff .*", blocks(page, "sh"), re.M)
    assert len(commands) >= 3
    for command, (output, status) in zip(commands, run_in_one_shell(commands, tmp_path)):
        assert status == 0, f"{command}\n{output}"


def test_every_command_and_flag_is_in_the_list(tool):
    listed = (CHECKOUT / "docs" / "commands.md").read_text()
    for command in re.findall(r"^  ([a-z-]+)  ", tool("--help").stdout.partition("ubcommands:")[2], re.M):
        (section,) = re.findall(rf"^## `layerdiff {command}\b.*?(?=^## |\Z)", listed, re.M | re.S)
        flags = re.findall(
            r"^  (?:-\w,)?(--[a-z-]+)", succeed(tool.executable, command, "--help").stdout, re.M
        )
        assert [flag for flag in flags if flag not in section] == ["--help"], command
