// nn.TransformerEncoderLayer runs as one operator in inference. This opens it, to say which part is at fault.
#include <algorithm>

#include "analyzer/explain/explanation.h"

namespace layerdiff {
namespace {

constexpr double kSameStage = 1e-6;

class OpenedLayer {
 public:
  OpenedLayer(Suspect& suspect, const Step& step, Engine& engine)
      : suspect_(suspect), step_(step), engine_(engine) {
    for (const StepId id : suspect.trial.candidate_steps) {
      if (const auto values = suspect.trial.candidate_value(suspect.candidate.steps[id].outputs[0]))
        offered_.push_back(moments(*values));
    }
  }

  // Stages that the candidate computes too clear all those before them.
  ModuleId first_missing_stage() {
    const bool norm_first = argument("norm_first").integer != 0;
    Argument x = argument("src");
    const Argument in = norm_first ? norm(x, "1") : x;
    const Argument attended = stage("qkv_weight", "aten::_native_multi_head_attention", "",
                                    {in,
                                     in,
                                     in,
                                     argument("embed_dim"),
                                     argument("num_heads"),
                                     argument("qkv_weight"),
                                     argument("qkv_bias"),
                                     argument("proj_weight"),
                                     argument("proj_bias"),
                                     argument("mask"),
                                     {ValueKind::kBool},
                                     {ValueKind::kBool, 1},
                                     argument("mask_type")});
    x = stage("", "aten::add", "Tensor", {x, attended});
    if (!norm_first) x = norm(x, "1");
    Argument wide = linear(norm_first ? norm(x, "2") : x, "1");
    wide = stage("", argument("use_gelu").integer != 0 ? "aten::gelu" : "aten::relu", "", {wide});
    x = stage("", "aten::add", "Tensor", {x, linear(wide, "2")});
    if (!norm_first) norm(x, "2");
    return missing_;
  }

 private:
  const Operand* operand(std::string_view name) const {
    const auto found = std::ranges::find_if(
        step_.operands, [&](const Operand& in) { return step_.argument_name(in) == name; });
    return found == step_.operands.end() ? nullptr : &*found;
  }

  Argument argument(const std::string& name) const {
    if (const Operand* tensor = operand(name)) {
      const auto values = suspect_.trial.reference_value(tensor->node);
      if (!values) throw std::runtime_error("its operands are missing");
      return {.kind = ValueKind::kTensor, .array = *values};
    }
    const Value* value = find_argument(*step_.schema, *step_.op, name);
    return value == nullptr ? Argument() : Argument{value->kind, value->integer, value->real};
  }

  // A stage belongs to the module of its weight, or with none to the layer's own code.
  Argument stage(const std::string& weight, std::string_view name, std::string_view overload,
                 const std::vector<Argument>& arguments) {
    const Array result = engine_.run(name, overload, arguments).at(0);
    const Moments wanted = moments(result);
    const Parameter* parameter =
        operand(weight) != nullptr ? suspect_.reference.parameter(operand(weight)->node) : nullptr;
    if (std::ranges::any_of(offered_,
                            [&](const Moments& other) { return distance(wanted, other) <= kSameStage; })) {
      missing_ = 0;
    } else if (missing_ == 0) {
      missing_ = parameter != nullptr ? parameter->module : step_.scope().module;
    }
    return {.kind = ValueKind::kTensor, .array = result};
  }

  Argument norm(const Argument& x, const std::string& number) {
    const Argument shape{.kind = ValueKind::kList, .items = {argument("embed_dim")}};
    return stage(
        "norm_weight_" + number, "aten::layer_norm", "",
        {x, shape, argument("norm_weight_" + number), argument("norm_bias_" + number), argument("eps")});
  }

  Argument linear(const Argument& x, const std::string& number) {
    return stage("ffn_weight_" + number, "aten::linear", "",
                 {x, argument("ffn_weight_" + number), argument("ffn_bias_" + number)});
  }

  Suspect& suspect_;
  const Step& step_;
  Engine& engine_;
  std::vector<Moments> offered_;
  ModuleId missing_ = 0;
};

}  // namespace

ModuleId part_of_encoder_layer(Suspect& suspect) {
  const Trial& trial = suspect.trial;
  if (trial.reference_steps.empty() || trial.candidate_steps.size() < 2) return 0;
  const Step& step = suspect.reference.steps[trial.reference_steps.back()];
  Engine* engine = step.kind->family == "transformer_encoder_layer_fwd" ? trial.engine().get() : nullptr;
  try {
    return engine != nullptr ? OpenedLayer(suspect, step, *engine).first_missing_stage() : 0;
  } catch (const std::exception&) {
    return 0;  // the whole layer is then to blame
  }
}

}  // namespace layerdiff
