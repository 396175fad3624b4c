#include "hook/calls/call_trace.h"

#include <utility>

#include "hook/core/identity.h"
#include "hook/core/say.h"
#include "recorder/error.h"

namespace layerdiff {

TraceRequest preloaded_request(std::string release) {
  return {preloaded_trace(), preloaded_recording_id(), RecordingOptions::from_environment(),
          std::move(release)};
}

CallTrace::CallTrace(TraceRequest request, const char* runtime_property)
    : request_(std::move(request)), writer_(request_.trace, request_.id, request_.options.limits()) {
  for (const Property& property : std::vector<Property>{{"layerdiff", LAYERDIFF_VERSION},
                                                        {"program", program_invocation_short_name},
                                                        {runtime_property, request_.release},
                                                        {"runs", options().runs()},
                                                        {"rank", launcher_rank()}}) {
    if (!property.value.empty()) writer_.add(property);
  }
  writer_.rest();
}

std::optional<int64_t> CallTrace::next_run() {
  const std::scoped_lock lock(mutex_);
  const int64_t run = run_count_++;
  return !has_stopped_ && options().selects_run(run) ? std::optional(run) : std::nullopt;
}

std::vector<Hash> CallTrace::store_pieces(Bytes contents, DType dtype) {
  std::vector<Hash> pieces;
  while (!contents.empty()) {
    const Bytes piece = contents.first(std::min<size_t>(contents.size(), kPieceBytes));
    writer_.store(pieces.emplace_back(content_hash(piece)), piece, dtype);
    contents = contents.subspan(piece.size());
  }
  return pieces;
}

void CallTrace::note(const std::string& text) {
  const std::scoped_lock lock(mutex_);
  if (!notes_.insert(text).second) return;
  say(text);
  writer_.add(Note{text});
  writer_.rest();
}

void CallTrace::stop(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(has_stopped_, true)) return;
  if (!reason.empty()) say("recording stopped: " + reason);
  writer_.finish(reason);
}

Scope CallTrace::scope_of(int64_t run, ModuleId model) {
  const uint32_t thread = threads_.try_emplace(std::this_thread::get_id(), threads_.size()).first->second;
  return {thread, run, model, static_cast<uint64_t>(run) + 1};
}

Tensor CallTrace::add_tensor(const Geometry& geometry, const std::vector<Hash>& pieces,
                             SnapshotOrigin origin) {
  const SnapshotId id = ++snapshot_count_;
  writer_.add(Snapshot{id, geometry.dense_bytes(), "cpu", origin});
  for (int64_t index = 0; const Hash& hash : pieces) writer_.add(Piece{id, index++, hash});
  return {id, geometry};
}

void CallTrace::add_operator(std::string name, std::string overload, const Arguments& arguments,
                             Operator op) {
  std::vector key{name, overload};
  Schema schema{std::move(name), std::move(overload)};
  for (const auto& [formal, value] : arguments) {
    key.push_back(formal);
    schema.arguments.push_back({formal, true, false});
    op.arguments.push_back(value);
  }
  const auto [known, is_new] = schemas_.try_emplace(std::move(key), schemas_.size() + 1);
  if (is_new) writer_.add(schema);
  op.schema = known->second;
  writer_.add(op);
}

void CallTrace::end_call(const Leave& leave) {
  writer_.add(leave);
  writer_.rest();
  if (const auto reason = writer_.stop_reason()) throw Error(*reason);
}

}  // namespace layerdiff
