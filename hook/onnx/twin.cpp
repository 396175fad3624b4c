#include "hook/onnx/twin.h"

#include <cmath>

#include "common/scratch_directory.h"
#include "hook/core/say.h"
#include "recorder/error.h"

namespace layerdiff::onnx {
namespace {

// Only saves the trouble of trying further levels. The analyzer decides what a difference means.
constexpr double kSameOutputs = 1e-5;

std::atomic<uint64_t> twin_count{0};

std::filesystem::file_time_type time_of(const std::filesystem::path& file) {
  std::error_code none;
  return std::filesystem::last_write_time(file, none);
}

bool is_nearly_same(const LiveValue& a, const LiveValue& b) {
  if (!a.unreadable.empty() || !b.unreadable.empty()) return true;
  if (a.shape != b.shape || a.dtype != b.dtype) return false;
  if (a.dtype != DType::kFloat32) return std::ranges::equal(a.bytes(), b.bytes());
  const auto *first = reinterpret_cast<const float*>(a.data),
             *second = reinterpret_cast<const float*>(b.data);
  double error = 0, size = 0;
  for (int64_t at = 0, count = numel(a.shape); at < count; ++at) {
    if (first[at] != second[at]) error += std::pow(double{first[at]} - second[at], 2);
    if (std::isfinite(first[at])) size += std::pow(double{first[at]}, 2);
  }
  return error <= kSameOutputs * kSameOutputs * size;
}

}  // namespace

Twin::Twin(std::unique_ptr<Sessions> sessions, std::filesystem::path model, bool late)
    : id(++twin_count),
      path(std::move(model)),
      is_late(late && !path.empty()),
      sessions_(std::move(sessions)),
      written_(time_of(path)) {
  try {
    if (late) require_same_source();
    graph = open_tapped(Role::kTwin);
  } catch (const std::exception& error) {
    obstacle = error.what();
  }
}

void Twin::require_same_source() const {
  if (time_of(path) != written_) throw Error("its file has changed");
  if (has_lent_weights) throw Error("its weights were in the program's own memory");
}

SavedGraph Twin::open_tapped(Role role, const std::string& cut_at) {
  const QuietWriting quiet;  // nor may the sessions' threads take the host's signals
  const ScratchDirectory scratch;
  const auto saved_at = [&](const char* name, std::optional<Level> level) {
    const std::filesystem::path file = scratch.path() / name / "graph.onnx";
    std::filesystem::create_directory(file.parent_path());
    sessions_->open({Role::kSpare, {}, level, file});
    sessions_->close_spare();
    return file;
  };
  std::filesystem::path file = saved_at("own", std::nullopt);
  SavedGraph saved(file);
  if (saved.has_private_layout()) {
    saved = SavedGraph(file = saved_at("plain", Level::kExtended));
    if (saved.has_private_layout()) throw Error("its graph keeps tensors in a layout of its own");
    if (role == Role::kTwin) has_other_layout = true;
  }
  if (!cut_at.empty() && !saved.cut_at(cut_at)) throw Error("it has no such node");
  saved.tap(file);
  sessions_->open({role, file, Level::kDisabled});
  return saved;
}

void Twin::try_levels(const Runner& run, const LiveValues& outputs, const AtLevel& take) {
  const std::unique_lock lock(spare_mutex_, std::try_to_lock);
  if (!lock || !graph || graph->draws || levels_left_ == 0) return;
  Names names;
  std::ranges::transform(outputs, std::back_inserter(names), &LiveValue::name);
  try {
    for (const Level level : {Level::kDisabled, Level::kBasic, Level::kExtended}) {
      if (spare_level_ != level) {
        const QuietWriting quiet;
        require_same_source();
        sessions_->open({Role::kSpare, {}, level});
        spare_level_ = level;
      }
      const LiveValues others = run(Role::kSpare, names);
      if (std::ranges::equal(others, outputs, is_nearly_same)) break;
      take(level, others);
    }
    --levels_left_;
  } catch (const Error&) {
    levels_left_ = 0;  // some models load only if they are optimised
  }
  if (levels_left_ == 0) sessions_->close_spare();
}

void Twin::run_before(const std::string& node, const Runner& run, const Before& take) {
  const std::unique_lock lock(spare_mutex_, std::try_to_lock);
  if (!lock || failures_left_ == 0) return;
  --failures_left_;
  spare_level_.reset();
  try {
    require_same_source();
    const SavedGraph part = open_tapped(Role::kSpare, node);
    take(part, run(Role::kSpare, part.results()));
  } catch (const Error&) {
    failures_left_ = 0;  // the failure is recorded without what led to it
  }
  sessions_->close_spare();
}

}  // namespace layerdiff::onnx
