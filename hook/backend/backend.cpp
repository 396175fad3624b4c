// The LibTorch-bound part of the hook. It is compiled on the user's machine as one unit, since each
// unit would parse LibTorch's headers again.
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/record_function.h>
#include <torch/csrc/api/include/torch/version.h>

#include <mutex>

#include "hook/backend/device.h"
#include "hook/backend/script.h"
#include "hook/backend/values.h"

// Declared in ATen/autocast_mode.h, which includes every operator.
namespace at::autocast {
TORCH_API bool is_autocast_enabled(at::DeviceType device_type);
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
}  // namespace at::autocast

namespace layerdiff {
namespace {

Observer* observer = nullptr;

// RecordFunction's accessors copy the whole schema. An explicit instantiation may name a private member.
using SchemaReference = std::reference_wrapper<const c10::FunctionSchema>;
const SchemaReference* private_schema(const at::RecordFunction& function);
template <auto kMember>
struct SchemaAccess {
  friend const SchemaReference* private_schema(const at::RecordFunction& function) {
    return std::get_if<SchemaReference>(&(function.*kMember));
  }
};
template struct SchemaAccess<&at::RecordFunction::fn_>;

const c10::FunctionSchema* schema_of(const at::RecordFunction& function) {
  const SchemaReference* schema = private_schema(function);
  return schema == nullptr ? nullptr : &schema->get();
}

class RunningOperator final : public LiveOperator {
 public:
  RunningOperator(const at::RecordFunction& function, const c10::FunctionSchema& schema)
      : function_(function), schema_(schema) {}

  const void* schema_identity() const override { return &schema_; }

  LiveSchema schema() const override {
    LiveSchema live{to_text(schema_.name()), to_text(schema_.overload_name()), {}};
    for (const c10::Argument& argument : schema_.arguments()) {
      const c10::AliasInfo* alias = argument.alias_info();
      const bool written = alias != nullptr && alias->isWrite();
      live.arguments.push_back({to_text(argument.name()), written, argument.is_out()});
      live.may_return_view |= alias != nullptr && !written;
    }
    return live;
  }

  // In a boxed call these hold the interpreter's whole stack.
  std::vector<LiveValue> arguments() const override {
    return describe_last(function_.inputs(), schema_.arguments().size());
  }
  std::vector<LiveValue> results() const override {
    return describe_last(function_.outputs(), schema_.returns().size());
  }
  bool threw() const override { return function_.outputs().size() < schema_.returns().size(); }

 private:
  const at::RecordFunction& function_;
  const c10::FunctionSchema& schema_;
};

struct OpenSpan final : at::ObserverContext {
  explicit OpenSpan(Span* opened) : span(opened) {}
  std::unique_ptr<Span> span;
};

Span* open_span(const at::RecordFunction& function) {
  if (function.scope() == at::RecordScope::BACKWARD_FUNCTION) return observer->backward_started();
  if (function.scope() == at::RecordScope::TORCHSCRIPT_FUNCTION) {
    return observer->script_started(describe_script_call(function.name(), function.inputs(), nullptr));
  }
  if (const auto* schema = schema_of(function)) {
    return observer->operator_started(RunningOperator(function, *schema));
  }
  observer->fused_kernel_started(function.name());
  return nullptr;
}

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& function) {
  Span* span = open_span(function);
  return span == nullptr ? nullptr : std::make_unique<OpenSpan>(span);
}

void on_end(const at::RecordFunction& function, at::ObserverContext* context) {
  if (context == nullptr) return;
  const std::unique_ptr<Span> span = std::move(static_cast<OpenSpan*>(context)->span);
  if (const auto* schema = schema_of(function)) span->operator_ended(RunningOperator(function, *schema));
}

Text flag(bool on) { return to_text(on ? "on" : "off"); }

Text autocast_setting(at::DeviceType device) {
  if (!at::autocast::is_autocast_enabled(device)) return flag(false);
  return to_text(c10::toString(at::autocast::get_autocast_dtype(device)));
}

class TorchBackend final : public Backend {
 public:
  std::string_view version() override { return TORCH_VERSION; }
  size_t string_size() override { return sizeof(std::string); }

  std::vector<NamedText> settings() override {
    const at::Context& context = at::globalContext();
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 10
    // The older accessors throw once a program has used the per-operator settings.
    const auto tf32 = [&](at::Float32Op op) {
      return context.float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32;
    };
    const bool tf32_convolution = tf32(at::Float32Op::CONV), tf32_matmul = tf32(at::Float32Op::MATMUL);
#else
    const bool tf32_convolution = context.allowTF32CuDNN(), tf32_matmul = context.allowTF32CuBLAS();
#endif
    return {{"tf32.convolution", flag(tf32_convolution)},
            {"tf32.matmul", flag(tf32_matmul)},
            {"cudnn", flag(context.userEnabledCuDNN())},
            {"cudnn.benchmark", flag(context.benchmarkCuDNN())},
            {"onednn", flag(context.userEnabledMkldnn())},
            {"deterministic", flag(context.deterministicAlgorithms())},
            {"autocast.cpu", autocast_setting(at::kCPU)},
            {"autocast.cuda", autocast_setting(at::kCUDA)},
            {"threads", to_text(std::to_string(at::get_num_threads()))}};
  }

  // Only the weak count is touched: the strong one is tied to a Python object, and so to the GIL.
  void hold_weakly(const void* storage) override { c10::raw::weak_intrusive_ptr::incref(target(storage)); }
  bool expired(const void* storage) override {
    return c10::raw::weak_intrusive_ptr::use_count(target(storage)) == 0;
  }
  void release(const void* storage) override { c10::raw::weak_intrusive_ptr::decref(target(storage)); }

  Text device_name(const LiveStorage& storage) override { return to_text(device_of(storage).str()); }
  bool copy_from_device(const LiveStorage& storage, ByteRange range, std::byte* into) override {
    return copy_in_stream_order(storage, range, into);
  }
  void wait_for_stream(const LiveStorage& storage) override {
    synchronize_current_stream(device_of(storage));
  }
  bool in_parallel_region() override { return at::in_parallel_region(); }

  std::optional<LiveStorage> current_state(const void* storage) override {
    if (expired(storage)) return std::nullopt;
    return describe_storage(*target(storage));
  }

  LiveValue describe(const void* tensor) override {
    return describe_tensor(*static_cast<const c10::TensorImpl*>(tensor));
  }

  SourceLine script_line() override { return current_script_line(); }

  std::vector<Text> script_hierarchy() override {
    std::vector<Text> entries;
    for (const std::string& entry : torch::jit::currentModuleHierarchy()) entries.push_back(to_text(entry));
    return entries;
  }

  ScriptCall script_call(const void* function, const void* stack) override {
    const auto& callee = *static_cast<const torch::jit::Function*>(function);
    const c10::ArrayRef<c10::IValue> values = *static_cast<const torch::jit::Stack*>(stack);
    const size_t count = std::min(values.size(), callee.num_inputs());
    return describe_script_call(callee.name(), values.slice(values.size() - count), &callee);
  }

  std::vector<LiveNamedTensor> script_results(const void* stack) override {
    std::vector<LiveNamedTensor> results;
    const auto& values = *static_cast<const torch::jit::Stack*>(stack);
    if (!values.empty()) flatten(values.back(), "", results);
    return results;
  }

  ModuleTree script_modules(const void* object) override {
    ModuleTree tree;
    add_script_module(*static_cast<const c10::ivalue::Object*>(object), 0, "", tree);
    return tree;
  }

  void observe(bool enabled) override {
    const std::scoped_lock lock(mutex_);
    if (enabled == (callback_ != 0)) return;
    if (!enabled) return at::removeCallback(std::exchange(callback_, 0));
    using enum at::RecordScope;
    callback_ = at::addGlobalCallback(at::RecordFunctionCallback(on_start, on_end)
                                          .needsInputs(true)
                                          .needsOutputs(true)
                                          .scopes({FUNCTION, BACKWARD_FUNCTION, TORCHSCRIPT_FUNCTION}));
  }

 private:
  static c10::StorageImpl* target(const void* storage) {
    return const_cast<c10::StorageImpl*>(static_cast<const c10::StorageImpl*>(storage));
  }

  std::mutex mutex_;
  at::CallbackHandle callback_ = 0;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] Backend* layerdiff_open_backend(Observer* core) {
  observer = core;
  return new TorchBackend;  // never deleted: operators may run during exit
}

}  // namespace layerdiff
