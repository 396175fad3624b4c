#include "analyzer/compare/comparison.h"
#include "analyzer/compare/tensor_verdict.h"
#include "analyzer/formats/lookup.h"
#include "analyzer/formats/name_map.h"
#include "analyzer/formats/trace_tensors.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

constexpr size_t kMaxFindings = 20;
constexpr size_t kMaxRemarks = 20;

void append(std::vector<remark::Any>& remarks, const auto& added) {
  const size_t shown = std::min(added.size(), kMaxRemarks);
  remarks.insert(remarks.end(), added.begin(), added.begin() + static_cast<ptrdiff_t>(shown));
  if (shown < added.size()) remarks.emplace_back(remark::More{added.size() - shown});
}

struct NamedSet {
  explicit NamedSet(TensorSet opened)
      : set(std::move(opened)), names(set.distinct_names()), is_paired(names.size()) {}

  // A dump does not say which call of a module it comes from, so any that no other dump claims may be meant.
  std::vector<size_t> calls_like(size_t index) const {
    std::vector<size_t> calls{index};
    const bool is_first_call = set.is_recording && names[index] == set.tensors[index].name;
    for (size_t other = index + 1; is_first_call && other < names.size(); ++other) {
      if (!is_paired[other] && set.tensors[other].name == names[index]) calls.push_back(other);
    }
    return calls;
  }

  Names unpaired() const {
    Names found;
    for (size_t i = 0; i < names.size(); ++i) {
      if (!is_paired[i]) found.push_back(names[i]);
    }
    return found;
  }

  TensorSet set;
  Names names;
  std::vector<bool> is_paired;
};

// A recording's tensors are placed as a comparison of two recordings would place them.
Layer layer_for(const StoredTensor& tensor, const std::string& distinct_name) {
  Layer layer{{tensor.run ? tensor.name : distinct_name, tensor.type, tensor.run.value_or(0), std::nullopt,
               tensor.rank}};
  if (const size_t colon = tensor.name.rfind(':'); tensor.run && colon != std::string::npos) {
    layer.place.module = tensor.name.substr(0, colon);
    layer.output = tensor.name.substr(colon + 1);
  }
  if (tensor.run && layer.place.module == "<model>") layer.place.module.clear();
  if (tensor.geometry) layer.shape = tensor.geometry->shape;
  return layer;
}

class NamedComparison {
 public:
  NamedComparison(TensorSet reference, TensorSet candidate, const CompareOptions& options,
                  const PairObserver& observe, Report& report)
      : reference_(std::move(reference)),
        candidate_(std::move(candidate)),
        options_(options),

        observe_(observe),
        report_(report) {}

  void run() {
    const auto counterparts = pair_by_name(reference_.set, candidate_.set);
    std::vector<std::pair<size_t, size_t>> pairs;
    for (size_t wanted = 0; wanted < counterparts.size(); ++wanted) {
      if (const std::optional<size_t> offered = counterparts[wanted]) pairs.emplace_back(wanted, *offered);
    }
    for (const auto& [wanted, offered] : pairs)
      reference_.is_paired[wanted] = candidate_.is_paired[offered] = true;
    if (candidate_.set.is_recording) std::ranges::sort(pairs, {}, &std::pair<size_t, size_t>::second);
    for (size_t done = 0; done < pairs.size(); ++done) {
      if (options_.progress) options_.progress(done, pairs.size());
      compare_pair(pairs[done].first, pairs[done].second);
    }
    append(report_.doubts, doubts_);
    report_.obligations.open += doubts_.size();
    note_unpaired();
    report_.notes.emplace_back(remark::HeldTo{options_.tolerance});
    if (print_error_ > 0) report_.notes.emplace_back(remark::PrintError{print_error_});
    append(report_.notes, notes_);
    for (const NamedSet* side : {&reference_, &candidate_}) {
      append(report_.notes, side->set.notes);
      std::vector<remark::Truncated> truncated;
      for (const std::string& reason : side->set.truncations) truncated.push_back({reason});
      append(report_.doubts, truncated);
      report_.obligations.open += truncated.size();
    }
  }

 private:
  struct Judged {
    size_t wanted = 0, offered = 0;
    TensorVerdict verdict;
    double distance() const { return verdict.metrics ? verdict.metrics->deviation : INFINITY; }
  };

  Judged judge_closest(size_t first_wanted, size_t first_offered) {
    // Only one side is a recording, so the other is read once.
    const bool wanted_is_file = !reference_.set.is_recording;
    const TensorData fixed =
        (wanted_is_file ? reference_.set.tensors[first_wanted] : candidate_.set.tensors[first_offered])
            .read();
    notes_.insert(notes_.end(), fixed.notes.begin(), fixed.notes.end());
    const NamedSet& side = wanted_is_file ? candidate_ : reference_;
    Judged best;
    const std::vector<size_t> calls = side.calls_like(wanted_is_file ? first_offered : first_wanted);
    for (const size_t call : calls) {
      const TensorData data = side.set.tensors[call].read();
      notes_.insert(notes_.end(), data.notes.begin(), data.notes.end());
      Judged judged = wanted_is_file
                          ? Judged{first_wanted, call, judge_tensors(fixed, data, options_.tolerance)}
                          : Judged{call, first_offered, judge_tensors(data, fixed, options_.tolerance)};
      const bool agrees = judged.verdict.metrics && judged.verdict.outside == 0;
      if (call == calls[0] || agrees || judged.distance() < best.distance()) best = std::move(judged);
      if (agrees) break;
    }
    return best;
  }

  void compare_pair(size_t wanted, size_t offered) try {
    const Judged judged = judge_closest(wanted, offered);
    const TensorVerdict& verdict = judged.verdict;
    const std::string &name = reference_.names[judged.wanted],
                      &offered_name = candidate_.names[judged.offered];
    const StoredTensor &tensor = reference_.set.tensors[judged.wanted],
                       &other = candidate_.set.tensors[judged.offered];
    if (name != offered_name && !(tensor.is_unnamed && other.is_unnamed))
      renamed_.names.emplace_back(offered_name, name);
    const auto named = [&](remark::OnTensor remark) {
      remark.name = name;
      return remark;
    };
    std::ranges::transform(verdict.notes, std::back_inserter(notes_), named);
    const size_t earlier_doubts = doubts_.size();
    if (verdict.doubt) doubts_.emplace_back(named(*verdict.doubt));
    print_error_ = std::max(print_error_, verdict.print_error);

    Layer layer = layer_for(tensor, name);
    layer.shape = verdict.reference.shape;
    layer.metrics = verdict.metrics;
    layer.outside_tolerance = verdict.outside;
    layer.at_fault = verdict.difference.has_value();
    layer.is_rounding = !layer.at_fault;
    if (verdict.difference) add_finding(layer.place, *verdict.difference, verdict, tensor.run || other.run);
    if (verdict.difference && !layer.metrics && options_.allowed_causes.contains(verdict.difference->cause))
      doubts_.emplace_back(named({remark::OnTensor::kNotCompared}));
    if (doubts_.size() == earlier_doubts)
      ++(verdict.difference ? report_.obligations.differ : report_.obligations.agree);
    if (layer.metrics && observe_) observe_(layer, verdict.reference, verdict.candidate);
    if (report_.by_name) report_.outputs.push_back(layer);
    report_.layers.push_back(std::move(layer));
  } catch (const Error& failure) {
    doubts_.emplace_back(remark::Failure{failure.what()});
    report_.layers.push_back(layer_for(reference_.set.tensors[wanted], reference_.names[wanted]));
  }

  // In a recording, what differs after the first difference is taken to inherit it. Files have no such order.
  void add_finding(const Place& place, const Explanation& difference, const TensorVerdict& verdict,
                   bool is_activation) {
    const bool is_allowed = options_.allowed_causes.contains(difference.cause);
    std::vector<Finding>& findings = is_allowed ? report_.warnings : report_.findings;
    std::optional<size_t>& first = first_activation_[is_allowed ? 1 : 0];
    if (is_activation && first) return findings[*first].layers.push_back(place.module);
    if (findings.size() >= kMaxFindings) return findings.back().layers.push_back(place.module);
    if (is_activation) first = findings.size();
    findings.push_back({place,
                        difference,
                        {place.module},
                        {place.run},
                        {{verdict.reference.dtype, verdict.reference.shape},
                         {verdict.candidate.dtype, verdict.candidate.shape},
                         verdict.metrics ? std::optional(verdict.metrics->worst) : std::nullopt}});
    Difference& shown = findings.back().difference;
    if (shown.worst && shown.worst->reference == shown.worst->candidate)
      quote_integers(verdict.reference, verdict.candidate, shown);
  }

  remark::Any lack_in(Side side, const Names& missing, const Names& unpaired) const {
    const TensorSet &lacking = (side == Side::kReference ? reference_ : candidate_).set,
                    &files = (side == Side::kReference ? candidate_ : reference_).set;
    remark::WhichOutput choice{missing[0]};
    for (const size_t output : files.tensors[0].is_unnamed ? model_outputs(lacking) : std::vector<size_t>())
      choice.outputs.emplace_back(lacking.tensors[output].name,
                                  lacking.tensors[output].geometry.value_or(Geometry()).shape);
    if (choice.outputs.size() > 1) return choice;
    return remark::Lacking{side, missing, nearest_names(missing[0], unpaired)};
  }

  void note_unpaired() {
    const Names wanted = reference_.unpaired(), offered = candidate_.unpaired();
    if (!wanted.empty() && !reference_.set.is_recording) {
      report_.leave_open(lack_in(Side::kCandidate, wanted, offered), wanted.size());
      for (size_t i = 0; i < reference_.names.size(); ++i) {
        if (!reference_.is_paired[i])
          report_.layers.push_back(layer_for(reference_.set.tensors[i], reference_.names[i]));
      }
    }
    if (!offered.empty() && !candidate_.set.is_recording)
      report_.leave_open(lack_in(Side::kReference, offered, wanted), offered.size());
    for (const NamedSet* side : {&reference_, &candidate_}) {
      if (side->set.is_recording) note_rest_of_recording(*side);
    }
    if (!renamed_.names.empty()) report_.notes.emplace_back(renamed_);
  }

  void note_rest_of_recording(const NamedSet& side) {
    size_t left = 0;
    bool has_output = false;
    for (size_t i = 0; i < side.names.size(); ++i) {
      left += static_cast<size_t>(!side.is_paired[i]);
      has_output |= side.is_paired[i] && side.names[i].starts_with("<model>");
    }
    if (left > 0) report_.notes.emplace_back(remark::RestOfTrace{left, side.names.size(), has_output});
  }

  NamedSet reference_, candidate_;
  const CompareOptions& options_;

  const PairObserver& observe_;
  Report& report_;
  std::vector<remark::Any> notes_, doubts_;
  remark::Renamed renamed_;
  std::array<std::optional<size_t>, 2> first_activation_;  // among the findings, and the warnings
  double print_error_ = 0;
};

TensorSet with_reference_names(TensorSet candidate, const fs::path& rules) {
  NameMap map(rules);
  for (StoredTensor& tensor : candidate.tensors) tensor.name = map.rename(tensor.name).value_or(tensor.name);
  map.check_used();
  return candidate;
}

}  // namespace

Report compare_paths(const fs::path& reference, const fs::path& candidate, const CompareOptions& options,
                     const PairObserver& observe) {
  if (holds_tensor_files(reference) || holds_tensor_files(candidate)) {
    Report report;
    report.by_name = true;
    TensorSet wanted = open_tensors(reference);
    TensorSet offered = with_reference_names(open_tensors(candidate), options.name_map);
    NamedComparison(std::move(wanted), std::move(offered), options, observe, report).run();
    if (report.verdict() == Verdict::kInconclusive && report.doubts.empty())
      report.leave_open(remark::NoOutput{});
    return report;
  }
  Report report = compare(reference, candidate, options);
  const bool in_reference = has_added_arrays(reference), in_candidate = has_added_arrays(candidate);
  if (in_reference && in_candidate) {
    NamedComparison(open_added_arrays(reference), open_added_arrays(candidate), options, observe, report)
        .run();
  } else if (in_reference || in_candidate) {
    report.notes.emplace_back(remark::OneSidedArrays{in_reference ? Side::kReference : Side::kCandidate});
  }
  return report;
}

}  // namespace layerdiff
