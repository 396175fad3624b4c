// A window starts with the last run of the one before, for the state that it hands on. It ends with two that
// are left to the next, and show what becomes of the results before them.
#include "analyzer/compare/windows.h"

#include "analyzer/compare/window_report.h"
#include "analyzer/graph/foreign/runtime.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

// One side's stretch of events.
class Window {
 public:
  Window(const TraceIndex& index, size_t length) : index_(index), length_(length) {}

  size_t end() const { return index_.boundary(begin_ + length_); }
  bool is_at_end() const { return end() == index_.event_count(); }
  void widen() { length_ = 2 * (end() - begin_); }
  size_t position(const Step& step) const { return begin_ + step.event - carried_; }
  void move_past(const Step& step) { begin_ = index_.boundary(position(step) + 1); }

  std::shared_ptr<Program> read() {
    Excerpt excerpt = index_.excerpt(begin_, end());
    carried_ = excerpt.carried;
    auto program = std::make_shared<Program>(std::move(excerpt.trace));
    program->store().blobs().borrow_from(index_.blobs());
    for (const SnapshotId snapshot : excerpt.read_later) program->used_results[snapshot];
    models_.merge(program->models);
    program->models = models_;
    return program;
  }

 private:
  const TraceIndex& index_;
  size_t length_, begin_ = 0, carried_ = 0;
  std::set<ModuleId> models_;
};

// Plain tensor code has no other sign of where a call ends, and layers left of it would count as one more.
const Step& last_layer_between(const Program& candidate, const RunPair& before, const RunPair& last) {
  const int64_t run = candidate.steps[last.candidate_entry].run();
  const auto is_earlier_layer = [&](const Step& step) {
    return step.has_weights() && (run == kNoRun || step.run() != run);
  };
  StepId id = last.candidate_entry - 1;
  while (id > before.candidate_entry && !is_earlier_layer(candidate.steps[id])) --id;
  return candidate.steps[id];
}

class WindowedComparison {
 public:
  WindowedComparison(const TraceIndex& reference, const TraceIndex& candidate, NameMap& names,
                     const CompareOptions& options)
      : total_(reference.event_count()),
        reference_(reference, options.window_events),
        candidate_(candidate, options.window_events),
        names_(names),
        options_(options),
        engine_(options.device, {reference.outline().property("libtorch.key"),
                                 candidate.outline().property("libtorch.key")}) {}

  std::optional<Report> run() && {
    Progress progress = kGoesOn;
    while (progress == kGoesOn) {
      if (options_.progress) options_.progress(reference_.end(), total_ + 1);
      progress = compare_next();
    }
    return progress == kDone ? std::optional(std::move(report_)) : std::nullopt;
  }

 private:
  enum Progress : uint8_t { kGoesOn, kDone, kGivenUp };

  // The last pair that was judged.
  struct Settled {
    int64_t run = 0, generation_step = -1;
    size_t candidate_entry = 0;
    bool has_forked = false;
  };

  Progress compare_next() {
    if (!settled_ && reference_.is_at_end()) return kGivenUp;
    const auto reference = reference_.read(), candidate = candidate_.read();
    candidate->rename(std::bind_front(&NameMap::rename, &names_));
    names_.check_used();
    if (!settled_ && is_quantized(reference, candidate, engine_)) return kGivenUp;
    Pair pair(*reference, *candidate, {engine_.for_metrics()});
    WeightPairs weights(pair);
    declare_weights(*candidate, weights.undeclared_uses());
    auto [pairs, leaves_runs, leaves_calls] = pair_in_step(pair, weights, settled_.has_value());

    const bool runs_end = reference_.is_at_end() && !leaves_runs,
               calls_end = candidate_.is_at_end() && !leaves_calls;
    const bool is_last = runs_end && calls_end;
    if ((runs_end && leaves_calls) || (calls_end && leaves_runs) || !resumes(pairs, *candidate))
      return kGivenUp;
    if (!is_last && pairs.size() < kFewestRunsInWindow) {
      if (!leaves_runs) reference_.widen();
      if (!leaves_calls) candidate_.widen();
      return leaves_runs && leaves_calls ? kGivenUp : kGoesOn;
    }
    if (!is_last) pairs.resize(pairs.size() - 2);
    if (!judge(pair, weights, pairs)) return kGivenUp;
    if (is_last) return kDone;
    const RunPair &last = pairs.back(), &before = pairs.end()[-2];
    reference_.move_past(reference->steps[before.run->steps.back()]);
    candidate_.move_past(last_layer_between(*candidate, before, last));
    return kGoesOn;
  }

  // Also numbers the steps of a generation from its real start.
  bool resumes(std::vector<RunPair>& pairs, const Program& candidate) const {
    if (!settled_) return true;
    if (pairs.empty() || pairs[0].run->number != settled_->run ||
        candidate_.position(candidate.steps[pairs[0].candidate_entry]) != settled_->candidate_entry)
      return false;
    pairs[0].is_settled = true;
    for (RunPair* later : same_generation(pairs))
      later->generation_step = std::max<int64_t>(later->generation_step, 0) + settled_->generation_step;
    return true;
  }

  // The settled pair and those that go on from it.
  static std::vector<RunPair*> same_generation(std::vector<RunPair>& pairs) {
    std::vector<RunPair*> found;
    for (RunPair& run_pair : pairs) {
      if (run_pair.run->module != pairs[0].run->module) continue;
      if (!found.empty() && run_pair.generation_step <= 0) break;
      found.push_back(&run_pair);
    }
    return found;
  }

  bool judge(Pair& pair, WeightPairs& weights, std::vector<RunPair>& pairs) {
    std::set<int64_t> after_fork;
    for (const RunPair* later :
         settled_ && settled_->has_forked ? same_generation(pairs) : std::vector<RunPair*>())
      after_fork.insert(later->run->number);
    RunPairing runs;
    std::ranges::copy_if(pairs, std::back_inserter(runs.first),
                         [&](const RunPair& run_pair) { return !after_fork.contains(run_pair.run->number); });

    const int64_t first = settled_ ? settled_->run + 1 : 0, last = pairs.back().run->number;
    bool has_forked = after_fork.contains(last), other_model_forks = false;
    WindowFacts facts;
    CompareOptions options = options_;
    options.progress = {};
    options.inspect = [&](const Assessment& assessment, const Report&) {
      facts = facts_of(assessment);
      has_forked |= assessment.alignment.after_fork.contains(last);
      for (const RunPair& run_pair : assessment.alignment.run_pairs) {
        has_forked |= run_pair.forks && run_pair.run->number == last;
        other_model_forks |= run_pair.forks && run_pair.run->module != pairs.back().run->module;
      }
    };
    Report part = compare_runs(pair, weights, runs, engine_, options);
    facts.is_first = !settled_;
    if (runs.first.empty())
      std::tie(part.doubts, part.obligations) = std::pair(std::vector<remark::Any>(), ObligationCounts());
    (report_.findings.empty() ? part.obligations.open : part.obligations.differ) +=
        after_fork.size() - size_t{!after_fork.empty()};
    for (auto* layers : {&part.layers, &part.outputs})
      std::erase_if(*layers,
                    [&](const Layer& layer) { return layer.place.run < first || layer.place.run > last; });
    // Growing would hold them twice.
    if (facts.is_first) report_.layers.reserve(2 * part.layers.size() * (total_ / reference_.end() + 1));
    settled_ = {last, pairs.back().generation_step,
                candidate_.position(pair.candidate.steps[pairs.back().candidate_entry]), has_forked};
    return !other_model_forks && add_window(std::move(part), facts, options_.allowed_causes, report_);
  }

  const size_t total_;
  Window reference_, candidate_;
  NameMap& names_;
  const CompareOptions& options_;
  LazyEngine engine_;
  std::optional<Settled> settled_;
  Report report_;
};

}  // namespace

std::optional<Report> compare_in_windows(const Indexes& references, const fs::path& candidate, NameMap& names,
                                         const CompareOptions& options) try {
  if (options.inspect || options.sensitivity || options.allows_quantization() || references.size() != 1)
    return std::nullopt;
  const TraceIndex* wanted = references[0].get();
  if (!wanted->has_runs() || wanted->has_updates() || wanted->is_quantized() || wanted->processes_late() ||
      wanted->event_count() < 2 * options.window_events)
    return std::nullopt;
  const Indexes candidates = index_processes(candidate);
  const TraceIndex* offered = candidates.size() == 1 ? candidates[0].get() : nullptr;
  auto report = offered != nullptr && !offered->is_quantized() &&
                        foreign::runtime_of(offered->outline()) == nullptr &&
                        foreign::runtime_of(wanted->outline()) == nullptr
                    ? WindowedComparison(*wanted, *offered, names, options).run()
                    : std::nullopt;
  if (!report) return std::nullopt;
  for (const TraceIndex* side : {wanted, offered}) {
    side->blobs().verify_all();
    if (!side->blobs().damage().empty()) return std::nullopt;
  }
  return report;
} catch (const DamagedTrace&) {
  return std::nullopt;  // reading them whole keeps what is intact
}

}  // namespace layerdiff
