// Describes LibTorch's values in the core's terms. Nothing here runs an operator or reads an element.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/class_type.h>
#include <ATen/core/ivalue.h>
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/TensorWrapper.h>
#include <c10/util/strides.h>

#include "hook/backend/layouts.h"

namespace layerdiff {

constexpr int kMaxValueDepth = 8;

inline LiveValue text_value(ValueKind kind, std::string_view text) {
  LiveValue value;
  value.kind = kind;
  value.text = to_text(text);
  return value;
}

// The tensors of torch.func hold plain ones.
inline const at::functorch::TensorWrapper* as_grad_wrapper(const c10::TensorImpl& tensor) {
  return tensor.key_set().has(c10::DispatchKey::FuncTorchGradWrapper)
             ? static_cast<const at::functorch::TensorWrapper*>(&tensor)
             : nullptr;
}

inline const at::functorch::BatchedTensorImpl* as_batched(const c10::TensorImpl& tensor) {
  return tensor.key_set().has(c10::DispatchKey::FuncTorchBatched)
             ? static_cast<const at::functorch::BatchedTensorImpl*>(&tensor)
             : nullptr;
}

inline const char* why_unreadable(const c10::TensorImpl& tensor) {
  if (tensor.is_python_dispatch()) return "tensor subclass";
  if (tensor.is_meta()) return "meta tensor";
  const c10::DispatchKeySet keys = tensor.key_set();
  if (tensor._is_zerotensor() || keys.has(c10::DispatchKey::Functionalize) ||
      !(tensor.is_cpu() || is_on_known_device(tensor)) ||
      (!tensor.has_storage() && special_layout(tensor) == nullptr)) {
    return "tensor with no readable storage";
  }
  return nullptr;
}

inline LiveStorage describe_storage(const c10::StorageImpl& storage) {
  const c10::DataPtr& memory = storage.data_ptr();
  return {&storage,
          static_cast<const std::byte*>(memory.get()),
          storage.nbytes(),
          static_cast<int8_t>(memory.device().type()),
          memory.device().index(),
          storage.resizable(),
          memory.get() != nullptr && memory.get_context() == nullptr};
}

inline LiveValue describe_tensor(const c10::TensorImpl& tensor);

inline LiveValue describe_special(const c10::TensorImpl& tensor, const char* layout) {
  LiveValue value;
  Geometry& geometry = value.tensor.geometry;
  geometry.shape = dense_shape(tensor);
  double count = 1;
  for (const int64_t size : geometry.shape) count *= static_cast<double>(std::max<int64_t>(size, 1));
  if (std::string_view(layout) == "sparse" && count > kLargestDensifiedSparse) {
    value.kind = ValueKind::kList;
    for (const c10::TensorImpl* part : sparse_parts(tensor)) value.items.push_back(describe_tensor(*part));
    return value;
  }
  if (tensor.is_nested() && count > kLargestPadded)
    return text_value(ValueKind::kOpaque, "huge nested tensor");

  const c10::ScalarType type =
      tensor.is_quantized() ? c10::kFloat : c10::typeMetaToScalarType(tensor.dtype());
  geometry.dtype = static_cast<DType>(type);
  geometry.strides = c10::IntArrayRef(c10::contiguous_strides(geometry.shape)).vec();
  value.kind = ValueKind::kTensor;
  value.tensor.identity = &tensor;
  value.tensor.storage = {&tensor, nullptr, c10::multiply_integers(geometry.shape) * c10::elementSize(type),
                          static_cast<int8_t>(tensor.device().type()), tensor.device().index()};
  value.tensor.storage.layout = layout;
  return value;
}

// Under vmap a tensor stands for each of many. It is described as all of them, along a first dimension.
inline LiveValue describe_batched(const at::functorch::BatchedTensorImpl& batched) {
  LiveValue value = describe_tensor(*batched.value().unsafeGetTensorImpl());
  if (value.kind != ValueKind::kTensor) return value;
  const int64_t outer = std::ssize(value.tensor.geometry.shape) - batched.value().dim();
  for (Shape* dims : {&value.tensor.geometry.shape, &value.tensor.geometry.strides}) {
    const auto mapped = dims->begin() + outer + batched.bdim();
    std::rotate(dims->begin() + outer, mapped, mapped + 1);
  }
  return value;
}

inline LiveValue describe_tensor(const c10::TensorImpl& tensor) {
  if (const auto* wrapper = as_grad_wrapper(tensor))
    return describe_tensor(*wrapper->value().unsafeGetTensorImpl());
  if (const auto* batched = as_batched(tensor)) return describe_batched(*batched);
  if (const char* reason = why_unreadable(tensor)) return text_value(ValueKind::kOpaque, reason);
  if (const char* layout = special_layout(tensor)) return describe_special(tensor, layout);
  LiveValue value;
  value.kind = ValueKind::kTensor;
  value.tensor = {&tensor,
                  describe_storage(*tensor.unsafe_storage().unsafeGetStorageImpl()),
                  {static_cast<DType>(c10::typeMetaToScalarType(tensor.dtype())), tensor.sizes().vec(),
                   tensor.strides().vec(), tensor.storage_offset()},
                  tensor.is_conj(),
                  tensor.is_neg(),
                  tensor.requires_grad()};
  return value;
}

// Python passes a number where C++ passes a Scalar, but wrapped in a tensor.
inline c10::IValue unwrap_number(const c10::TensorImpl& tensor) {
  const void* data = tensor.data();
  switch (c10::typeMetaToScalarType(tensor.dtype())) {
    case c10::kDouble:
      return *static_cast<const double*>(data);
    case c10::kLong:
      return *static_cast<const int64_t*>(data);
    case c10::kBool:
      return *static_cast<const bool*>(data);
    case c10::kComplexDouble:
      return *static_cast<const c10::complex<double>*>(data);
    default:
      return {};
  }
}

inline c10::ArrayRef<c10::IValue> items_of(const c10::IValue& sequence) {
  return sequence.isList() ? sequence.toListRef() : sequence.toTupleRef().elements().asArrayRef();
}

inline LiveValue describe_value(const c10::IValue& source, int depth = 0) {
  LiveValue value;
  if (source.isTensor()) {
    if (!source.toTensor().defined()) return value;
    const c10::TensorImpl& tensor = *source.unsafeToTensorImpl();
    if (tensor.is_wrapped_number() && why_unreadable(tensor) == nullptr) {
      if (const c10::IValue number = unwrap_number(tensor); !number.isNone()) return describe_value(number);
    }
    return describe_tensor(tensor);
  }
  if (source.isString()) return text_value(ValueKind::kString, source.toStringRef());
  if (source.isDevice()) return text_value(ValueKind::kString, source.toDevice().str());
  if (source.isBool()) {
    value.kind = ValueKind::kBool;
    value.integer = source.toBool() ? 1 : 0;
  } else if (source.isInt()) {
    value.kind = ValueKind::kInt;
    value.integer = source.toInt();
  } else if (source.isDouble()) {
    value.kind = ValueKind::kFloat;
    value.real = source.toDouble();
  } else if (source.isComplexDouble()) {
    value.kind = ValueKind::kComplex;
    value.real = source.toComplexDouble().real();
    value.imaginary = source.toComplexDouble().imag();
  } else if ((source.isList() || source.isTuple()) && depth < kMaxValueDepth) {
    value.kind = ValueKind::kList;
    for (const c10::IValue& item : items_of(source)) {
      value.items.push_back(describe_value(item, depth + 1));
    }
  } else if (!source.isNone()) {
    return text_value(ValueKind::kOpaque, source.tagKind());
  }
  return value;
}

inline std::vector<LiveValue> describe_last(const auto& stack, size_t count) {
  std::vector<LiveValue> values;
  values.reserve(count);
  for (size_t i = stack.size() - std::min(count, stack.size()); i < stack.size(); ++i) {
    values.push_back(describe_value(stack[i]));
  }
  return values;
}

// Whether an operator on it runs other operators, on the plain tensors inside.
inline bool is_subclass(const c10::TensorImpl& tensor) {
  if (const auto* wrapper = as_grad_wrapper(tensor))
    return is_subclass(*wrapper->value().unsafeGetTensorImpl());
  return tensor.is_python_dispatch() || as_batched(tensor) != nullptr;
}

inline bool holds_subclass(const c10::IValue& value) {
  if (value.isTensor()) return is_subclass(*value.unsafeToTensorImpl());
  return value.isList() && std::ranges::any_of(value.toListRef(), holds_subclass);
}

inline std::string dotted(const std::string& prefix, const std::string& name) {
  return prefix.empty() ? name : prefix + "." + name;
}

// Collects the values in tuples, lists, dicts and objects, named by their path.
inline void flatten(const c10::IValue& source, const std::string& path, std::vector<LiveResult>& out,
                    int depth = 0) {
  if (source.isNone() || source.isString() || source.isDevice() || source.isModule()) return;
  if (depth >= kMaxValueDepth) {
    out.push_back({to_text(path), text_value(ValueKind::kOpaque, "deeply nested value")});
  } else if (source.isTuple() ||
             (source.isList() && !source.isIntList() && !source.isDoubleList() && !source.isBoolList())) {
    const c10::ArrayRef<c10::IValue> items = items_of(source);
    for (size_t i = 0; i < items.size(); ++i)
      flatten(items[i], dotted(path, std::to_string(i)), out, depth + 1);
  } else if (source.isGenericDict()) {
    size_t position = 0;
    for (const auto& entry : source.toGenericDict()) {
      const std::string key = entry.key().isString() ? entry.key().toStringRef() : std::to_string(position);
      flatten(entry.value(), dotted(path, key), out, depth + 1);
      ++position;
    }
  } else if (source.isObject()) {
    const c10::ivalue::Object& object = source.toObjectRef();
    for (size_t slot = 0; slot < std::min(object.type()->numAttributes(), object.slots().size()); ++slot)
      flatten(object.getSlot(slot), dotted(path, object.type()->getAttributeName(slot)), out, depth + 1);
  } else {
    out.push_back({to_text(path), describe_value(source)});
  }
}

}  // namespace layerdiff
