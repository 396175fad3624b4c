// The message, proof, fix and hint for each mistake. wording_of() keeps those that hold.
#pragma once

#include "analyzer/render/wording.h"

namespace layerdiff {

std::string differs(std::string_view what, const auto& candidate, const auto& reference) {
  return text("{} is {} here and {} in the reference", what, candidate, reference);
}

inline std::string replayed(Proof proof, std::string_view change) {
  return proof.kind == Proof::kRepaired
             ? text("replaying your code {} gives the reference's values (rel {:.0e})", change,
                    proof.residual)
             : text("replaying the reference {} reproduces your values (rel {:.0e})", change, proof.residual);
}

inline const char* owner(Side side) { return side == Side::kReference ? "the reference" : "your program"; }

Names each(const auto& items, const auto& spell) {
  Names names(items.size());
  std::ranges::transform(items, names.begin(), spell);
  return names;
}

// input_mistakes.cpp
Wording word(const mistake::StaleMemory& it, Proof proof);
Wording word(const mistake::InputDType& it, Proof proof);
Wording word(const mistake::InputOrder& it, Proof proof);
Wording word(const mistake::InputScale& it, Proof proof);
Wording word(const mistake::InputChannels& it, Proof proof);
Wording word(const mistake::InputLayout& it, Proof proof);
Wording word(const mistake::InputShape& it, Proof proof);
Wording word(const mistake::Letterbox& it, Proof proof);
Wording word(const mistake::MisreadInput& it, Proof proof);
Wording word(const mistake::FixedBatch& it, Proof proof);
Wording word(const mistake::InputRank& it, Proof proof);
Wording word(const mistake::InputValues& it, Proof proof);

// training_mistakes.cpp
Wording word(const mistake::OtherGradient& it, Proof proof);
Wording word(const mistake::OtherLoss& it, Proof proof);
Wording word(const mistake::OtherUpdate& it, Proof proof);
Wording word(const mistake::OtherStatistics& it, Proof proof);

// quantization_mistakes.cpp
Wording word(const mistake::Quantized& it, Proof proof);
Wording word(const mistake::Quantizer& it, Proof proof);

// onnx_mistakes.cpp
Wording word(const mistake::OtherConvention& it, Proof proof);
Wording word(const mistake::FixedShape& it, Proof proof);
Wording word(const mistake::WrongFusion& it, Proof proof);
// With what the mistake means for an export.
Wording for_export(const Finding& finding, Wording wording);
std::string node_phrase(const GraphNode& node);

// ggml_mistakes.cpp
Wording word(const mistake::OtherTokens& it, Proof proof);
// With what the mistake means for a converter.
Wording for_conversion(const Finding& finding, Wording wording);
std::string file_phrase(const GraphNode& node);

// step_mistakes.cpp
Wording word(const mistake::Rearranged& it, Proof proof);
Wording word(const mistake::UnusedMask& it, Proof proof);
Wording word(const mistake::Wiring& it, Proof proof);
Wording word(const mistake::ExchangedOperands& it, Proof proof);
Wording word(const mistake::Overwritten& it, Proof proof);
Wording word(const mistake::LoopCount& it, Proof proof);
Wording word(const mistake::KeptState& it, Proof proof);
Wording word(const mistake::ExchangedOutputs& it, Proof proof);
Wording word(const mistake::OutputShape& it, Proof proof);
Wording word(const mistake::UnseenOutput& it, Proof proof);
Wording word(const mistake::OtherRows& it, Proof proof);
Wording word(const mistake::LoneStep& it, Proof proof);
Wording word(const mistake::MissingSteps& it, Proof proof);
Wording word(const mistake::OtherSteps& it, Proof proof);

}  // namespace layerdiff
