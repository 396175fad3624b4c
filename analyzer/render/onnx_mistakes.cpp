// The words for the mistakes of an export.
#include "analyzer/render/mistakes.h"

namespace layerdiff {

Wording word(const mistake::OtherConvention& it, Proof proof) {
  Names facts, changes;
  for (const mistake::Setting& setting : it.settings) {
    facts.push_back(text("{} is {} here, and the reference computes what {} gives", setting.name,
                         setting.candidate.value_or(""), setting.reference.value_or("")));
    changes.push_back(text("{}={}", setting.name, setting.reference.value_or("")));
  }
  return {fmt::format("{}", fmt::join(facts, "; ")), replayed(proof, text("with {}", changes)),
          text("give the node {}, as a current exporter and opset do", changes), text("try {}", changes)};
}

Wording word(const mistake::FixedShape& it, Proof) {
  if (it.declared.empty()) {
    return {
        text("the model fails on an input of shape {}, which the reference takes: {}", it.given, it.error),
        "", "",
        "tracing makes a constant of any size that Python computes with, as in int(x.size(1)) or len(x). "
        "Keep it a "
        "size of a tensor, and declare that axis dynamic"};
  }
  Names sizes = each(it.declared, [](int64_t size) { return size < 0 ? "?" : std::to_string(size); });
  return {text("the export has fixed this input's shape at [{}], and the reference is given {}",
               fmt::join(sizes, ","), it.given),
          "", "", "export with dynamic_shapes or dynamic_axes for the axes that vary"};
}

Wording word(const mistake::WrongFusion& it, Proof proof) {
  const char* level = std::array{"ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED"}.at(it.level);
  return {
      text("ONNX Runtime's optimiser changes what the model computes here; the level {} avoids it", level),
      text("at that level the same file gives the reference's outputs (rel {:.0e})", proof.residual),
      text("set the session's graph optimisation level to {}", level)};
}

Wording for_export(const Finding& finding, Wording wording) {
  using namespace mistake;
  const Any& what = finding.explanation.what;
  const auto advise = [&](const std::string& advice) { wording.fix = wording.hint = advice; };
  const auto* overflow =
      finding.explanation.sequel ? &*finding.explanation.sequel : std::get_if<NonFinite>(&what);
  const auto* weights = std::get_if<Weights>(&what);
  const bool has_other_weights = weights != nullptr && (weights->likeness() == WeightRelation::kUnrelated ||
                                                        weights->likeness() == WeightRelation::kMisplaced);
  const bool is_constant =
      std::holds_alternative<Arguments>(what) && finding.node && finding.node->attributes.empty();
  if (const auto* mode = std::get_if<TrainingMode>(&what); mode != nullptr && !mode->in_reference) {
    advise("call eval() on the model, and export it again without training=TrainingMode.TRAINING");
  } else if (std::holds_alternative<LoopCount>(what)) {
    wording.message += "; tracing unrolls a loop, as often as it ran for the example input";
    advise("write the loop so that the exporter keeps it, with torch.jit.script or torch.while_loop");
  } else if (overflow != nullptr && overflow->side == Side::kCandidate && overflow->wider) {
    advise("keep this node in float32 when you convert the model, as node_block_list does");
  } else if (std::holds_alternative<InputOrder>(what)) {
    advise("exchange them in the call, or in the export's input_names");
  } else if (!finding.decided_at.empty() &&
             (is_constant || has_other_weights || finding.explanation.cause == Cause::kOperator ||
              finding.explanation.cause == Cause::kUnknown)) {
    wording.message += text(
        "; the reference takes a value out of a tensor at {}, and tracing fixes that value, and any branch "
        "on it, as it was for the example input",
        finding.decided_at);
    wording.hint = "keep the value in a tensor, and branch with torch.where or torch.cond";
    wording.fix += "; if tracing is the reason, " + wording.hint;
  } else if (has_other_weights || (weights != nullptr && weights->likeness() == WeightRelation::kStale)) {
    advise("export again from the weights that the reference has");
  }
  return wording;
}

std::string node_phrase(const GraphNode& node) {
  if (node.op.empty()) return {};
  return text("{} ({}){}", node.name, node.op,
              node.attributes.empty() ? "" : text(", attribute {}", node.attributes));
}

}  // namespace layerdiff
