// Every operator is the CPU's, on the memory that is ahead.
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include <span>

#include "device.h"

namespace standin {
namespace {

struct InsideKernel {
  at::DisableRecordFunctionGuard unobserved;
  c10::impl::ExcludeDispatchKeyGuard untraced{c10::DispatchKey::Tracer};
};

bool is_on_device(const at::Tensor& tensor) { return tensor.defined() && tensor.device().type() == kType; }

void lay_out_like(const at::Tensor& tensor, const at::Tensor& model) {
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides(), model.storage_offset());
}

at::Tensor view_like(const c10::Storage& storage, const at::Tensor& model) {
  const auto key = storage.device_type() == kType ? c10::DispatchKey::PrivateUse1 : c10::DispatchKey::CPU;
  auto view = at::detail::make_tensor<c10::TensorImpl>(c10::Storage(storage), key, model.dtype());
  lay_out_like(view, model);
  return view;
}

c10::Storage on_host(const c10::Storage& storage, void* (*memory)(const void*)) {
  return {c10::Storage::use_byte_size_t(), storage.nbytes(), c10::DataPtr(memory(storage.data()), c10::kCPU),
          c10::GetCPUAllocator(), /*resizable=*/true};
}

// It does not keep the device's memory from being freed.
at::Tensor on_host(const at::Tensor& tensor, void* (*memory)(const void*)) {
  return view_like(on_host(tensor.storage(), memory), tensor);
}

void land_later(const at::Tensor& tensor) {
  enqueue(current_stream(),
          [into = on_host(tensor, landed), values = on_host(tensor, ahead).clone()] { into.copy_(values); });
}

// One call, with the CPU's stand-ins for its arguments.
class Call {
 public:
  c10::IValue to_host(const c10::IValue& value, bool is_written) {
    if (value.isDevice() && value.toDevice().type() == kType) return c10::Device(c10::kCPU);
    if (value.isStorage()) return storage_to_host(value.toStorage());
    if (value.isList())
      return mapped(value, [&](const c10::IValue& item) { return to_host(item, is_written); });
    if (!value.isTensor() || !value.toTensor().defined()) return value;
    const at::Tensor& tensor = value.toTensor();
    if (!is_on_device(tensor)) {
      TORCH_CHECK(tensor.dim() == 0 || !tensor.is_floating_point(),
                  "Expected all tensors on the same device");
      return value;
    }
    const at::Tensor host = view_like(storage_to_host(tensor.storage()), tensor);
    if (is_written) written_.emplace_back(host, tensor);
    return host;
  }

  void finish_writes(bool has_values) {
    for (const auto& [host, tensor] : written_) {
      tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(storage_to_device(host.storage()));
      lay_out_like(tensor, host);
      if (has_values) land_later(tensor);
    }
  }

  c10::IValue to_device(const c10::IValue& value) {
    if (value.isList()) return mapped(value, [&](const c10::IValue& item) { return to_device(item); });
    if (!value.isTensor() || !value.toTensor().defined()) return value;
    for (const auto& [host, tensor] : written_) {
      if (host.is_same(value.toTensor())) return tensor;
    }
    return view_like(storage_to_device(value.toTensor().storage()), value.toTensor());
  }

 private:
  static c10::IValue mapped(const c10::IValue& list, const auto& change) {
    c10::impl::GenericList items(list.toList().elementType());
    for (const c10::IValue& item : list.toListRef()) items.push_back(change(item));
    return items;
  }

  c10::Storage storage_to_host(const c10::Storage& storage) {
    for (const auto& [host, device] : storages_) {
      if (device.is_alias_of(storage)) return host;
    }
    return storages_.emplace_back(on_host(storage, ahead), storage).first;
  }

  // One that is new or has grown gets a block, and all its contents land there.
  c10::Storage storage_to_device(const c10::Storage& host) {
    auto known =
        std::ranges::find_if(storages_, [&](const auto& both) { return both.first.is_alias_of(host); });
    if (known == storages_.end()) {
      known = storages_.emplace(known, host,
                                c10::Storage(c10::Storage::use_byte_size_t(), 0, device_allocator(), true));
    }
    const c10::Storage& device = known->second;
    if (device.nbytes() == host.nbytes()) return device;
    device.set_data_ptr_noswap(device_allocator()->allocate(host.nbytes()));
    device.set_nbytes(host.nbytes());
    const auto* bytes = static_cast<const std::byte*>(host.data());
    std::copy_n(bytes, host.nbytes(), static_cast<std::byte*>(ahead(device.data())));
    enqueue(current_stream(),
            [into = static_cast<std::byte*>(landed(device.data())),
             values = std::vector(bytes, bytes + host.nbytes())] { std::ranges::copy(values, into); });
    return device;
  }

  std::vector<std::pair<c10::Storage, c10::Storage>> storages_;  // the host's, and the device's
  std::vector<std::pair<at::Tensor, at::Tensor>> written_;
};

void run_with(const c10::OperatorHandle& op, torch::jit::Stack* stack, const auto& prepare) {
  const c10::FunctionSchema& schema = op.schema();
  const InsideKernel inside;
  Call call;
  auto value = stack->end() - std::ssize(schema.arguments());
  for (const c10::Argument& formal : schema.arguments()) {
    const bool is_written = (formal.alias_info() != nullptr && formal.alias_info()->isWrite()) ||
                            formal.name().starts_with("running_");
    *value = prepare(formal.name(), call.to_host(*value, is_written));
    ++value;
  }
  op.callBoxed(stack);
  call.finish_writes(schema.name() != "aten::set_" && schema.name() != "aten::resize_");
  for (value = stack->end() - std::ssize(schema.returns()); value != stack->end(); ++value)
    *value = call.to_device(*value);
}

void run(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  run_with(op, stack, [](const std::string&, c10::IValue value) { return value; });
}

// TF32 keeps 10 bits of the factors' fractions.
void multiply(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const bool is_told = op.schema().arguments().back().name() == "allow_tf32";
  const bool allows_tf32 = is_told ? stack->back().toBool() : at::globalContext().allowTF32CuBLAS();
  run_with(op, stack, [&](const std::string& name, const c10::IValue& value) -> c10::IValue {
    const bool is_factor = name == "input" || name == "weight" || name.starts_with("mat");
    if (!allows_tf32 || !is_factor || value.toTensor().dtype() != c10::kFloat) return value;
    return value.toTensor().view(c10::kInt).add(1 << 12).bitwise_and(-(1 << 13)).view(c10::kFloat);
  });
}

at::Tensor copy_from(const at::Tensor& source, const at::Tensor& target, bool non_blocking) {
  const InsideKernel inside;
  if (is_on_device(target)) {
    on_host(target, ahead).copy_(is_on_device(source) ? on_host(source, ahead) : source);
    land_later(target);
    return target;
  }
  enqueue(current_stream(), [into = view_like(target.storage(), target), values = on_host(source, landed)] {
    into.copy_(values);
  });
  if (!non_blocking || !is_pinned(target.storage().data())) wait_on_host(current_stream());
  return target;
}

using Bias = const std::optional<at::Tensor>&;

std::vector<at::Tensor> gates_of(const at::Tensor& product, Bias bias, int64_t count) {
  return (bias && bias->defined() ? product.add(*bias) : product).chunk(count, 1);
}

// LibTorch runs a cell with these on any device. The last result is a workspace.
auto gru_cell(const at::Tensor& of_input, const at::Tensor& of_state, const at::Tensor& state,
              Bias input_bias, Bias state_bias) {
  const auto x = gates_of(of_input, input_bias, 3), h = gates_of(of_state, state_bias, 3);
  const at::Tensor keep = x[1].add(h[1]).sigmoid();
  const at::Tensor proposed = x[2].addcmul(x[0].add(h[0]).sigmoid(), h[2]).tanh();
  return std::tuple(proposed.lerp(state, keep), state.clone());
}

auto lstm_cell(const at::Tensor& of_input, const at::Tensor& of_state, const at::Tensor& cell,
               Bias input_bias, Bias state_bias) {
  const auto x = gates_of(of_input, input_bias, 4), h = gates_of(of_state, state_bias, 4);
  const auto gate = [&](size_t index) { return x[index].add(h[index]); };
  const at::Tensor next = cell.mul(gate(1).sigmoid()).addcmul(gate(0).sigmoid(), gate(2).tanh());
  return std::tuple(next.tanh().mul(gate(3).sigmoid()), next, cell.clone());
}

void run_in_half(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard once(c10::DispatchKey::AutocastPrivateUse1);
  for (c10::IValue& value : std::span(*stack).last(op.schema().arguments().size())) {
    if (value.isTensor() && value.toTensor().defined()) value = value.toTensor().to(c10::kHalf);
  }
  op.callBoxed(stack);
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, library) {
  for (const char* name : {"addmm", "conv2d", "linear"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<run_in_half>());
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<run>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_copy_from", copy_from);
  library.impl("_thnn_fused_gru_cell", gru_cell);
  library.impl("_thnn_fused_lstm_cell", lstm_cell);
  library.impl("_has_compatible_shallow_copy_type",
               [](const at::Tensor&, const at::Tensor&) { return true; });
  for (const char* name : {"addmm", "_convolution", "mm"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<multiply>());
  // Left to LibTorch, these would call kernels that the CPU lacks, or be written out in other steps.
  for (const char* name : {"_batch_norm_no_update", "gru.data", "gru.input", "lstm.data", "lstm.input",
                           "native_group_norm", "native_layer_norm", "scaled_dot_product_attention"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<run>());
}

}  // namespace
}  // namespace standin
