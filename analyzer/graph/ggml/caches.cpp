#include "analyzer/graph/ggml/caches.h"

#include <numeric>
#include <utility>

#include "analyzer/tensor/metrics.h"

namespace layerdiff::ggml {
namespace {

int64_t offset_at(const Geometry& geometry, const Shape& index) {
  return std::inner_product(index.begin(), index.end(), geometry.strides.begin(), geometry.offset);
}

Shape all_below(int64_t count) {
  Shape all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

Array slots_of(const Array& values, int64_t dim, int64_t first, int64_t count) {
  const Geometry whole = Geometry::contiguous(values.dtype, values.shape);
  return project(values, whole, slice(tensor_value({0, whole}), dim, first, count).tensor.geometry);
}

// The slots from `first` on that one view has.
Tensor longest_view(const std::vector<Tensor>& sources, size_t first, int64_t dim) {
  Tensor view = sources[first];
  Geometry& geometry = view.geometry;
  for (size_t next = first + 1; next < sources.size(); ++next) {
    Tensor expected = sources[first];
    const int64_t stride = sources[first + 1].geometry.offset - expected.geometry.offset;
    expected.geometry.offset += stride * geometry.shape[dim];
    if (sources[next] != expected || (stride <= 0 && view.snapshot != 0)) break;
    geometry.strides[dim] = stride;
    ++geometry.shape[dim];
  }
  return view;
}

}  // namespace

void Caches::note(const Place& place, int64_t first, const Tensor& source, Stretch stretch) {
  Storage& storage = storages_[place.storage];
  storage.sources[stretch.source = source.snapshot] = source.geometry.dtype;
  auto& stretches = storage.stretches;
  stretches.emplace_hint(
      stretches.erase(stretches.lower_bound(first), stretches.lower_bound(first + stretch.count)), first,
      stretch);
}

void Caches::note_copy(const Tensor& source, const Place& place) {
  const Geometry &from = source.geometry, &to = place.geometry;
  require(from.numel() == to.numel() && std::ssize(from.shape) == kRank && all_.values(source));
  for (int64_t done = 0, count = 0; done < from.numel(); done += count) {
    const Shape read = index_of(done, from.shape), written = index_of(done, to.shape);
    count = to.strides.back() != 1
                ? 1
                : std::min(from.shape.back() - read.back(), to.shape.back() - written.back());
    note(place, offset_at(to, written), source, {count, 0, offset_at(from, read), from.strides.back()});
  }
}

void Caches::note_rows(const Tensor& source, const std::vector<double>& rows, const Place& place) {
  const Geometry &from = source.geometry, &to = place.geometry;
  require(!rows.empty() && from.shape[3] == to.shape[3] && from.shape[0] == to.shape[0] &&
          from.shape[1] == to.shape[1] && all_.values(source));
  const Shape all_rows = with_size(from.shape, -1, 1);
  for (int64_t row = 0; row < numel(all_rows); ++row) {
    const Shape read = index_of(row, all_rows);
    const double own = rows[row % std::ssize(rows)];
    require(own >= 0 && own < static_cast<double>(to.shape[2]));
    note(place, offset_at(to, with_size(read, 2, static_cast<int64_t>(own))), source,
         {from.shape[3], 0, offset_at(from, read), from.strides[3]});
  }
}

std::vector<Tensor> Caches::sources_of(const Place& place, int64_t dim, const Shape& slots) {
  Storage& storage = storages_[place.storage];
  const auto source_at = [&](int64_t element) -> std::pair<SnapshotId, int64_t> {
    auto found = storage.stretches.upper_bound(element);
    if (found == storage.stretches.begin()) return {};
    const auto& [first, stretch] = *--found;
    if (element - first >= stretch.count) return {};
    return {stretch.source, stretch.offset + (element - first) * stretch.stride};
  };
  const Geometry blank{DType::kFloat32, with_size(place.geometry.shape, dim, 1), Shape(kRank)};
  std::vector<Tensor> sources;
  for (const int64_t slot : slots) {
    const int64_t first = place.geometry.offset + slot * place.geometry.strides[dim];
    const auto [snapshot, offset] = source_at(first);
    Tensor source{snapshot, {storage.sources[snapshot], blank.shape, blank.strides, offset}};
    for (int64_t other = 0; other < kRank; ++other) {
      if (blank.shape[other] == 1) continue;
      const auto [neighbour, its_offset] = source_at(first + place.geometry.strides[other]);
      source.geometry.strides[other] = its_offset - offset;
      if (neighbour != snapshot || its_offset <= offset) source.snapshot = 0;
    }
    // What is copied from one cache to another has no layout of its own.
    const auto leaf = all_.leaves.find(snapshot);
    if (leaf != all_.leaves.end() && !all_.opened.contains(snapshot)) source.snapshot = 0;
    sources.push_back(source.snapshot != 0 ? source : Tensor{0, blank});
  }
  return sources;
}

// Unless it is padding, it may owe anything to what was written, so a step that cannot be replayed gives it.
Value Caches::unexplained(Steps& steps, const Place& place, const Array& values) {
  const auto& sources = storages_[place.storage].sources;
  const auto latest = sources.empty() ? all_.opened.end() : all_.opened.find(sources.rbegin()->first);
  if (latest == all_.opened.end() || moments(values).magnitude == 0)
    return tensor_value(all_.add_constant(values));
  Value given =
      steps.call("ggml::cache", {{"0", tensor_value(latest->second)}}, {values.dtype, values.shape});
  all_.put_values(given.tensor.snapshot, values);
  return given;
}

Value Caches::read(Steps& steps, const Tensor& leaf, int64_t dim, const Shape& slots) {
  const Place& place = all_.leaves.at(leaf.snapshot).place;
  const auto whole = all_.wide_values(leaf);
  if (!whole || whole->shape != place.geometry.shape || slots.empty()) throw Unsupported();
  Joined joined{sources_of(place, dim, slots)};
  const Geometry all = Geometry::contiguous(whole->dtype, with_size(whole->shape, dim, std::ssize(slots)));
  std::vector<std::pair<Array, Geometry>> kept;
  for (int64_t first = 0, count = 1; first < std::ssize(slots); first += std::exchange(count, 1)) {
    while (first + count < std::ssize(slots) && slots[first + count] == slots[first] + count) ++count;
    kept.emplace_back(slots_of(*whole, dim, slots[first], count),
                      slice(tensor_value({0, all}), dim, first, count).tensor.geometry);
  }
  joined.values = assemble(kept, all);

  std::vector<Value> parts;
  Joined& latest = latest_[{place.storage, place.geometry.offset, place.geometry.strides}];
  const auto start = std::ranges::find(latest.sources, joined.sources[0]);
  int64_t done =
      std::mismatch(start, latest.sources.end(), joined.sources.begin(), joined.sources.end()).first - start;
  const int64_t skipped = start - latest.sources.begin();
  if (done > 0 &&
      deviation(slots_of(latest.values, dim, skipped, done), slots_of(joined.values, dim, 0, done)) == 0) {
    parts.push_back(slice(latest.opened, dim, skipped, done));
    if (done == std::ssize(slots)) return parts[0];
  } else {
    done = 0;
  }
  for (; done < std::ssize(slots); done += size_of(parts.back(), dim)) {
    const Tensor view = longest_view(joined.sources, done, dim);
    const Array held = slots_of(joined.values, dim, done, view.geometry.shape[dim]);
    const bool is_known =
        view.snapshot != 0 && view.geometry.fits(all_.recorded.snapshots[view.snapshot].bytes);
    const auto written = is_known ? all_.wide_values(view) : std::nullopt;
    parts.push_back(written && written->dtype == held.dtype &&
                            deviation(*written, held) <= place.format.coarseness()
                        ? all_.open(view)
                        : unexplained(steps, place, held));
  }
  joined.opened = steps.join(parts, dim);
  require(dtype_of(joined.opened) == joined.values.dtype);
  all_.put_values(joined.opened.tensor.snapshot, joined.values);
  return (latest = std::move(joined)).opened;
}

Value Caches::read(Steps& steps, const Tensor& leaf) {
  const Place& place = all_.leaves.at(leaf.snapshot).place;
  require(leaf.geometry.shape == place.geometry.shape && all_.values(leaf));
  // The dimension along which most is explained, and in the fewest pieces.
  std::optional<std::pair<double, int64_t>> best;
  int64_t best_dim = 0;
  for (const int64_t dim : {2, 3, 1}) {
    const std::vector<Tensor> sources = sources_of(place, dim, all_below(place.geometry.shape[dim]));
    std::pair<double, int64_t> merit;
    for (size_t first = 0; first < sources.size(); --merit.second) {
      const Tensor view = longest_view(sources, first, dim);
      first += view.geometry.shape[dim];
      if (view.snapshot != 0 && view.geometry.fits(all_.recorded.snapshots[view.snapshot].bytes))
        merit.first += static_cast<double>(view.geometry.numel());
    }
    if (!best || merit > *best) std::tie(best, best_dim) = std::pair(merit, dim);
  }
  return read(steps, leaf, best_dim, all_below(place.geometry.shape[best_dim]));
}

}  // namespace layerdiff::ggml
