// Finds a sketch's weights among the candidate's tensors. Moments say where to look, and a hash decides.
// Only then are the rest tried for rows that were scaled or reordered.
#include <numeric>
#include <ranges>
#include <unordered_set>

#include "analyzer/judge/recipe.h"
#include "analyzer/sketch/lines.h"
#include "analyzer/sketch/sketch.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

// Each of the distinct tensors that the candidate had before a run began, in the order of their first use.
std::vector<NodeId> stored_in(const Program& candidate) {
  std::vector<NodeId> nodes;
  std::unordered_set<Hash> seen;
  const auto add = [&](NodeId node) {
    const StepId origin = candidate.origin(node);
    const bool is_stored =
        origin == kNone || (candidate.steps[origin].run() == kNoRun && candidate.is_stored(node));
    const auto fingerprint = is_stored ? candidate.store().fingerprint(candidate.tensor(node)) : std::nullopt;
    if (fingerprint && candidate.numel(node) > 0 && seen.insert(*fingerprint).second) nodes.push_back(node);
  };
  for (const Step& step : candidate.steps) {
    for (const Operand& operand : step.operands) add(operand.node);
  }
  for (const Access& access : candidate.accesses) add(access.node);
  return nodes;
}

class WeightSearch {
 public:
  WeightSearch(const Program& sketch, const Program& candidate) : sketch_(sketch), candidate_(candidate) {
    for (const Digest& digest : sketch.trace.digests | std::views::values) {
      const NodeId node = sketch.view(digest.tensor);
      const auto writes = sketch.writes(node);
      if (sketch.has_values(node)) {
        if (const auto hash = sketch.storage_hash(node)) held_.insert(*hash);
      } else if (writes.empty() || (sketch.steps[writes.back().step].run() == kNoRun &&
                                    !sketch.steps[writes.back().step].follows_layer)) {
        missing_.emplace(sketch.numel(node), &digest);
        ++left_[digest.tensor.snapshot];
      }
    }
  }

  void run() {
    std::map<std::pair<Shape, DType>, std::vector<NodeId>> parts;
    std::vector<NodeId> unknown;
    for (const NodeId node : missing_.empty() ? std::vector<NodeId>() : stored_in(candidate_)) {
      const auto hash = candidate_.storage_hash(node);
      if (hash && held_.contains(*hash) && !missing_.contains(candidate_.numel(node))) continue;
      if (!hash || !held_.contains(*hash)) unknown.push_back(node);
      if (!look_inside(node))
        parts[{squeezed(candidate_.shape(node)), candidate_.dtype(node)}].push_back(node);
    }
    for (const std::vector<NodeId>& alike : parts | std::views::values) join(alike);
    allows_factors_ = true;
    for (const NodeId node : unknown) look_inside(node);
    while (!found_.empty()) hand_over(found_.begin()->first);
  }

 private:
  std::vector<int64_t> sizes_missing() const {
    std::vector<int64_t> sizes;
    for (auto next = missing_.begin(); next != missing_.end(); next = missing_.upper_bound(next->first))
      sizes.push_back(next->first);
    return sizes;
  }

  std::vector<const Digest*> with_magnitude(int64_t size, double magnitude) const {
    std::vector<const Digest*> near;
    const auto [first, last] = missing_.equal_range(size);
    std::ranges::copy_if(std::ranges::subrange(first, last) | std::views::values, std::back_inserter(near),
                         [&](const Digest* digest) {
                           return std::abs(digest->magnitude - magnitude) <= kMomentNoise * magnitude;
                         });
    return near;
  }

  // The tensor whole, or any block of its rows or columns.
  bool look_inside(NodeId node) {
    const int64_t total = candidate_.numel(node);
    std::vector<int64_t> sizes = sizes_missing();
    std::erase_if(sizes,
                  [&](int64_t size) { return size == 0 || total % size != 0 || total / size > kMaxBlocks; });
    auto values = sizes.empty() ? std::nullopt : readable_values(candidate_, node);
    if (!values) return false;
    const Geometry whole = Geometry::contiguous(values->dtype, squeezed(values->shape));
    values = reshaped(*values, whole.shape);
    if (try_orders(*values)) return true;
    bool is_found = false;
    for (const int64_t size : sizes) {
      for (size_t dim = 0; dim < whole.shape.size() && whole.shape.size() <= 2 && size < total; ++dim) {
        if (whole.shape[dim] % (total / size) != 0) continue;
        Geometry block = whole;
        block.shape[dim] /= total / size;
        for (int64_t index = 0; index < total / size; ++index) {
          block.offset = index * block.shape[dim] * block.strides[dim];
          is_found |= try_orders(project(*values, whole, block));
        }
      }
    }
    return is_found;
  }

  // Tensors that are used one after the other may be the blocks of one, as Q, K and V are.
  void join(std::span<const NodeId> alike) {
    const int64_t each = candidate_.numel(alike[0]);
    std::vector<double> magnitudes;
    for (const int64_t size : sizes_missing()) {
      const auto count = static_cast<size_t>(size / each);
      if (size % each != 0 || count < 2 || count > std::min<size_t>(kMaxBlocks, alike.size())) continue;
      for (const NodeId node : alike.subspan(magnitudes.size()))
        magnitudes.push_back(moments(candidate_.store(), candidate_.tensor(node)).magnitude);
      for (size_t first = 0; first + count <= alike.size(); ++first) {
        const auto some = std::span(magnitudes).subspan(first, count);
        if (with_magnitude(size, std::accumulate(some.begin(), some.end(), 0.0)).empty()) continue;
        for (const bool is_transposed : {false, true})
          try_orders(stacked(alike.subspan(first, count), is_transposed));
      }
    }
  }

  Array stacked(std::span<const NodeId> nodes, bool is_transposed) const {
    Array all;
    for (size_t index = 0; index < nodes.size(); ++index) {
      Array part = reshaped(candidate_.values(nodes[index]), squeezed(candidate_.shape(nodes[index])));
      if (is_transposed) part = transposed(part);
      Shape shape = part.shape.empty() ? Shape{1} : part.shape;
      shape[0] *= std::ssize(nodes);
      if (index == 0) all = make_array(part.dtype, shape);
      std::ranges::copy(bytes_of(part), all.data.get() + index * bytes_of(part).size());
    }
    return all;
  }

  bool try_orders(const Array& values) {
    if (!missing_.contains(numel(values))) return false;
    if (allows_factors_) return try_lines(values);
    bool is_found = false;
    for (const Digest* digest : with_magnitude(numel(values), moments(values).magnitude)) {
      const auto cast = narrowed(values, digest->tensor.geometry.dtype);
      for (const auto& order : dimension_orders(values.shape.size())) {
        if (!cast) break;
        const Array ordered = std::ranges::is_sorted(order) ? *cast : permuted(*cast, order);
        if (content_hash(bytes_of(ordered)) != digest->elements) continue;
        take(*digest, ordered);
        is_found = true;
        break;
      }
    }
    return is_found;
  }

  bool try_lines(const Array& values) {
    const auto [first, last] = missing_.equal_range(numel(values));
    for (const Digest* digest : std::ranges::subrange(first, last) | std::views::values) {
      const Shape shape = squeezed(digest->tensor.geometry.shape);
      if (digest->lines.empty() || shape.empty() || values.shape.empty()) continue;
      auto restored = values.shape[0] == shape[0] ? from_lines(*digest, values) : std::nullopt;
      if (!restored && values.shape.size() == 2 && values.shape[1] == shape[0])
        restored = from_lines(*digest, transposed(values));
      if (!restored) continue;
      take(*digest, *restored);
      return true;
    }
    return false;
  }

  void take(const Digest& digest, const Array& values) {
    const Tensor& tensor = digest.tensor;
    const auto [first, last] = missing_.equal_range(numel(values));
    missing_.erase(std::find_if(first, last, [&](const auto& entry) { return entry.second == &digest; }));
    found_[tensor.snapshot].emplace_back(with_signs_flipped(values, tensor.conjugated, tensor.negated),
                                         tensor.geometry);
    if (--left_[tensor.snapshot] == 0) hand_over(tensor.snapshot);
  }

  // Weights may share a storage, and so a piece.
  void hand_over(SnapshotId snapshot) {
    std::vector<Geometry> lacking;
    for (const Digest* digest : missing_ | std::views::values) {
      if (digest->tensor.snapshot == snapshot) lacking.push_back(digest->tensor.geometry);
    }
    supply(sketch_, snapshot, found_.extract(snapshot).mapped(), lacking);
  }

  const Program &sketch_, &candidate_;
  bool allows_factors_ = false;
  std::unordered_set<Hash> held_;
  std::multimap<int64_t, const Digest*> missing_;  // by size
  std::map<SnapshotId, size_t> left_;
  std::map<SnapshotId, std::vector<std::pair<Array, Geometry>>> found_;
};

}  // namespace

void find_weights(const Program& sketch, const Program& candidate) try {
  WeightSearch(sketch, candidate).run();
} catch (const DamagedTrace&) {  // NOLINT(bugprone-empty-catch): the candidate remembers it for the report
}

}  // namespace layerdiff
