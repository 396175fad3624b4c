"""The pretrained ResNet-18 in the forms that are deployed, each with or without one changed weight."""

import copy
import functools
import os
import warnings
import zipfile
from pathlib import Path

import torch
from product import CHECKOUT, succeed
from safetensors.torch import save_file

from .programs import CACHE, PORTS

TORCH = Path(torch.__file__).parent


@functools.cache
def rust_program():
    manifest = CHECKOUT / "examples" / "resnet-rs" / "Cargo.toml"
    settings = {"LIBTORCH": TORCH, "CARGO_TARGET_DIR": CACHE / "cargo"}
    succeed("cargo", "build", "--locked", "--manifest-path", manifest, env=settings)
    return CACHE / "cargo" / "debug" / "resnet-rs"


class Deployments:
    def __init__(self, directory, model, picture, batch):
        self.directory, self.model, self.picture, self.batch = directory, model, picture, batch.contiguous()
        save_file({"batch": self.batch}, directory / "input.safetensors")

    def command(self, form, changed=None):
        """`changed` names the module whose weight is not the reference's."""
        model = copy.deepcopy(self.model)
        if changed:
            weight = model.get_submodule(changed).weight.data
            weight *= 1 + 0.01 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
        path = self.directory / "model"
        if form == "tch":
            save_file(model.state_dict(), path.with_suffix(".safetensors"))
            libraries = f"LD_LIBRARY_PATH={TORCH / 'lib'}"
            return ["env", libraries, rust_program(), path.with_suffix(".safetensors"), self.picture]
        if form == "aoti":
            path = self._package(model, changed)
        else:
            with warnings.catch_warnings():  # TorchScript is deprecated
                warnings.simplefilter("ignore")
                frozen = torch.jit.freeze(torch.jit.script(model))
                if form == "nnc":  # it fuses nothing that works in place
                    torch._C._jit_pass_remove_mutation(frozen.graph)
                frozen.save(path)
        calls = {"nnc": 2, "onednn": 4}.get(form, 1)  # a fuser starts on the second call
        runner = "script" if form == "frozen" else form
        return [PORTS, runner, path, self.directory / "input.safetensors", calls]

    def _package(self, model, changed):
        capability = torch.backends.cpu.get_cpu_capability()
        package = CACHE / f"resnet18-{self.batch.shape[-1]}-{torch.__version__}-{capability}.pt2"
        if not package.exists():
            with torch.no_grad():
                exported = torch.export.export(self.model, (self.batch,))
                partial = package.with_suffix(f".{os.getpid()}.pt2")
                torch._inductor.aoti_compile_and_package(exported, package_path=str(partial))
            partial.rename(package)
        if not changed:
            return package
        # The package's library holds each weight as it is, so a second compilation is not needed.
        old, new = (each.get_submodule(changed).weight.data.numpy().tobytes() for each in (self.model, model))
        edited = self.directory / "model.pt2"
        with zipfile.ZipFile(package) as source, zipfile.ZipFile(edited, "w") as target:
            for entry in source.infolist():
                target.writestr(entry, source.read(entry).replace(old, new))
        return edited
