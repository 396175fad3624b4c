#include "hook/core/compiled_model.h"

#include <array>

#include "common/compiled_model.h"
#include "hook/core/hook.h"
#include "hook/core/observer.h"

namespace layerdiff {
namespace {

// A Tensor is the address of its TensorImpl, so a std::vector<Tensor> is laid out as one of pointers.
std::vector<LiveNamedTensor> tensors_in(Word vector) {
  std::vector<LiveNamedTensor> tensors;
  const auto& implementations = *static_cast<const std::vector<const void*>*>(vector);
  for (size_t index = 0; index < implementations.size(); ++index) {
    LiveValue value = Hook::instance().backend().describe(implementations[index]);
    if (value.kind == ValueKind::kTensor)
      tensors.push_back(
          {to_text(implementations.size() > 1 ? std::to_string(index) : ""), std::move(value.tensor)});
  }
  return tensors;
}

std::vector<LiveResult> results_in(Word vector) {
  std::vector<LiveResult> results;
  for (LiveNamedTensor& named : tensors_in(vector))
    results.push_back(
        {std::move(named.name), {.kind = ValueKind::kTensor, .tensor = std::move(named.tensor)}});
  return results;
}

class CompiledCall {
 public:
  CompiledCall(Word model, Word inputs) {
    if (!is_program_code(this_thread())) return;
    Hook::instance().with_recording([&](Recording& recording, ThreadState& thread) {
      recording.expect_unseen_kernels();
      if (!thread.scopes.calls.empty()) return;
      Attribution& attribution = recording.attribution();
      const ModuleTree tree{{{0, {}, to_text(kCompiledModelType)}}, {}};
      recording.enter(thread.scopes, attribution.selects_next_run() ? attribution.declare(model, tree) : 0,
                      "run", tensors_in(inputs), {.is_native = true});
      recording.note("AOTInductor fused operators into kernels, of which only the edges are seen");
      entered_ = true;
    });
  }
  CompiledCall(const CompiledCall&) = delete;

  ~CompiledCall() {
    if (!entered_) return;
    Hook::instance().with_recording([&](Recording& recording, ThreadState& thread) {
      if (outputs == nullptr) return recording.leave(thread.scopes, Outcome::kThrew, {});
      recording.leave(thread.scopes, Outcome::kReturned, results_in(outputs));
    });
  }

  Word outputs = nullptr;

 private:
  bool entered_ = false;
};

// The out= form of the ATen operator that does the same.
class ProductOperator final : public LiveOperator {
 public:
  explicit ProductOperator(const DirectProduct& product) : product_(product) {}

  const void* schema_identity() const override { return &form(); }

  LiveSchema schema() const override {
    LiveSchema schema{to_text(form().name), to_text("out"), {}};
    const auto add = [&](std::string_view name) { schema.arguments.push_back({to_text(name)}); };
    if (product_.addend != nullptr) add("self");
    add(form().left);
    add(form().right);
    if (product_.addend != nullptr) std::ranges::for_each(std::array{"beta", "alpha"}, add);
    schema.arguments.push_back({to_text("out"), true, true});
    return schema;
  }

  std::vector<LiveValue> arguments() const override {
    if (product_.addend == nullptr)
      return {tensor(product_.left), tensor(product_.right), tensor(product_.out)};
    return {tensor(product_.addend),
            tensor(product_.left),
            tensor(product_.right),
            {.kind = ValueKind::kFloat, .real = product_.beta},
            {.kind = ValueKind::kFloat, .real = product_.alpha},
            tensor(product_.out)};
  }
  std::vector<LiveValue> results() const override { return {tensor(product_.out)}; }
  uint64_t sequence() const override { return 0; }
  bool threw() const override { return *product_.status != 0; }
  bool has_subclass_argument() const override { return false; }
  std::unique_ptr<PendingWork> pending_work() const override { return nullptr; }

 private:
  struct Form {
    std::string_view name, left, right;
  };
  static constexpr std::array<Form, 4> kForms{{{"aten::mm", "self", "mat2"},
                                               {"aten::bmm", "self", "mat2"},
                                               {"aten::addmm", "mat1", "mat2"},
                                               {"aten::baddbmm", "batch1", "batch2"}}};

  const Form& form() const { return kForms[static_cast<size_t>(product_.kind)]; }
  static LiveValue tensor(Word handle) {
    return Hook::instance().backend().describe(*static_cast<const void* const*>(handle));
  }

  const DirectProduct& product_;
};

}  // namespace

Word run_compiled_model(const Word* arguments, Word (*proceed)(void*), void* call) {
  CompiledCall compiled(arguments[0], arguments[1]);
  return compiled.outputs = proceed(call);
}

Word run_direct_product(const Word* arguments, Word (*proceed)(void*), void* call) {
  const ProductOperator product(*static_cast<const DirectProduct*>(arguments[0]));
  const std::unique_ptr<Span> span(observer().operator_started(product));
  Word result = proceed(call);
  if (span) span->operator_ended(product);
  return result;
}

}  // namespace layerdiff
