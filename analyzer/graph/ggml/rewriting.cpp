#include "analyzer/graph/ggml/rewriting.h"

#include "analyzer/graph/operators.h"

namespace layerdiff::ggml {
namespace {

DType opened_dtype(DType dtype) { return is_inexact(dtype) ? DType::kFloat32 : DType::kInt64; }

}  // namespace

std::optional<Place> place_in(const Schema& schema, const Operator& op) {
  const auto given = [&](std::string_view name) {
    const Value* value = find_argument(schema, op, name);
    return value != nullptr ? *value : Value();
  };
  Place place{given("storage").integer,
              {.dtype = DType::kUInt8, .offset = given("offset").integer},
              {given("type").text, given("block").integer, given("block_bytes").integer}};
  for (const Value& size : given("shape").items) place.geometry.shape.push_back(size.integer);
  for (const Value& stride : given("strides").items) place.geometry.strides.push_back(stride.integer);
  const bool is_sound = place.format.block > 0 && place.format.block_bytes > 0 &&
                        std::ssize(place.geometry.shape) == kRank && place.geometry.fits(UINT64_MAX >> 16);
  return is_sound ? std::optional(std::move(place)) : std::nullopt;
}

Value trimmed_to(Value value, int64_t rank) {
  while (rank_of(value) > rank && size_of(value, 0) == 1) value = select(value, 0, 0);
  return value;
}

Value Rewriting::open(const Tensor& tensor) {
  const auto [known, is_new] = opened.try_emplace(tensor.snapshot);
  if (const DType dtype = tensor.geometry.dtype; is_new) {
    const Shape all{static_cast<int64_t>(recorded.snapshots[tensor.snapshot].bytes / info(dtype).size)};
    known->second = add_tensor(opened_dtype(dtype), all);
    made.snapshots.back().origin = SnapshotOrigin::kFirstSeen;
    give_values(known->second, {tensor.snapshot, Geometry::contiguous(dtype, all)});
  }
  Tensor view{known->second.snapshot, tensor.geometry};
  view.geometry.dtype = known->second.geometry.dtype;
  view.geometry.offset += known->second.geometry.offset;
  require(view.geometry.fits(made.snapshots[view.snapshot].bytes));
  return tensor_value(view);
}

std::optional<Array> Rewriting::wide_values(const Tensor& tensor) const {
  auto own = is_complex(tensor.geometry.dtype) ? std::nullopt : values(tensor);
  if (!own || own->dtype == opened_dtype(own->dtype)) return own;
  const Array numbers = to_doubles(*own);
  if (is_inexact(own->dtype)) return narrowed(numbers, DType::kFloat32);
  Array wholes = make_array(DType::kInt64, own->shape);
  std::ranges::copy(doubles(numbers), reinterpret_cast<int64_t*>(wholes.data.get()));
  return wholes;
}

void Rewriting::give_values(const Tensor& into, const Tensor& tensor) {
  if (into.geometry.is_contiguous() && into.geometry.dtype == tensor.geometry.dtype &&
      made.snapshots[into.snapshot].bytes == recorded.snapshots[tensor.snapshot].bytes)
    return take_values(into.snapshot, tensor);
  const auto all = wide_values(tensor);
  if (all && all->dtype == into.geometry.dtype && numel(*all) == into.geometry.numel())
    fill_through(into, reshaped(*all, into.geometry.shape));
}

// It keeps its dtype, so that it need not be held in memory.
void Rewriting::add_weight(const Tensor& tensor, const Leaf& leaf, ModuleId model) {
  if (!is_inexact(tensor.geometry.dtype) || !tensor.geometry.is_contiguous()) return;
  const Tensor weight = opened[tensor.snapshot] =
      add_tensor(tensor.geometry.dtype, shape_of(trimmed_to(tensor_value(tensor), 1)));
  give_values(weight, tensor);
  made.events.emplace_back(Parameter{model, leaf.name, false, weight});
  if (leaf.place.format.rounds())
    add_record(std::string(kLeaf), arguments_of(NarrowWeight{weight, leaf.place.format}), {});
}

void Rewriting::add_record(const std::string& name, const NamedValues& arguments, Operator op) {
  Schema schema{name};
  op.arguments.clear();
  for (const auto& [formal, value] : arguments) {
    schema.arguments.push_back({formal, true, false});
    op.arguments.push_back(value);
  }
  op.schema = schema_for(std::move(schema));
  made.events.emplace_back(std::move(op));
}

}  // namespace layerdiff::ggml
