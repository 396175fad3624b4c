"""Each way of installing layerdiff does the main job, from outside the checkout and with an empty cache."""

import re
import shutil
import site
import sys
from pathlib import Path

import pytest
from product import BUILD, CHECKOUT, SCENARIOS, TESTS, Product, assert_full_match, faults, succeed

REFERENCE = "import networks\nnetworks.seeded()(networks.image())\n"


def new_environment(directory):
    """It borrows this interpreter's PyTorch."""
    succeed(sys.executable, "-m", "venv", "--without-pip", directory)
    (packages,) = directory.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")
    return directory / "bin" / "python"


def without_cmake(directory):
    """A PATH that has the system's programs but for CMake and what it drives."""
    directory.mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name not in ("cmake", "make", "ninja"):
            (directory / program.name).symlink_to(program)
    return f"{TESTS / 'compiler'}:{directory}"


def do_main_job(tool, python, archives, directory, package_path=""):
    shutil.copy(CHECKOUT / "tests" / "networks.py", directory)
    (directory / "infer.py").write_text(REFERENCE)
    variables = {"LAYERDIFF_CACHE": directory / "cache", "PATH": without_cmake(directory / "programs")}
    options = {"cwd": directory, "env": {**variables, "PYTHONPATH": package_path}}
    port = [SCENARIOS, "network", f"weights={archives['scripted']}"]

    hook = tool("hook-path", SCENARIOS, **options)
    succeed(
        *port,
        cwd=directory,
        env={**options["env"], "LD_PRELOAD": hook.stdout.strip(), "LAYERDIFF_OUT": "port"},
    )
    tool.record("ref", python, "infer.py", **options)
    assert_full_match(tool.compare("ref", "port", **options))

    block = "import layerdiff, runpy\nwith layerdiff.record('block'): runpy.run_path('infer.py')"
    succeed(python, "-c", block, **options)
    tool.record("mistaken", *port, "eps=0.001", **options)
    assert faults(tool.compare("block", "mistaken", **options)) == [("blocks.1.norm", "argument")]
    return hook.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip(archives, tmp_path, source):
    python = new_environment(tmp_path / "environment")
    # Relative to the sources the paths are those of the tests' own build, so ccache has its objects.
    build = {
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CXX": "c++",
        "CCACHE_BASEDIR": CHECKOUT if source == "wheel" else tmp_path,
        "TMPDIR": tmp_path,
        "SKBUILD_BUILD_DIR": "build-wheel",
    }
    requirement = f"git+file://{CHECKOUT}"
    if source == "wheel":
        succeed(python, "-m", "pip", "wheel", "--wheel-dir", tmp_path, CHECKOUT, env=build)
        (requirement,) = tmp_path.glob("*.whl")
    succeed(python, "-m", "pip", "install", requirement, env=build)
    assert "building" in do_main_job(Product(python.with_name("layerdiff")), python, archives, tmp_path)


@pytest.mark.slow
def test_the_manylinux_wheel(archives, tmp_path):
    succeed(CHECKOUT / "scripts" / "build-wheel.sh", tmp_path)
    (wheel,) = tmp_path.glob("*-manylinux_2_28_x86_64.whl")
    python = new_environment(tmp_path / "environment")
    succeed(python, "-m", "pip", "install", wheel)
    tool = Product(python.with_name("layerdiff"))
    libraries = list(python.parents[1].glob("lib/*/site-packages/layerdiff/**/*.so"))
    assert re.findall(r"path: .*?[\[:]/.*", succeed("readelf", "-d", *libraries).stdout) == []
    assert {"liblayerdiff_onnx.so", "liblayerdiff_ggml.so"} <= {library.name for library in libraries}
    assert "building" in do_main_job(tool, python, archives, tmp_path)
    # These take the libraries that the wheel carries.
    assert tool.compare(archives["scripted"], archives["scripted"])["verdict"] == "match"
    succeed(
        python, "-c", "import layerdiff; layerdiff.open('port')['head']", cwd=tmp_path, env={"PYTHONPATH": ""}
    )


def test_cmake(archives, tmp_path):
    succeed("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    package_path = prefix / "lib" / "layerdiff" / "python"
    tool = Product(prefix / "bin" / "layerdiff")
    assert (
        do_main_job(tool, sys.executable, archives, tmp_path, package_path) == ""
    )  # the backend came with it
