// The words for the mistakes of a conversion.
#include "analyzer/render/mistakes.h"

namespace layerdiff {

Wording word(const mistake::OtherTokens& it, Proof) {
  constexpr size_t kListed = 24;
  const auto between = [&](const Shape& ids) {
    const std::span own = std::span(ids).subspan(it.same_start, ids.size() - it.same_start - it.same_end);
    return own.empty()
               ? ""
               : text("[{}]", listed(each(own, [](int64_t id) { return std::to_string(id); }), kListed));
  };
  const std::string wanted = between(it.reference), got = between(it.candidate);
  const std::string where = it.same_start == 0 ? "at the start"
                            : it.same_end == 0 ? "at the end"
                                               : text("from position {} on", it.same_start);
  const std::string what = wanted.empty() ? text("your program adds {} {}", got, where)
                           : got.empty()
                               ? text("your program lacks {} {}", wanted, where)
                               : text("{} your program has {} and the reference {}", where, got, wanted);
  const bool is_first_alone =
      it.same_start == 0 && it.same_end + 1 == std::max(it.reference.size(), it.candidate.size());
  return {
      text("the token ids differ: {} ({} tokens here, {} in the reference)", what, it.candidate.size(),
           it.reference.size()),
      "", "",
      is_first_alone
          ? "if that is the BOS token, set tokenizer.ggml.add_bos_token as the reference's tokenizer has it"
          : "use one chat template on both sides, or none, and check the tokenizer's keys; or give the "
            "reference your program's ids"};
}

Wording for_conversion(const Finding& finding, Wording wording) {
  using namespace mistake;
  const Any& what = finding.explanation.what;
  const GraphNode node = finding.node.value_or(GraphNode());
  const auto* quantizer = std::get_if<Quantizer>(&what);
  if (quantizer != nullptr && quantizer->kind == Quantizer::kKernel) {
    wording.message =
        "this node's result is not what its inputs give, with the rounding that ggml is known to do";
    wording.fix =
        "try another build of ggml, whose kernel may differ, or whose parameters layerdiff may know better";
  } else if (std::holds_alternative<RotaryPairs>(what)) {
    wording.fix =
        std::get<RotaryPairs>(what).has_neighbours
            ? "permute the rows of each query and key head in the converter, or give the model the NEOX rope "
              "type"
            : "leave the rows of the query and key heads as they are in the converter, or give the model the "
              "NORM rope type";
  } else if (std::holds_alternative<HeadGrouping>(what)) {
    wording.fix = "order the heads in the converter so that neighbouring queries share their keys and values";
  } else if (std::holds_alternative<Weights>(what) && !node.tensors.empty()) {
    wording.fix += text("; the converter writes it as {}", node.tensors);
  }
  return wording;
}

std::string file_phrase(const GraphNode& node) {
  Names parts;
  if (!node.tensors.empty()) parts.push_back(text("tensor {}", node.tensors));
  if (!node.keys.empty()) parts.push_back(text("key {}", node.keys));
  return text("{}", fmt::join(parts, "; "));
}

}  // namespace layerdiff
