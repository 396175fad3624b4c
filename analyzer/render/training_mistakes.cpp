#include "analyzer/render/mistakes.h"

namespace layerdiff {
namespace {

std::string parameters(const auto& it) {
  return it.others == 0
             ? it.parameter
             : text("{} and {} more parameter{}", it.parameter, it.others, it.others == 1 ? "" : "s");
}

std::string reproduced(std::string_view change, Proof proof) {
  return text("the reference's gradients, {}, are yours (rel {:.0e})", change, proof.residual);
}

Wording without_gradient(const mistake::OtherGradient& it, const char* reason, const char* fix) {
  return {text("there is no gradient for {} in {}: {}", parameters(it), owner(it.side), reason),
          text("the backward pass of {} never reaches it, and the other side's does", owner(it.side)),
          it.side == Side::kCandidate
              ? fix
              : "stop the gradient in the same way, or let it through in the reference"};
}

Wording clipped(const mistake::OtherGradient& it, const char* what, Proof proof) {
  const auto limit = [&](double value) {
    return std::isinf(value) ? "not clipped" : text("clipped to {} {:.4g}", what, value);
  };
  const auto [reference, candidate] = it.figures;
  return {text("the gradients are {} here and {} in the reference", limit(candidate), limit(reference)),
          reproduced(limit(candidate), proof),
          std::isinf(reference)
              ? "remove the clipping"
              : text("clip them to {} {:.4g} between backward() and step()", what, reference)};
}

std::string setting_of(const mistake::OptimizerSetting& setting, double value) {
  using enum mistake::OptimizerSetting::Name;
  constexpr std::array kRules{"SGD", "Adam", "AdamW", "RMSprop", "Adagrad"};
  if (setting.name == kRule) return kRules.at(static_cast<size_t>(value));
  if (setting.name == kNesterov || setting.name == kAmsgrad || setting.name == kCentered)
    return value != 0 ? "on" : "off";
  return text("{:.4g}", value);
}

const char* name_of(const mistake::OptimizerSetting& setting) {
  constexpr std::array kNames{
      "the optimiser", "the learning rate", "momentum", "dampening", "nesterov", "beta1", "beta2", "alpha",
      "eps",           "weight_decay",      "amsgrad",  "centered"};
  return kNames.at(setting.name);
}

}  // namespace

Wording word(const mistake::OtherGradient& it, Proof proof) {
  using enum mistake::OtherGradient::Kind;
  const std::string after = it.function.empty() ? "" : text(", after the custom backward {}", it.function);
  const std::string look = it.function.empty()
                               ? "look at the hooks and at what lies between this module and the loss"
                               : "check that function's derivative";
  const double factor = it.figures.second;
  switch (it.kind) {
    case kDetached:
      return without_gradient(it, "a detach() or a no_grad block lies between it and the loss",
                              "remove that detach() or no_grad");
    case kNotTracked:
      return without_gradient(it, "it is used under no_grad", "run that module with gradients enabled");
    case kFrozen:
      return without_gradient(it, "it is frozen or detached, and does not require one",
                              "set requires_grad on it, and use it directly");
    case kUnregistered:
      return {text("{} is not registered, so parameters() lacks it and it is never updated", parameters(it)),
              "it has the right gradient and keeps its values, and no module lists it",
              "pass it, or its module, through register_parameter or register_module"};
    case kAccumulated:
      return {
          text("{} adds the gradients of {} to those of the step before, as without zero_grad()",
               owner(it.side), parameters(it)),
          reproduced(it.side == Side::kCandidate ? "plus your last step's" : "less their last step's", proof),
          text("call zero_grad() in each step of {}", owner(it.side))};
    case kNotAveraged:
      return {text("{} sums the gradients over the ranks, and does not average them", owner(it.side)),
              reproduced(text("times {:.4g}", factor), proof),
              "divide them by the number of ranks after the all-reduce"};
    case kClippedByNorm:
      return clipped(it, "the norm", proof);
    case kClippedByValue:
      return clipped(it, "the value", proof);
    case kScaled:
      return {text("the gradient of {} is {:.4g} times the reference's{}", parameters(it), factor, after),
              reproduced(text("times {:.4g}", factor), proof), "remove that factor; " + look};
    default:
      return {text("the gradient of {} differs although the forward pass agrees{}", parameters(it), after),
              "", "", look};
  }
}

Wording word(const mistake::OtherLoss& it, Proof proof) {
  const std::string message = differs("the loss", text("{:.6g}", it.candidate), text("{:.6g}", it.reference));
  if (!it.factor) return {message, "", "", "compare the two losses' terms, targets and weights"};
  return {text("{}, which is {:.4g} times as much", message, *it.factor),
          reproduced(text("times {:.4g}", *it.factor), proof),
          "give the loss the reference's reduction and scale"};
}

Wording word(const mistake::OtherUpdate& it, Proof proof) {
  using enum mistake::OtherUpdate::Kind;
  if (it.kind == kLeftOut) {
    return {text("{} does not update {}", owner(it.side), parameters(it)),
            "no operator writes it after the backward pass",
            it.side == Side::kCandidate ? "give it to the optimiser, and call step()"
                                        : "leave it out of the optimiser"};
  }
  if (it.kind == kFreshState) {
    return {text("the optimiser of {} starts with no state, and the other side's with a restored one",
                 owner(it.side)),
            "", "", "load the optimiser's state along with the weights, on both sides"};
  }
  if (it.kind == kUnrelated) {
    return {text("the update of {} differs although the gradient agrees", parameters(it)), "", "",
            "no known rule accounts for both sides; compare the code of the two updates"};
  }
  const Names settings = each(it.settings, [](const auto& setting) {
    return differs(name_of(setting), setting_of(setting, setting.candidate),
                   setting_of(setting, setting.reference));
  });
  const Names fixes = each(it.settings, [](const auto& setting) {
    return text("{} to {}", name_of(setting), setting_of(setting, setting.reference));
  });
  const bool is_shifted = it.kind != kSettings;
  return {text("{}{}, from step {} on",
               !is_shifted                 ? ""
               : it.kind == kScheduleAhead ? "the schedule is one step ahead: "
                                           : "the schedule is one step behind: ",
               fmt::join(settings, "; "), it.step),
          text("the reference's rule with that change reproduces your updates of {} (rel {:.0e})",
               it.parameter, proof.residual),
          is_shifted ? "advance the schedule at the point where the reference does, usually after step()"
                     : text("set {}", fmt::join(fixes, " and "))};
}

Wording word(const mistake::OtherStatistics& it, Proof) {
  const std::string message = text("the step leaves other values in {}", it.buffer);
  if (!it.momentum)
    return {message, "", "", "look for other first values, or for further calls in training mode"};
  return {text("{}: {}", message,
               differs("momentum", text("{:g}", it.momentum->second), text("{:g}", it.momentum->first))),
          "", "", "give the norm the reference's momentum"};
}

}  // namespace layerdiff
