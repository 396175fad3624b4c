// One call of a host's session, and the recording that it goes to. Nothing here throws.
#pragma once

#include "hook/onnx/recorder.h"

namespace layerdiff::onnx {

// Calls go to this trace from now on. It is begun by the first of them, in each process.
void record_to(std::optional<TraceRequest> request) noexcept;
// False once it is clear that no further call will be recorded.
bool is_recording() noexcept;
void forget(const Twin& twin) noexcept;
// For a call that cannot be recorded.
void pass_over(const std::string& reason) noexcept;

class Call {
 public:
  // Runs the twin. It has to be first, since a host may have its outputs written over its inputs.
  Call(std::shared_ptr<Twin> twin, LiveValues inputs, Runner run) noexcept;

  void returned(const LiveValues& outputs) noexcept;
  void failed(const std::string& error) noexcept;

 private:
  void guarded(const std::function<void()>& action) noexcept;
  StoredValues store(const LiveValues& values);
  void store_results(const SavedGraph& graph, LiveValues results);
  bool has_same_inputs();

  std::shared_ptr<Recorder> recorder_;  // null if this call is not recorded
  std::shared_ptr<Twin> twin_;
  LiveValues inputs_;
  Runner run_;
  std::string twin_error_;
  CallRecord record_;
};

}  // namespace layerdiff::onnx
