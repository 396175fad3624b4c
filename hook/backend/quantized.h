// The scales of quantised tensors, and what packed weights hold.
#pragma once

#include <ATen/core/function.h>

#include <unordered_map>

#include "hook/backend/values.h"

namespace layerdiff {

// A record has to fit in a frame.
constexpr int64_t kMostChannels = 1 << 19;

inline std::vector<double> numbers_in(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.cpu().to(c10::kDouble).contiguous();
  const auto* first = static_cast<const double*>(dense.const_data_ptr());
  return {first, first + dense.numel()};
}

inline std::optional<LiveQuantization> quantization_of(const c10::TensorImpl& source) {
  if (!source.is_quantized()) return std::nullopt;
  const Unobserved unobserved;
  const at::Tensor tensor = borrowed(source);
  const c10::ScalarType type = tensor.scalar_type();
  const int bits = type == c10::kQInt32 ? 32 : type == c10::kQUInt4x2 ? 4 : type == c10::kQUInt2x4 ? 2 : 8;
  const int64_t levels = int64_t{1} << bits, lowest = type == c10::kQInt8 || bits == 32 ? -levels / 2 : 0;
  LiveQuantization it{lowest, lowest + levels - 1};
  if (tensor.qscheme() == c10::kPerTensorAffine) {
    it.scales = {tensor.q_scale()};
    it.zero_points = {static_cast<double>(tensor.q_zero_point())};
    return it;
  }
  it.axis = tensor.q_per_channel_axis();
  if (it.axis < 0 || it.axis >= tensor.dim() || tensor.size(it.axis) > kMostChannels) return std::nullopt;
  it.scales = numbers_in(tensor.q_per_channel_scales());
  it.zero_points = numbers_in(tensor.q_per_channel_zero_points());
  const bool is_whole =
      std::ssize(it.scales) == tensor.size(it.axis) && it.zero_points.size() == it.scales.size();
  return is_whole ? std::optional(it) : std::nullopt;
}

// Unpacking takes longer than the layer does, so each is unpacked once. Needs the recording's lock.
class PackedWeights {
 public:
  // As docs/format.md lists it. Null for any other argument, and where LibTorch cannot unpack.
  const c10::IValue* contents(const c10::IValue& value) {
    if (!is_packed(value)) return nullptr;
    const auto holder = value.toObjectRef().getSlot(0).toCapsule();
    auto known = known_.find(holder.get());
    if (known == known_.end()) {
      std::erase_if(known_, [](const auto& entry) { return entry.second.holder.expired(); });
      known = known_.emplace(holder.get(), Known{WeakHolder(holder), unpacked(value)}).first;
    }
    return known->second.contents.isNone() ? nullptr : &known->second.contents;
  }

  void clear() { known_.clear(); }

 private:
  using WeakHolder = c10::weak_intrusive_ptr<torch::CustomClassHolder>;
  struct Known {
    WeakHolder holder;  // which keeps its address from being reused
    c10::IValue contents;
  };

  static bool is_packed(const c10::IValue& value) {
    if (!value.isObject() || !value.isCustomClass()) return false;
    const auto& name = value.toObjectRef().type()->name();
    return name && (name->prefix() == "__torch__.torch.classes.quantized" ||
                    name->qualifiedName() == "__torch__.torch.classes.rnn.CellParamsBase");
  }

  static c10::IValue unpacked(const c10::IValue& packed) try {
    const Unobserved unobserved;
    const auto type = packed.toObjectRef().type();
    const auto call = [&](const char* method) { return type->getMethod(method)({packed}); };
    std::vector<c10::IValue> items;
    if (type->findMethod("unpack") == nullptr) {
      const c10::IValue state = call("__getstate__");  // of a recurrent layer, whose two products come last
      for (const c10::IValue& product : items_of(items_of(state).back())) items.push_back(unpacked(product));
    } else if (const c10::IValue tensors = call("unpack"); tensors.isTuple()) {
      items = items_of(tensors).vec();
    } else {
      items = {tensors};
    }
    for (const char* method : {"stride", "padding", "output_padding", "dilation", "groups", "transpose"}) {
      if (type->findMethod(method) != nullptr) items.push_back(call(method));
    }
    return c10::ivalue::Tuple::create(std::move(items));
  } catch (const std::exception&) {
    return {};
  }

  std::unordered_map<const void*, Known> known_;
};

}  // namespace layerdiff
