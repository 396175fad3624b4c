"""A Java program on DJL, whose LibTorch has no headers. It needs Java, Maven and a gigabyte of downloads."""

import re
import shlex
import sys

import pytest
import timm
import torch
from ports.programs import CACHE
from product import CHECKOUT, assert_full_match, empty_cache, faults, succeed

EXAMPLE = CHECKOUT / "examples" / "djl"
MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


@pytest.mark.slow
def test_djl_is_recorded_by_doing_what_the_error_says(tool, record, tmp_path):
    (downloads := CACHE / "djl").mkdir(exist_ok=True)
    succeed(
        "mvn",
        "-q",
        "-B",
        "-f",
        EXAMPLE,
        "dependency:copy-dependencies",
        f"-DoutputDirectory={downloads}/jars",
    )
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    pixels = torch.randint(256, (224, 224, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    (tmp_path / "picture").write_bytes(pixels.numpy().tobytes())
    torch.jit.script(model).save(tmp_path / "model.pt")
    reference = record(lambda: model(((pixels / 255 - MEAN) / DEVIATION).permute(2, 0, 1)[None]))

    program = [
        "java",
        "-cp",
        f"{downloads}/jars/*",
        EXAMPLE / "Infer.java",
        tmp_path / "model.pt",
        tmp_path / "picture",
    ]
    # Otherwise DJL looks for a cloud's metadata service, and reports its use.
    variables = {"DJL_OFFLINE": "true", "OPT_OUT_TRACKING": "true", "DJL_CACHE_DIR": downloads / "natives"}
    options = {"env": {**variables, **empty_cache(tmp_path / "cache")}, "cwd": downloads}
    unrecorded = succeed(tool.executable, "run", "-o", tmp_path / "port", *program, **options)
    install, headers = re.search(r"(pip install .*), then --headers (\S+)", unrecorded.stderr).groups()
    if not (downloads / headers).exists():
        succeed(sys.executable, "-m", *shlex.split(install), **options)

    printed = tool.record(tmp_path / "port", *program, flags=["--headers", headers], **options)
    assert printed == unrecorded.stdout == succeed(*program, **options).stdout
    assert_full_match(tool.compare(reference, tmp_path / "port", **options))
    tool.record(tmp_path / "mistaken", *program, "0.458", **options)
    report = tool.compare(reference, tmp_path / "mistaken", **options)
    assert (faults(report), report["findings"][0]["proved"]) == ([("<input>", "input-scale")], True)
