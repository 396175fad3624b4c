// The boundary between the core, which is built once, and the backend, which is built for each LibTorch.
// The two may use different std::string ABIs, so no std::string crosses it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "recorder/geometry.h"
#include "recorder/value_kind.h"

namespace layerdiff {

using Text = std::vector<char>;
inline Text to_text(std::string_view view) { return {view.begin(), view.end()}; }
inline std::string_view view_of(const Text& text) { return {text.data(), text.size()}; }

struct LiveStorage {
  const void* identity = nullptr;  // the StorageImpl; null for values that no tensor holds
  const std::byte* data = nullptr;
  uint64_t bytes = 0;
  int8_t device_type = 0;
  int8_t device_index = -1;
  bool resizable = true;  // LibTorch clears this once it shares the memory, as with NumPy
  bool borrowed = false;  // nothing keeps the memory alive
  // Set for a sparse, quantized, nested or mkldnn tensor. The storage is then its dense value, which exists
  // only on request, and the identity is the TensorImpl.
  const char* layout = nullptr;
  bool on_host() const { return device_type == 0; }
};

// A dense tensor, valid for as long as the call that delivers it.
struct LiveTensor {
  const void* identity = nullptr;  // the TensorImpl
  LiveStorage storage;
  Geometry geometry;
  bool conjugated = false;
  bool negated = false;
  bool requires_gradient = false;
};

struct LiveValue {
  ValueKind kind = ValueKind::kNone;
  int64_t integer = 0;
  double real = 0;
  double imaginary = 0;
  Text text;
  LiveTensor tensor;
  std::vector<LiveValue> items;
};

struct LiveNamedTensor {
  Text name;
  LiveTensor tensor;
};

// A large sparse tensor is a list of its parts, which get numbers.
inline void add_named(LiveValue value, Text name, std::vector<LiveNamedTensor>& out) {
  char number = '0';
  for (LiveValue& part : value.items) {
    Text numbered = name;
    if (!name.empty()) numbered.push_back('.');
    numbered.push_back(number++);
    add_named(std::move(part), std::move(numbered), out);
  }
  if (value.kind == ValueKind::kTensor) out.push_back({std::move(name), std::move(value.tensor)});
}

// One of the things that a call returns: a tensor, a number, a list of numbers, or something opaque.
struct LiveResult {
  Text name;
  LiveValue value;
};

struct LiveSchema {
  struct Argument {
    Text name;
    bool written = false;
    bool is_out = false;
  };
  Text name;
  Text overload;
  std::vector<Argument> arguments;
  bool may_return_view = false;
};

// A model's modules, each after its parent.
struct ModuleTree {
  struct Node {
    size_t parent = 0;
    Text name;  // dotted, from the root
    Text type;
    bool operator==(const Node&) const = default;
  };
  struct Weight {
    size_t node = 0;
    bool is_buffer = false;
    LiveNamedTensor named;
  };
  std::vector<Node> nodes;
  std::vector<Weight> weights;
};

struct ScriptCall {
  const void* object = nullptr;  // null for a free function
  Text method;
  std::vector<LiveNamedTensor> inputs;
};

// A node of autograd's graph that is about to run.
struct BackwardCall {
  std::string_view function;
  uint64_t sequence = 0;  // as in a Backward record
  std::vector<LiveNamedTensor> gradients;
};

struct SourceLine {
  Text file;
  Text function;
  uint32_t line = 0;
};

struct NamedText {
  std::string_view name;
  std::string_view text;
};

// Memory that lasts as long as this does.
class HostMemory {
 public:
  virtual ~HostMemory() = default;
  virtual std::byte* data() const = 0;
};

// A copy from a device that may still be running. Any thread may ask after it.
class DeviceCopy {
 public:
  virtual ~DeviceCopy() = default;
  virtual bool has_landed() const = 0;
};

// What a collective leaves running. Destroying it can take the GIL, so the recording's lock must not be held.
class PendingWork {
 public:
  virtual ~PendingWork() = default;
  virtual bool is_done() const = 0;
};

// An operator in progress.
class LiveOperator {
 public:
  virtual const void* schema_identity() const = 0;
  virtual LiveSchema schema() const = 0;
  virtual std::vector<LiveValue> arguments() const = 0;  // at the start only
  virtual std::vector<LiveValue> results() const = 0;    // at the end only
  virtual bool threw() const = 0;
  virtual uint64_t sequence() const = 0;  // as in Tracking; 0 while gradients are disabled
  // Whether a Python subclass of Tensor will handle it, by running other operators.
  virtual bool has_subclass_argument() const = 0;
  virtual std::unique_ptr<PendingWork> pending_work() const = 0;  // at the end only

 protected:
  ~LiveOperator() = default;
};

// As in a Quantization record.
struct LiveQuantization {
  int64_t lowest = 0, highest = 0, axis = -1;
  std::vector<double> scales, zero_points;
};

// What the storage tracker needs of LibTorch.
class StorageAccess {
 public:
  // A weak reference keeps the identity from being reused, but not the memory from being freed.
  virtual void hold_weakly(const void* storage) = 0;
  virtual bool expired(const void* storage) = 0;
  virtual void release(const void* storage) = 0;
  virtual Text device_name(const LiveStorage& storage) = 0;
  virtual std::unique_ptr<HostMemory> allocate_pinned(const LiveStorage& storage, uint64_t bytes) = 0;
  // Copies the region into logical order, after the work that is on the current stream and after `after`,
  // which may be null. It does not wait.
  virtual std::unique_ptr<DeviceCopy> start_copy(const LiveStorage& storage, const Geometry& region,
                                                 std::byte* into, const DeviceCopy* after) = 0;
  // What is next put on the current stream runs after the copy. It does not wait.
  virtual void order_after(const DeviceCopy& copy) = 0;
  // Of a storage with a layout. Null if LibTorch cannot compute it.
  virtual std::unique_ptr<HostMemory> dense_value(const LiveStorage& storage) = 0;
  // Of a storage with a layout. Empty unless it is quantised.
  virtual std::optional<LiveQuantization> quantization(const LiveStorage& storage) = 0;

 protected:
  ~StorageAccess() = default;
};

// Ends with the span of execution that it was opened for, perhaps on another thread.
class Span {
 public:
  virtual ~Span() = default;
  virtual void operator_ended(const LiveOperator&) noexcept {}
};

class Backend : public StorageAccess {
 public:
  virtual std::string_view version() = 0;
  virtual size_t string_size() = 0;
  // Valid until the next call.
  virtual std::span<const NamedText> settings() = 0;
  virtual void wait_for_stream(const LiveStorage& storage) = 0;
  // Whether the current stream is capturing a CUDA graph, so that nothing on it really runs.
  virtual bool is_capturing(const LiveStorage& storage) = 0;
  virtual bool in_parallel_region() = 0;

  // Of a storage that is held weakly; empty once it is freed.
  virtual std::optional<LiveStorage> current_state(const void* storage) = 0;
  // Takes the address of a TensorImpl.
  virtual LiveValue describe(const void* tensor) = 0;

  // One line for each module. Empty outside the TorchScript interpreter.
  virtual Text script_hierarchy() = 0;
  // Needs the recording's lock. The result lasts for good.
  virtual const SourceLine& script_line() = 0;
  // While the span lasts, the tasks that this thread forks inherit the number, on whichever thread they run.
  virtual std::unique_ptr<Span> pass_to_tasks(uint64_t number) = 0;
  virtual uint64_t inherited_number() = 0;  // 0 if none
  virtual ScriptCall script_call(const void* function, const void* stack) = 0;
  virtual std::vector<LiveResult> script_results(const void* stack) = 0;
  virtual ModuleTree script_modules(const void* object) = 0;

  // LibTorch's callbacks cost time even when they do nothing, so they are registered only while recording.
  // Needs the recording's lock.
  virtual void observe(bool enabled) = 0;

 protected:
  ~Backend() = default;
};

// What the backend tells the core. The caller owns a Span that it is given; null means no interest.
class Observer {
 public:
  virtual Span* operator_started(const LiveOperator& op) noexcept = 0;
  virtual Span* script_started(const ScriptCall& call) noexcept = 0;
  // Spans one node, with its hooks and the sums of what it gives.
  virtual Span* backward_started() noexcept = 0;
  virtual void node_started(const BackwardCall& call) noexcept = 0;
  virtual void gradient_accumulated(const LiveTensor& parameter, const LiveTensor& gradient) noexcept = 0;
  virtual void fused_kernel_started(std::string_view name) noexcept = 0;
  // The device's runtime is up, and has registered its exit handlers.
  virtual void device_in_use() noexcept = 0;

 protected:
  ~Observer() = default;
};

using OpenBackend = Backend* (*)(Observer*);
constexpr const char* kOpenBackendSymbol = "layerdiff_open_backend";

}  // namespace layerdiff
