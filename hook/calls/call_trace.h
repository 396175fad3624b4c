// The trace of a runtime that is recorded a call at a time. It is whole whenever no call is under way.
#pragma once

#include <map>
#include <set>

#include "common/options.h"

namespace layerdiff {

struct TraceRequest {
  std::filesystem::path trace;
  std::string id;
  RecordingOptions options;
  std::string release;  // of the runtime
};

// Under `layerdiff run` or LD_PRELOAD. Throws Error.
TraceRequest preloaded_request(std::string release);

// Any thread may use it. Failures throw Error.
class CallTrace {
 public:
  CallTrace(TraceRequest request, const char* runtime_property);

  const RecordingOptions& options() const { return request_.options; }
  // Empty if the call is not to be recorded.
  std::optional<int64_t> next_run();
  std::vector<Hash> store_pieces(Bytes contents, DType dtype);
  // Also on stderr, and once.
  void note(const std::string& text);
  void stop(const std::string& reason);

 protected:
  using Arguments = std::vector<std::pair<std::string, Value>>;

  // These need mutex_.
  Scope scope_of(int64_t run, ModuleId model);
  Tensor add_tensor(const Geometry& geometry, const std::vector<Hash>& pieces, SnapshotOrigin origin);
  void add_operator(std::string name, std::string overload, const Arguments& arguments, Operator op);
  void end_call(const Leave& leave);

  const TraceRequest request_;
  TraceWriter writer_;
  std::mutex mutex_;
  uint32_t module_count_ = 0, site_count_ = 0;

 private:
  bool has_stopped_ = false;
  int64_t run_count_ = 0;
  uint32_t snapshot_count_ = 0;
  std::map<std::vector<std::string>, SchemaId> schemas_;
  std::map<std::thread::id, uint32_t> threads_;
  std::set<std::string> notes_;
};

}  // namespace layerdiff
