"""Models that ONNX Runtime's own tools have quantised or converted to float16."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from product import faults
from torch import nn

from onnx_runtime import models
from onnx_runtime.exporting import export
from onnx_runtime.models import noise, seeded

IMAGE = noise(4, 3, 16, 16)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm, self.pool = nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.MaxPool2d(2)
        self.conv, self.hidden, self.head = (
            nn.Conv2d(16, 16, 3, padding=1),
            nn.Linear(16, 64),
            nn.Linear(64, 32),
        )

    def forward(self, image):
        x = self.pool(self.norm(self.stem(image)).relu())
        x = (x + self.conv(x)).relu().flatten(2).transpose(1, 2)
        return self.head(self.hidden(x).relu().mean(1))


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, scale):
        self.batches = iter([{"image": scale * IMAGE.numpy()}])

    def get_next(self):
        return next(self.batches, None)


def static(form, scale=1, **options):
    """Weights of 7 bits, since some processors' kernels saturate with 8."""
    options = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True, **options}
    return lambda path: quantization.quantize_static(
        path, path, Calibration(scale), quantization.QuantFormat[form], **options
    )


def dynamic(**options):
    return lambda path: quantization.quantize_dynamic(path, path, reduce_range=True, **options)


def four_bits(path):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=16)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


SCHEMES = {
    "dynamic": dynamic(weight_type=quantization.QuantType.QUInt8),
    "dynamic-per-channel": dynamic(per_channel=True, op_types_to_quantize=["MatMul"]),
    "qdq": static("QDQ"),
    "qdq-per-channel": static("QDQ", per_channel=True),
    "qdq-signed": static("QDQ", activation_type=quantization.QuantType.QInt8),
    "operators": static("QOperator"),
    "four-bits": four_bits,
}


def quantised(model, scheme, directory):
    scheme(path := export(model, {"image": IMAGE}, directory / "model.onnx"))
    return path


@pytest.mark.parametrize("scheme", SCHEMES)
def test_quantisation_is_named_and_hides_no_mistake(tool, record, tmp_path, scheme):
    model = seeded(Classifier)
    reference, path = record(lambda: model(IMAGE)), quantised(model, SCHEMES[scheme], tmp_path)
    assert {cause for _, cause in faults(tool.compare(reference, path))} == {"quantization"}
    report = tool.compare(reference, path, "--allow", "quantization")
    assert (report["verdict"], "no meaning" in str(report["notes"])) == ("match", False)

    model.hidden.bias.data += 0.01
    report = tool.compare(reference, quantised(model, SCHEMES[scheme], tmp_path), "--allow", "quantization")
    assert faults(report) == [("hidden", "weights")]


def test_calibration_on_other_data_is_named(tool, record, tmp_path):
    model = seeded(Classifier)
    path = quantised(model, static("QDQ", scale=np.float32(0.2)), tmp_path)
    report = tool.compare(record(lambda: model(IMAGE)), path, "--allow", "quantization")
    assert faults(report)[0] == ("stem", "argument") and "clip" in report["findings"][0]["message"]


@pytest.mark.parametrize(
    ("model_class", "inputs"),
    [
        (Classifier, [IMAGE]),
        (models.Segmenter, [IMAGE]),
        (models.TwoTowers, [noise(2, 5, 8), noise(2, 5, 8, seed=1)]),
    ],
)
@pytest.mark.parametrize("keeps_types", [True, False])
def test_float16_is_a_precision(tool, record, tmp_path, model_class, inputs, keeps_types):
    model = seeded(model_class)
    path = export(model, {f"x{place}": it for place, it in enumerate(inputs)}, tmp_path / "model.onnx")
    onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=keeps_types), path)
    reference = record(lambda: model(*inputs))
    assert {cause for _, cause in faults(tool.compare(reference, path))} == {"precision"}
    assert tool.compare(reference, path, "--allow", "precision")["verdict"] == "match"
