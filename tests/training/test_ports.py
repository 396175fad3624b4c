"""Python's training loops against their ports to torch::nn and torch::optim."""

import json
import re
import sys

import pytest
from product import BUILD, CHECKOUT, SCENARIOS, assert_full_match, succeed

from training.jobs import ADAGRAD, ADAM, ADAMW, MODELS, RMSPROP, SGD, Job

HALVING = {**SGD, "gamma": 0.5}
CORRECT = [
    ({"rule": "SGD", "lr": 0.1}, {}),
    ({**SGD, "dampening": 0.2, "weight_decay": 0.01}, {}),
    ({**SGD, "nesterov": True}, {}),
    (SGD, {"by_hand": True}),
    ({**HALVING, "clip_norm": 0.2, "label_smoothing": 0.1}, {}),
    ({**ADAM, "weight_decay": 0.01}, {}),
    ({**ADAM, "amsgrad": True}, {"own_tanh": 1}),
    (ADAM, {"by_hand": True}),
    (ADAMW, {}),
    (RMSPROP, {}),
    ({**RMSPROP, "momentum": 0.5, "centered": True}, {}),
    (ADAGRAD, {}),
]

# The reference, the port's mistake, and the finding's module, cause, step and words.
# FIRST is the first layer.
FIRST = "conv|embedding"
FAULTS = [
    (SGD, {"lr": 0.11}, FIRST, "optimizer", 0, "learning rate is 0.11 here and 0.1 in"),
    (SGD, {"momentum": 0.8}, FIRST, "optimizer", 1, "momentum is 0.8 here and 0.9 in"),
    (SGD, {"momentum": 0, "by_hand": True}, FIRST, "optimizer", 1, "momentum is 0 here and 0.9 in"),
    (SGD, {"dampening": 0.1}, FIRST, "optimizer", 1, "dampening is 0.1 here and 0 in"),
    (SGD, {"nesterov": True}, FIRST, "optimizer", 0, "nesterov is on here"),
    (SGD, {"weight_decay": 0.001}, FIRST, "optimizer", 0, "weight_decay is 0.001 here and 0 in"),
    (HALVING, {"gamma": 1}, FIRST, "optimizer", 2, "learning rate is 0.1 here and 0.05 in"),
    (HALVING, {"ahead": 1}, FIRST, "optimizer", 1, "one step ahead"),
    (HALVING, {"ahead": -1}, FIRST, "optimizer", 2, "one step behind"),
    (ADAM, {"lr": 0.001}, FIRST, "optimizer", 0, "learning rate is 0.001 here and 0.01 in"),
    (ADAM, {"beta1": 0.5}, FIRST, "optimizer", 1, "beta1 is 0.5 here and 0.9 in"),
    (ADAM, {"beta2": 0.99}, FIRST, "optimizer", 1, "beta2 is 0.99 here and 0.999 in"),
    (ADAM, {"beta2": 0.95, "by_hand": True}, FIRST, "optimizer", 1, "beta2 is 0.95 here and 0.999 in"),
    (ADAM, {"eps": 1e-5}, FIRST, "optimizer", 0, "eps is 1e-05 here and 1e-08 in"),
    (ADAM, {"rule": "RMSprop"}, FIRST, "optimizer", 0, "optimiser is RMSprop here and Adam in"),
    (ADAMW, {"rule": "Adam"}, FIRST, "optimizer", 0, "optimiser is Adam here and AdamW in"),
    (ADAMW, {"weight_decay": 0.01}, FIRST, "optimizer", 0, "weight_decay is 0.01 here and 0.1 in"),
    (RMSPROP, {"alpha": 0.9}, FIRST, "optimizer", 0, "alpha is 0.9 here and 0.99 in"),
    (RMSPROP, {"centered": True}, FIRST, "optimizer", 0, "centered is on here"),
    (ADAGRAD, {"weight_decay": 0.01}, FIRST, "optimizer", 0, "weight_decay is 0.01 here and 0 in"),
    (ADAM, {"left_out": "hidden.bias"}, "hidden", "optimizer", 0, "does not update hidden.bias$"),
    (SGD, {"no_step": True}, FIRST, "optimizer", 0, "does not update"),
    (ADAM, {"no_zero_grad": True}, "head", "gradient", 1, "zero_grad"),
    (SGD, {"detach": "hidden"}, "hidden", "gradient", 0, "detach"),
    (SGD, {"no_grad": "hidden"}, "hidden", "gradient", 0, "under no_grad"),
    (ADAM, {"frozen": "norm.weight"}, "norm", "gradient", 0, "for norm.weight in .* frozen"),
    (SGD, {"unregistered": "hidden"}, "hidden", "gradient", 0, "not registered"),
    (SGD, {"clip_norm": 0.1}, "head", "gradient", 0, "clipped to the norm 0.1 here and not clipped"),
    ({**ADAM, "clip_norm": 0.2}, {"clip_norm": None}, "head", "gradient", 0, "not clipped here"),
    (SGD, {"clip_value": 0.01}, "head", "gradient", 0, "clipped to the value 0.01 here"),
    (SGD, {"own_tanh": 2}, "hidden", "gradient", 0, "2 times .*OwnTanh"),
    (ADAM, {"own_tanh": 0}, "hidden", "gradient", 0, "differs .*OwnTanh"),
    (SGD, {"reduction": "sum"}, "<output>", "argument", 0, 'reduction is "sum" here and "mean"'),
    (SGD, {"label_smoothing": 0.1}, "<output>", "argument", 0, "label_smoothing is 0.1 here"),
]


def words_for(settings):
    return [f"{key}={value}" for key, value in settings.items() if value is not None]


@pytest.fixture
def compare_port(tool, record, tmp_path):
    def compared(model, settings, changes):
        job = Job(model, **settings)
        job.save(tmp_path / "start.pt")
        port = {"model": model, "start": tmp_path / "start.pt", "steps": 6, **settings, **changes}
        tool.record(tmp_path / "port", SCENARIOS, "training-port", *words_for(port))
        return tool.compare(record(job), tmp_path / "port")

    return compared


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("settings", "changes"), CORRECT, ids=str)
def test_a_correct_port_matches(compare_port, model, settings, changes):
    report = compare_port(model, settings, changes)
    assert_full_match(report)
    assert (len(report["losses"]), report["warnings"]) == (6, [])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "fault", FAULTS, ids=lambda fault: " ".join([fault[0]["rule"], *words_for(fault[1])])
)
def test_a_mistake_is_one_finding_with_its_step(compare_port, model, fault):
    settings, changes, module, cause, step, words = fault
    report = compare_port(model, settings, changes)
    assert len(report["findings"]) == 1, report["doubts"]
    finding = report["findings"][0]
    assert re.search(words, finding["message"]), finding
    assert re.fullmatch(module, finding["module"]), finding
    assert (finding["cause"], finding["training_step"]) == (cause, step)


def test_a_norms_momentum_is_named(compare_port):
    [finding] = compare_port("cnn", ADAM, {"norm_momentum": 0.01})["findings"]
    assert (finding["module"], finding["cause"], finding["training_step"]) == ("norm", "argument", 0)
    assert "momentum is 0.01 here and 0.1 in" in finding["message"]


@pytest.mark.parametrize("model", MODELS)
def test_recording_leaves_the_trained_weights_as_they_are(tool, record, tmp_path, model):
    plain, recorded = Job(model, **ADAMW), Job(model, **ADAMW)
    plain.save(tmp_path / "start.pt")
    plain()
    record(recorded)
    assert all(
        a.equal(b) for a, b in zip(plain.net.state_dict().values(), recorded.net.state_dict().values())
    )
    port = [
        SCENARIOS,
        "training-port",
        *words_for({"model": model, "start": tmp_path / "start.pt", "steps": 6, **ADAMW}),
    ]
    assert tool.record(tmp_path / "port", *port) == succeed(*port).stdout != ""


def test_the_example_matches_over_200_steps_and_its_mistake_is_named(tool, tmp_path):
    start, port = tmp_path / "start.pt", BUILD / "examples" / "train"
    tool.record(tmp_path / "ref", sys.executable, CHECKOUT / "examples" / "train" / "train.py", start)
    tool.record(tmp_path / "port", port, start)
    report = tool.compare(tmp_path / "ref", tmp_path / "port")
    assert_full_match(report)
    assert (len(report["losses"]), report["notes"]) == (200, [])

    tool.record(tmp_path / "wrong", port, start, "--adam")
    [finding] = json.loads(tool("compare", tmp_path / "ref", tmp_path / "wrong", "--json").stdout)["findings"]
    assert finding["message"] == "the optimiser is Adam here and AdamW in the reference, from step 0 on"
    assert (finding["phase"], finding["proved"]) == ("update", True)
