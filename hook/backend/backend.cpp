// The LibTorch-bound part of the hook. It is compiled on the user's machine as one unit, since each
// unit would parse LibTorch's headers again.
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/record_function.h>
#include <torch/csrc/api/include/torch/version.h>

#include "hook/backend/autograd.h"
#include "hook/backend/collective.h"
#include "hook/backend/device.h"
#include "hook/backend/quantized.h"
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

// Never destroyed, since LibTorch may be gone by then.
PackedWeights& packed_weights() {
  static auto* const weights = new PackedWeights;
  return *weights;
}

void open_packed(const c10::IValue& source, LiveValue& described) {
  if (described.kind == ValueKind::kOpaque) {
    if (const c10::IValue* contents = packed_weights().contents(source))
      described = describe_value(*contents);
  } else if (source.isList() && !described.items.empty() && described.items[0].kind == ValueKind::kOpaque) {
    for (size_t i = 0; i < described.items.size(); ++i) open_packed(items_of(source)[i], described.items[i]);
  }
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
    const c10::ArrayRef<const c10::IValue> stack = function_.inputs();
    std::vector<LiveValue> values = describe_last(stack, schema_.arguments().size());
    for (size_t i = 0; i < values.size(); ++i)
      open_packed(stack[stack.size() - values.size() + i], values[i]);
    return values;
  }
  std::vector<LiveValue> results() const override {
    return describe_last(function_.outputs(), schema_.returns().size());
  }
  bool threw() const override { return function_.outputs().size() < schema_.returns().size(); }
  uint64_t sequence() const override { return c10::GradMode::is_enabled() ? sequence_of(function_) : 0; }

  bool has_subclass_argument() const override {
    const c10::ArrayRef<const c10::IValue> stack = function_.inputs();
    const size_t count = std::min(stack.size(), schema_.arguments().size());
    return std::any_of(stack.end() - count, stack.end(), holds_subclass);
  }

  std::unique_ptr<PendingWork> pending_work() const override {
    return function_.outputs().empty() ? nullptr : hold_work(function_.outputs().back());
  }

 private:
  const at::RecordFunction& function_;
  const c10::FunctionSchema& schema_;
};

struct OpenSpan final : at::ObserverContext {
  explicit OpenSpan(Span* opened) : span(opened) {}
  std::unique_ptr<Span> span;
};

Span* open_span(const at::RecordFunction& function) {
  if (function.scope() == at::RecordScope::BACKWARD_FUNCTION) {
    observer->node_started(describe_node(function));
    return observer->backward_started();
  }
  if (function.scope() == at::RecordScope::TORCHSCRIPT_FUNCTION) {
    return observer->script_started(describe_script_call(function.name(), function.inputs(), nullptr));
  }
  if (const auto* schema = schema_of(function)) {
    return observer->operator_started(RunningOperator(function, *schema));
  }
  if (is_engine_scope(function.name())) return observer->backward_started();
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
  if (function.scope() == at::RecordScope::BACKWARD_FUNCTION) tell_accumulated_gradient(*observer);
}

std::string_view flag(bool on) { return on ? "on" : "off"; }

// From 2.9 on, the older getters throw once a program has used the settings for each kind of operator.
bool allows_tf32(const std::string& kind) {
  const at::Context& context = at::globalContext();
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 10
  using enum at::Float32Op;
  const at::Float32Op op = kind == "conv" ? CONV : kind == "rnn" ? RNN : MATMUL;
  return context.float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32;
#elif TORCH_VERSION_MINOR == 9
  return context.float32Precision("cuda", kind) == "tf32";
#else
  return kind == "matmul" ? context.allowTF32CuBLAS() : context.allowTF32CuDNN();
#endif
}

std::string_view autocast_setting(at::DeviceType device) {
  if (!at::autocast::is_autocast_enabled(device)) return flag(false);
  return c10::toString(at::autocast::get_autocast_dtype(device));
}

class TorchBackend final : public Backend {
 public:
  std::string_view version() override { return TORCH_VERSION; }
  size_t string_size() override { return sizeof(std::string); }

  std::span<const NamedText> settings() override {
    const at::Context& context = at::globalContext();
    threads_ = std::to_string(at::get_num_threads());
    return settings_ = {{"tf32.convolution", flag(allows_tf32("conv"))},
                        {"tf32.rnn", flag(allows_tf32("rnn"))},
                        {"tf32.matmul", flag(allows_tf32("matmul"))},
                        {"cudnn", flag(context.userEnabledCuDNN())},
                        {"cudnn.benchmark", flag(context.benchmarkCuDNN())},
                        {"onednn", flag(context.userEnabledMkldnn())},
                        {"deterministic", flag(context.deterministicAlgorithms())},
                        {"autocast.cpu", autocast_setting(at::kCPU)},
                        {"autocast.cuda", autocast_setting(at::kCUDA)},
                        {"cpu", cpu_},
                        {"threads", threads_}};
  }

  // Only the weak count is touched: the strong one is tied to a Python object, and so to the GIL.
  void hold_weakly(const void* storage) override { c10::raw::weak_intrusive_ptr::incref(target(storage)); }
  bool expired(const void* storage) override {
    return c10::raw::weak_intrusive_ptr::use_count(target(storage)) == 0;
  }
  void release(const void* storage) override { c10::raw::weak_intrusive_ptr::decref(target(storage)); }

  Text device_name(const LiveStorage& storage) override { return to_text(device_of(storage).str()); }

  std::unique_ptr<HostMemory> allocate_pinned(const LiveStorage& storage, uint64_t bytes) override {
    auto memory = std::make_unique<TensorMemory>(allocate_pinned_tensor(device_of(storage), bytes));
    observer->device_in_use();
    return memory;
  }

  std::unique_ptr<DeviceCopy> start_copy(const LiveStorage& storage, const Geometry& region, std::byte* into,
                                         const DeviceCopy* after) override {
    const size_t width = c10::elementSize(static_cast<c10::ScalarType>(region.dtype));
    return std::make_unique<StreamCopy>(storage, region, width, into, static_cast<const StreamCopy*>(after));
  }

  void order_after(const DeviceCopy& copy) override {
    static_cast<const StreamCopy&>(copy).precede_current_stream();
  }

  std::unique_ptr<HostMemory> dense_value(const LiveStorage& storage) override try {
    at::Tensor dense = to_dense_value(*static_cast<const c10::TensorImpl*>(storage.identity));
    return dense.nbytes() == storage.bytes ? std::make_unique<TensorMemory>(std::move(dense)) : nullptr;
  } catch (const std::exception&) {
    return nullptr;
  }

  std::optional<LiveQuantization> quantization(const LiveStorage& storage) override try {
    return quantization_of(*static_cast<const c10::TensorImpl*>(storage.identity));
  } catch (const std::exception&) {
    return std::nullopt;
  }

  void wait_for_stream(const LiveStorage& storage) override {
    const RelaxedCaptureMode relaxed;
    current_stream(device_of(storage)).synchronize();
  }
  bool is_capturing(const LiveStorage& storage) override {
    return !storage.on_host() && layerdiff::is_capturing(device_of(storage));
  }
  bool in_parallel_region() override { return at::in_parallel_region(); }

  std::optional<LiveStorage> current_state(const void* storage) override {
    if (expired(storage)) return std::nullopt;
    return describe_storage(*target(storage));
  }

  LiveValue describe(const void* tensor) override {
    return describe_tensor(*static_cast<const c10::TensorImpl*>(tensor));
  }

  const SourceLine& script_line() override { return script_lines_.current(); }

  Text script_hierarchy() override {
    Text lines;
    for (const std::string& entry : torch::jit::currentModuleHierarchy()) {
      lines.insert(lines.end(), entry.begin(), entry.end());
      lines.push_back('\n');
    }
    return lines;
  }

  std::unique_ptr<Span> pass_to_tasks(uint64_t number) override {
    return std::make_unique<PassedToTasks>(number);
  }
  uint64_t inherited_number() override { return PassedToTasks::inherited(); }

  ScriptCall script_call(const void* function, const void* stack) override {
    const auto& callee = *static_cast<const torch::jit::Function*>(function);
    const c10::ArrayRef<c10::IValue> values = *static_cast<const torch::jit::Stack*>(stack);
    const size_t count = std::min(values.size(), callee.num_inputs());
    return describe_script_call(callee.name(), values.slice(values.size() - count), &callee);
  }

  std::vector<LiveResult> script_results(const void* stack) override {
    std::vector<LiveResult> results;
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
    if (enabled == (callback_ != 0)) return;
    packed_weights().clear();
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

  ScriptLines script_lines_;
  std::vector<NamedText> settings_;
  const std::string cpu_ = at::get_cpu_capability();  // which decides how int4 weights are packed
  std::string threads_;
  at::CallbackHandle callback_ = 0;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] Backend* layerdiff_open_backend(Observer* core) {
  observer = core;
  return new TorchBackend;  // never deleted: operators may run during exit
}

}  // namespace layerdiff
