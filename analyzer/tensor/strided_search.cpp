#include <algorithm>
#include <cmath>
#include <numeric>

#include "analyzer/tensor/relation.h"

namespace layerdiff {
namespace {

// Grows a view from its first element, one axis at a time from the innermost.
class Search {
 public:
  Search(std::span<const double> wanted, std::span<const double> offered, const Geometry& layout,
         double tolerance, int64_t start)
      : wanted_(wanted),
        offered_(offered),
        layout_(layout),
        tolerance_(tolerance),
        logical_strides_(Geometry::contiguous(layout.dtype, layout.shape).strides),
        furthest_(index_of(start, layout.shape)),
        positions_{start} {
    view_.dtype = layout.dtype;
    view_.offset =
        std::inner_product(furthest_.begin(), furthest_.end(), layout.strides.begin(), layout.offset);
  }

  std::optional<Geometry> run() {
    while (positions_.size() < wanted_.size()) {
      Axis best;
      const auto consider = [&](size_t dim, int64_t step) {
        if (const int64_t size = longest(dim, step); size > best.size) best = {dim, step, size};
      };
      for (size_t dim = layout_.shape.size(); dim-- > 0;) {
        for (int64_t step = 1; furthest_[dim] + step < layout_.shape[dim] && best.size < remaining(); ++step)
          consider(dim, step);
      }
      consider(0, 0);
      if (best.size == 1 || !extend(best)) return std::nullopt;
    }
    return view_;
  }

 private:
  struct Axis {
    size_t dim = 0;
    int64_t step = 0;
    int64_t size = 1;
  };

  int64_t remaining() const { return static_cast<int64_t>(wanted_.size() / positions_.size()); }

  bool agrees(int64_t block, int64_t element, int64_t stride) const {
    const double a = wanted_[block * positions_.size() + element],
                 b = offered_[positions_[element] + block * stride];
    return a == b || std::abs(a - b) <= tolerance_;
  }

  // How many times the view so far repeats at this step, as far as a few probes tell.
  int64_t longest(size_t dim, int64_t step) const {
    const int64_t room = step == 0 ? remaining() : 1 + (layout_.shape[dim] - 1 - furthest_[dim]) / step;
    const int64_t last = std::ssize(positions_) - 1, probes = std::min(last, kViewProbes);
    const auto block_agrees = [&](int64_t block) {
      for (int64_t probe = 0; probe <= probes; ++probe) {
        if (!agrees(block, probe == 0 ? 0 : last * probe / probes, step * logical_strides_[dim]))
          return false;
      }
      return true;
    };
    int64_t size = 1;
    while (size < std::min(room, remaining()) && block_agrees(size)) ++size;
    while (remaining() % size != 0) --size;
    return size;
  }

  bool extend(const Axis& axis) {
    const int64_t stride = axis.step * logical_strides_[axis.dim], count = std::ssize(positions_);
    std::vector<int64_t> grown;
    grown.reserve(count * axis.size);
    for (int64_t block = 0; block < axis.size; ++block) {
      for (int64_t element = 0; element < count; ++element) {
        if (!agrees(block, element, stride)) return false;
        grown.push_back(positions_[element] + block * stride);
      }
    }
    positions_ = std::move(grown);
    furthest_[axis.dim] += (axis.size - 1) * axis.step;
    view_.shape.insert(view_.shape.begin(), axis.size);
    view_.strides.insert(view_.strides.begin(), axis.step * layout_.strides[axis.dim]);
    return true;
  }

  std::span<const double> wanted_, offered_;
  const Geometry& layout_;
  double tolerance_;
  Shape logical_strides_;
  Shape furthest_;                  // the largest index that the view reaches in each dimension
  std::vector<int64_t> positions_;  // in `offered`, of the view's elements
  Geometry view_;
};

}  // namespace

std::optional<Geometry> find_view(std::span<const double> wanted, std::span<const double> offered,
                                  const Geometry& layout, double tolerance) {
  if (wanted.empty() || layout.shape.empty()) return std::nullopt;
  std::vector<std::pair<double, int64_t>> starts;
  for (int64_t at = 0; at < std::ssize(offered); ++at) {
    // Most views start at the first element, whatever else comes as close.
    if (const double off = std::abs(offered[at] - wanted[0]); off <= tolerance)
      starts.emplace_back(at == 0 ? 0 : off, at);
  }
  const size_t tried = std::min(starts.size(), kViewStartsTried);
  std::ranges::partial_sort(starts, starts.begin() + static_cast<ptrdiff_t>(tried));
  for (const auto& [off, start] : std::span(starts).first(tried)) {
    if (auto view = Search(wanted, offered, layout, tolerance, start).run()) return view;
  }
  return std::nullopt;
}

}  // namespace layerdiff
