#include "analyzer/graph/ggml/settings.h"

#include <algorithm>

#include "common/ggml_records.h"

namespace layerdiff::ggml {
namespace {

struct SettingRow {
  Topic topic;
  std::string_view nodes, attribute;
  std::string_view key, other_keys;  // the first is named even if the file lacks it, which may be the mistake
};

constexpr std::string_view kAttentionNodes = "FLASH_ATTN_EXT SOFT_MAX MUL_MAT";

constexpr SettingRow kSettings[]{
    {Topic::kEpsilon, "RMS_NORM L2_NORM", "eps", "attention.layer_norm_rms_epsilon"},
    {Topic::kEpsilon, "NORM", "eps", "attention.layer_norm_epsilon"},
    {Topic::kEpsilon, "GROUP_NORM", "eps", "attention.group_norm_epsilon"},
    {Topic::kRotaryBase, "ROPE", "freq_base", "rope.freq_base", "rope.freq_base_swa"},
    {Topic::kRotaryScale, "ROPE", "freq_scale", "rope.scaling.factor",
     "rope.scaling.original_context_length"},
    {Topic::kRotaryPairs, "ROPE", "mode"},
    {Topic::kRotaryWidth, "ROPE", "n_dims", "rope.dimension_count"},
    {Topic::kAttentionScale, kAttentionNodes, "scale", "", "attention.scale"},
    {Topic::kWindow, kAttentionNodes, "mask", "attention.sliding_window", "attention.sliding_window_pattern"},
    {Topic::kHeads, kAttentionNodes, "", "attention.head_count_kv", "attention.head_count"},
    {Topic::kFactor, "SCALE", "s", "",
     "embedding_scale residual_scale logit_scale final_logit_softcapping attn_logit_softcapping"},
};

}  // namespace

std::optional<Whereabouts> whereabouts_of(Topic topic, const Schema& node, const ProcessTrace& trace) {
  const auto* row = std::ranges::find_if(kSettings, [&](const SettingRow& it) {
    return it.topic == topic && std::ranges::any_of(split(it.nodes, ' '), [&](std::string_view type) {
             return node.name == std::string(kNamespace) + std::string(type);
           });
  });
  if (row == std::end(kSettings)) return std::nullopt;
  Whereabouts found{std::string(row->attribute)};
  const std::string prefix(kKeyProperty),
      architecture = trace.property(prefix + std::string(kArchitectureKey));
  if (architecture.empty()) return found;
  const auto in_full = [&](std::string_view key) { return architecture + "." + std::string(key); };
  if (!row->key.empty()) found.keys.push_back(in_full(row->key));
  for (const std::string_view key : split(row->other_keys, ' ')) {
    if (trace.properties.contains(prefix + in_full(key))) found.keys.push_back(in_full(key));
  }
  return found;
}

std::string bias_beside(const std::string& weight) {
  return weight.ends_with(".weight") ? weight.substr(0, weight.rfind('.')) + ".bias" : weight;
}

}  // namespace layerdiff::ggml
