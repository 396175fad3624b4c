#include "hook/core/operator_traits.h"

#include <algorithm>

#include "common/collectives.h"
#include "common/one_of.h"

namespace layerdiff {
namespace {

// Their schemas allow a view, but they copy when they must.
bool may_copy(std::string_view name) {
  return is_one_of(name,
                   {"contiguous", "flatten", "pin_memory", "ravel", "reshape", "reshape_as", "resolve_conj",
                    "resolve_neg", "to", "_autocast_to_full_precision", "_autocast_to_reduced_precision"});
}

bool changes_only_metadata(std::string_view name) {
  return is_one_of(name, {"_has_compatible_shallow_copy_type", "is_same_size", "as_strided_", "detach_",
                          "record_stream", "requires_grad_", "resize_", "resize_as_", "set_", "set_data",
                          "squeeze_", "swapaxes_", "swapdims_", "t_", "transpose_", "unsqueeze_"});
}

bool ignores_values_of_self(std::string_view name) {
  return name.ends_with("_like") || name.starts_with("new_") ||
         is_one_of(name, {"bernoulli_", "copy_", "exponential_", "fill_", "normal_", "random_", "uniform_",
                          "zero_"});
}

void narrow_to_indices(Geometry& region, int64_t dim, const LiveValue& index) {
  const auto rank = std::ssize(region.shape);
  const Geometry& geometry = index.tensor.geometry;
  if (dim < -rank || dim >= rank || index.kind != ValueKind::kTensor || !index.tensor.storage.on_host() ||
      index.tensor.storage.data == nullptr || !geometry.fits(index.tensor.storage.bytes) ||
      geometry.dtype != DType::kInt64 || geometry.numel() == 0) {
    return;
  }
  dim = (dim + rank) % rank;
  std::vector<int64_t> indices(geometry.numel());
  gather(geometry, index.tensor.storage.data + geometry.span().begin,
         reinterpret_cast<std::byte*>(indices.data()));
  const auto [low, high] = std::ranges::minmax(indices);
  if (low < 0 || high >= region.shape[dim]) return;
  region.offset += low * region.strides[dim];
  region.shape[dim] = high - low + 1;
}

// c10d's schemas do not say that they write.
void classify_collective(LiveSchema& schema, OperatorTraits& traits) {
  const std::string_view qualified = view_of(schema.name);
  const std::string_view name = qualified.substr(qualified.rfind(':') + 1);
  if (schema.arguments.empty() || name.ends_with("barrier_")) return;
  if (!qualified.starts_with("c10d::")) {
    traits.is_wait = schema.arguments[0].is_out = name == "wait_tensor";
    if (!traits.is_wait) traits.completion = Completion::kAfterWait;
  } else if (name.ends_with('_')) {
    traits.completion = Completion::kWithItsWork;
    schema.arguments[0].written = true;
    schema.arguments[0].is_out =
        !is_one_of(name, {"allreduce_", "allreduce_coalesced_", "broadcast_", "reduce_"});
  }
}

// A norm updates its statistics, and nothing holds an operator from outside ATen to its schema.
void find_silent_writes(OperatorTraits& traits) {
  const Schema& schema = traits.schema;
  if (is_collective(schema.name) || schema.name.ends_with("_no_training")) return;
  const bool is_custom = !schema.name.starts_with("aten::");
  for (size_t index = 0; index < schema.arguments.size(); ++index) {
    const SchemaArgument& argument = schema.arguments[index];
    if (!argument.written && (is_custom ? !traits.is_weight[index] : argument.name.starts_with("running_")))
      traits.silently_written.push_back(index);
    if (!is_custom && is_one_of(argument.name, {"training", "use_input_stats"})) traits.silent_if = index;
  }
}

}  // namespace

OperatorTraits classify(LiveSchema schema, bool has_views) {
  OperatorTraits traits;
  if (is_collective(view_of(schema.name))) classify_collective(schema, traits);
  traits.schema = {std::string(view_of(schema.name)), std::string(view_of(schema.overload)), {}};
  const std::string_view qualified = traits.schema.name;
  const std::string_view name = qualified.starts_with("aten::") ? qualified.substr(6) : qualified;
  const bool metadata_only = changes_only_metadata(name);
  const bool view = has_views && schema.may_return_view && !may_copy(name) && qualified.starts_with("aten::");
  for (const LiveSchema::Argument& argument : schema.arguments) {
    const std::string_view label = view_of(argument.name);
    const bool unread = metadata_only || view || argument.is_out ||
                        (label == "self" && ignores_values_of_self(name)) ||
                        (label == "other" && is_one_of(name, {"reshape_as", "to", "type_as"}));
    traits.schema.arguments.push_back({std::string(label), !unread, argument.written && !metadata_only});
    traits.is_weight.push_back(label == "weight");
    traits.writes |= argument.written;
  }
  find_silent_writes(traits);
  traits.leaves_uninitialised = metadata_only || name.starts_with("empty") || name.starts_with("new_empty");
  traits.depends_on_settings =
      std::ranges::any_of(std::initializer_list<std::string_view>{"conv", "mm", "matmul", "linear", "einsum",
                                                                  "lstm", "gru", "rnn", "attention", "dot"},
                          [&](std::string_view part) { return name.find(part) != std::string_view::npos; });
  return traits;
}

Geometry written_region(const Schema& schema, std::span<const LiveValue> arguments) {
  Geometry region = arguments[0].tensor.geometry;
  if (is_one_of(schema.name, {"aten::index_copy_", "aten::index_add_", "aten::index_fill_", "aten::scatter_",
                              "aten::scatter_add_"})) {
    if (arguments[1].kind == ValueKind::kInt) narrow_to_indices(region, arguments[1].integer, arguments[2]);
  } else if (is_one_of(schema.name, {"aten::index_put_", "aten::_index_put_impl_"})) {
    int64_t dim = 0;
    for (const LiveValue& index : arguments[1].items) {
      // A mask spans several dimensions, which shifts the rest.
      if (index.kind != ValueKind::kNone && index.tensor.geometry.dtype != DType::kInt64) break;
      narrow_to_indices(region, dim++, index);
    }
  }
  return region;
}

}  // namespace layerdiff
