"""What real loops do, with Python on both sides."""

import sys

import pytest
import torch
from product import TESTS, assert_full_match, faults
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from training.jobs import ADAGRAD, ADAM, ADAMW, RMSPROP, SGD, Job


def nudged(job, error=2e-7):
    """Its gradients get other rounding, so that the two sides drift apart as two kernels do."""
    job.net.head.register_full_backward_pre_hook(
        lambda _, gradients: (gradients[0] * (1 + error * gradients[0].sign()),)
    )
    return job


def steps_of(report):
    return [(f["module"], f["cause"], f["training_step"], f["phase"]) for f in report["findings"]]


def assert_open(report, words):
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])
    assert words in report["doubts"][0]


@pytest.mark.parametrize("spelling", ["foreach", "fused"])
@pytest.mark.parametrize(
    "settings", [{**SGD, "nesterov": True, "weight_decay": 0.01}, ADAM, ADAMW, RMSPROP, ADAGRAD], ids=str
)
def test_each_spelling_matches_the_loop_on_either_side(tool, record, settings, spelling):
    other = {"foreach": True} if settings is RMSPROP else {spelling: True}
    loop, spelled = record(nudged(Job("cnn", **settings))), record(Job("cnn", **settings, **other))
    assert_full_match(tool.compare(loop, spelled))
    assert_full_match(tool.compare(spelled, loop))


@pytest.mark.parametrize("spelling", ["foreach", "fused"])
def test_a_setting_is_named_in_each_spelling(judge, spelling):
    [finding] = judge(Job("cnn", **ADAMW, **{spelling: True}), Job("cnn", **ADAMW, betas=(0.9, 0.98)))[
        "findings"
    ]
    assert finding["message"] == "beta2 is 0.98 here and 0.999 in the reference, from step 1 on"


def test_an_unknown_rule_matches_itself_and_its_first_other_update_is_named(judge):
    settings = {"rule": "Adamax", "lr": 0.01}
    assert_full_match(judge(Job("cnn", **settings), nudged(Job("cnn", **settings))))
    report = judge(Job("cnn", **settings), Job("cnn", **settings, betas=(0.8, 0.999)))
    assert steps_of(report) == [("conv", "optimizer", 1, "update")]
    assert "conv.weight" in report["findings"][0]["message"] and not report["findings"][0]["proved"]


@pytest.mark.parametrize("model", ["cnn", "transformer"])
def test_a_run_that_drifts_far_matches_and_a_late_mistake_is_found(tool, record, model):
    settings = {**SGD, "lr": 0.3, "steps": 120}
    reference = record(Job(model, **settings))
    report = tool.compare(reference, record(nudged(Job(model, **settings), 3e-6)))
    assert_full_match(report)
    assert max(abs(loss["candidate"] / loss["reference"] - 1) for loss in report["losses"]) > 1e-2

    late = nudged(Job(model, **settings), 3e-6)
    late.net.head.weight.register_hook(
        lambda gradient: gradient * (1.01 if late.schedule.last_epoch >= 110 else 1)
    )
    assert steps_of(tool.compare(reference, record(late))) == [("head", "gradient", 110, "backward")]


class Accumulating(Job):
    divisor = 2

    def backward(self, x, labels):
        for part in zip(x.chunk(2), labels.chunk(2)):
            (self.loss(*part) / self.divisor).backward()


def test_micro_batches_match_each_other_and_the_whole_batch(judge):
    assert_full_match(judge(Accumulating("cnn", **ADAM), nudged(Accumulating("cnn", **ADAM))))
    assert judge(Job("transformer", **ADAM), Accumulating("transformer", **ADAM))["verdict"] == "match"
    summing = Accumulating("transformer", **ADAM)
    summing.divisor = 1
    [finding] = judge(Job("transformer", **ADAM), summing)["findings"]
    assert (finding["module"], finding["phase"]) == ("<output>", "loss")


class Validating(Job):
    is_in_eval = True

    def update(self):
        super().update()
        with torch.no_grad():
            self.net.train(not self.is_in_eval)(self.inputs[0] * 0.5).argmax(1)
        self.net.train()


def test_a_validation_between_steps_is_judged(judge):
    assert_full_match(judge(Validating("cnn", **ADAM), nudged(Validating("cnn", **ADAM))))
    careless = Validating("cnn", **ADAM)
    careless.is_in_eval = False
    assert steps_of(judge(Validating("cnn", **ADAM), careless)) == [("norm", "training-mode", 1, "forward")]


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing_matches(judge, is_reentrant):
    def checkpointed():
        job = Job("transformer", **ADAM)
        run = job.net.hidden.forward
        job.net.hidden.forward = lambda x: checkpoint(run, x, use_reentrant=is_reentrant)
        return job

    assert_full_match(judge(Job("transformer", **ADAM), nudged(checkpointed())))
    assert_full_match(judge(checkpointed(), nudged(Job("transformer", **ADAM))))


class Mixed(Job):
    dtype, scale = torch.bfloat16, 65536.0

    def __call__(self):
        self.scaler = torch.amp.GradScaler("cpu", self.scale)
        super().__call__()

    def backward(self, x, labels):
        with torch.autocast("cpu", self.dtype):
            loss = self.loss(x, labels)
        self.scaler.scale(loss).backward()

    def update(self):
        self.scaler.step(self.optimiser)
        self.scaler.update()


class Halved(Mixed):
    dtype, scale = torch.half, 256.0


@pytest.mark.parametrize("narrow", [Mixed, Halved])
def test_a_bias_before_a_norm_has_only_noise_in_16_bits(tool, record, narrow):
    traces = record(Job("cnn", **SGD)), record(narrow("cnn", **SGD))
    for pair in traces, traces[::-1]:
        report = tool.compare(*pair, "--allow", "precision")
        assert (report["verdict"], report["findings"]) == ("match", [])


def test_no_factor_is_proved_for_a_gradient_that_is_zero(judge):
    job = Job("cnn", **SGD)
    job.net.conv.bias.register_hook(lambda gradient: gradient + 0.01)
    [finding] = judge(Job("cnn", **SGD), job)["findings"]
    assert (finding["module"], finding["cause"], finding["proved"]) == ("conv", "gradient", False)


def test_autocast_with_loss_scaling(judge):
    assert_full_match(judge(Mixed("transformer", **ADAM), Mixed("transformer", **ADAM, foreach=True)))
    assert faults(judge(Mixed("transformer", **ADAM), Mixed("transformer", **ADAMW))) == [
        ("embedding", "optimizer")
    ]
    assert (
        judge(Job("transformer", **SGD), Mixed("transformer", **SGD), "--allow", "precision")["verdict"]
        == "match"
    )


def test_an_update_that_replaces_the_parameters_matches(judge):
    class Replacing(Job):
        def update(self):
            for weight in self.net.parameters():
                weight.data = weight.data - 0.1 * weight.grad

    assert_full_match(judge(Job("cnn", "SGD", lr=0.1), Replacing("cnn", "SGD", lr=0.1)))
    assert_full_match(judge(Replacing("cnn", "SGD", lr=0.1), Job("cnn", "SGD", lr=0.1)))
    assert faults(judge(Job("cnn", "SGD", lr=0.2), Replacing("cnn", "SGD", lr=0.1))) == [
        ("conv", "optimizer")
    ]


def test_state_that_is_not_restored_is_named(judge):
    resumed, fresh = Job("cnn", **ADAM), Job("cnn", **ADAM)
    resumed(), fresh()
    fresh.optimiser.state.clear()
    [finding] = judge(resumed, fresh)["findings"]
    assert finding["cause"] == "optimizer" and "your program starts with no state" in finding["message"]


def test_a_gradient_that_the_reference_reverses_is_missed_in_the_port(judge):
    reversing = Job("cnn", **SGD)
    reversing.net.head.register_full_backward_hook(lambda _, gradients, __: (-gradients[0],))
    assert steps_of(judge(reversing, Job("cnn", **SGD))) == [("hidden", "gradient", 0, "backward")]


def with_dropout(job, seed, rate=0.3):
    job.net.head = nn.Sequential(nn.Dropout(rate), job.net.head)
    return lambda: (torch.manual_seed(seed), job())


def test_dropout_matches_with_one_seed_and_is_open_with_two(judge):
    def jobs(seed):
        return with_dropout(Job("cnn", **ADAM, steps=20), 0), with_dropout(
            nudged(Job("cnn", **ADAM, steps=20)), seed
        )

    assert_full_match(judge(*jobs(0)))
    assert_open(judge(*jobs(1)), "manual_seed")


def test_another_dropout_rate_is_a_mistake(judge):
    [finding] = judge(with_dropout(Job("cnn", **SGD), 0), with_dropout(Job("cnn", **SGD), 1, 0.5))["findings"]
    assert finding["cause"] == "argument" and "0.5 here and 0.3 in" in finding["message"]


def test_a_last_validation_with_no_counterpart_is_open(judge):
    def validated():
        job = Job("cnn", **SGD, steps=2)
        return lambda: (job(), job.net(job.inputs[0]))

    longer = Job("cnn", **SGD, steps=2)
    assert_open(judge(validated(), lambda: (longer(), longer())), "after its last step")
    assert judge(validated(), Job("cnn", **SGD, steps=2))["verdict"] == "inconclusive"


def test_a_loop_with_no_model_is_open(judge):
    @torch.enable_grad()
    def descend():
        x = torch.ones(3, requires_grad=True)
        (x - 3).square().sum().backward()
        torch.optim.SGD([x], 0.1).step()

    assert judge(descend, descend)["verdict"] == "inconclusive"


def test_dropout_inside_attention_matches(judge):
    def job():
        made = Job("transformer", **ADAM, steps=12)
        made.net.norm = nn.TransformerEncoderLayer(16, 2, 16, 0.2, batch_first=True)
        return made

    assert_full_match(judge(with_dropout(job(), 0), with_dropout(nudged(job(), 1e-4), 0)))


def test_other_initial_weights_are_open(judge):
    other = Job("cnn", **ADAM, seed=1)
    job = Job("cnn", **ADAM)
    other.inputs, other.labels = job.inputs, job.labels
    assert_open(judge(job, other), "other random draws of their parameters")


def test_other_shuffling_is_open(judge):
    def shuffled(seed):
        job = Job("cnn", **ADAM)
        data = TensorDataset(job.inputs.flatten(0, 1), job.labels.flatten())

        @torch.enable_grad()
        def loop():
            torch.manual_seed(seed)
            for batch in DataLoader(data, 8, shuffle=True):
                job.optimiser.zero_grad()
                job.backward(*batch)
                job.update()

        return loop

    assert_full_match(judge(shuffled(0), shuffled(0)))
    assert_open(judge(shuffled(0), shuffled(1)), "turn shuffling off")


def test_a_port_that_trains_less_or_not_at_all_is_no_match(judge):
    def shorter():
        job = Job("cnn", **SGD)
        job.inputs = job.inputs[:4]
        return job

    assert_open(judge(Job("cnn", **SGD), shorter()), "ends before the reference's training step 4")
    assert judge(Job("cnn", **SGD), shorter(), "--partial")["verdict"] == "match"
    idle = Job("cnn", **SGD, steps=1)
    assert_open(
        judge(Job("cnn", **SGD, steps=1), lambda: idle.loss(idle.inputs[0], idle.labels[0])),
        "the reference trains",
    )


def test_an_allowed_cause_is_one_warning_and_later_mistakes_are_found(judge):
    report = judge(Job("cnn", **SGD), Job("cnn", **{**SGD, "lr": 0.2}), "--allow", "optimizer")
    assert (report["verdict"], [warning["cause"] for warning in report["warnings"]]) == (
        "match",
        ["optimizer"],
    )
    clipping = Job("cnn", **{**SGD, "lr": 0.2}, clip_norm=0.1)
    assert faults(judge(Job("cnn", **SGD), clipping, "--allow", "optimizer")) == [("head", "gradient")]


def test_a_loss_that_differs_with_the_same_gradients_is_a_finding(judge):
    class Offset(Job):
        def loss(self, x, labels):
            return super().loss(x, labels) + self.net.head.weight.detach().square().sum()

    [finding] = judge(Job("cnn", **SGD), Offset("cnn", **SGD))["findings"]
    assert (finding["module"], finding["training_step"], finding["phase"]) == ("<output>", 0, "loss")


def test_a_wrong_validation_loss_with_gradients_enabled_is_a_finding(judge):
    def validated(reduction):
        job = Job("transformer", **SGD, steps=2)
        return torch.enable_grad()(
            lambda: (
                job(),
                functional.cross_entropy(job.net(job.inputs[0]), job.labels[0], reduction=reduction),
            )
        )

    assert faults(judge(validated("mean"), validated("sum"))) == [("<output>", "argument")]


def test_each_backward_operator_is_listed_under_its_forward_module(tool, record):
    operators = tool.show(record(Job("cnn", **SGD, steps=2)), "--operators")["operators"]
    found = {(op["run"], op["module"], op["op"], op["backward"]) for op in operators if "backward" in op}
    assert {
        (0, "head", "aten::mm", "AddmmBackward0"),
        (1, "conv", "aten::convolution_backward", "ConvolutionBackward0"),
    } <= found


def test_a_sketch_of_training_is_no_match(tool, record, tmp_path):
    trace = record(Job("cnn", **SGD, steps=1))
    assert tool("sketch", trace, "-o", tmp_path / "sketch").returncode == 0
    assert_open(tool.compare(tmp_path / "sketch", trace), "the reference trains")


def test_runs_selects_steps(tool, record):
    reference = record(Job("cnn", **SGD, gamma=0.5), runs="3-4")
    report = tool.compare(reference, record(Job("cnn", **SGD, gamma=0.5), runs="3-4"))
    assert (report["verdict"], len(report["losses"])) == ("match", 2)
    # Whether rounding in the steps before leaves a doubt depends on the kernels.
    assert not tool.compare(reference, record(nudged(Job("cnn", **SGD, gamma=0.5)), runs="3-4"))["findings"]
    [finding] = tool.compare(
        record(Job("cnn", **SGD, gamma=0.5), runs="0-2"), record(Job("cnn", **SGD), runs="0-2")
    )["findings"]
    assert (finding["cause"], finding["training_step"]) == ("optimizer", 2)


def test_the_text_shows_the_step_the_phase_and_both_losses(tool, record):
    text = tool("compare", record(Job("cnn", **SGD)), record(Job("cnn", **{**SGD, "momentum": 0.5}))).stdout
    assert text.startswith("DIVERGED at conv (Conv2d), step 1 (update)")
    job = Job("cnn", **SGD)
    first = f"{functional.cross_entropy(job.net(job.inputs[0]), job.labels[0]).item():.6g}"
    assert ["0", first, first] in [line.split() for line in text.splitlines()]
    assert "\n> 1 " in text


def test_two_ranks_match_one_process_and_a_missing_average_is_named(tool, record, tmp_path):
    whole = record(Job("transformer", **SGD))
    for mode in "average", "sum":
        tool.record(
            tmp_path / mode,
            sys.executable,
            TESTS / "training" / "ranks.py",
            tmp_path / f"{mode}.store",
            mode,
            env={"PYTHONPATH": TESTS},
        )
    assert tool.compare(whole, tmp_path / "average")["verdict"] == "match"
    for reference in whole, tmp_path / "average":
        [finding] = tool.compare(reference, tmp_path / "sum")["findings"]
        assert finding["cause"] == "gradient" and "does not average" in finding["message"]
