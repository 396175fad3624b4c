// The JSON that the page's scripts read.
#pragma once

#include <nlohmann/json.hpp>

#include "analyzer/render/page/rows.h"

namespace layerdiff {

using Json = nlohmann::json;

// Safe inside a <script> element.
std::string encoded(const Json& json);
std::string clipped(const std::string& text);
Json number(double value, int digits = 9);
constexpr int kPlotDigits = 3;
std::string base64(std::span<const uint8_t> bytes);

// All but the details. It keeps to kOverviewBytes, by leaving out what is furthest from the findings.
Json overview_of(const Report& report, std::span<const PageRow> rows);
constexpr size_t kOverviewBytes = 4'600'000;

// The operators that the innermost module ran to make the link's tensor, and the candidate's for them,
// with those in `more`.
Json provenance_of(const Assessment& assessment, size_t link, const StepLists& more);

// "batch", "channel", "head", "position" and so on, going by the nearest operators that tell. A dimension
// whose part is not known has an empty name.
Names dimension_names(const Program& program, NodeId node, const Shape& shape);

// Empty unless the shape is an image's or a batch of them, with 1 or 3 channels, first or last.
Names picture_dimensions(const Array& array);
// Null for no image. Of a batch it takes this item, if there is one. Scaled down to at most `side` pixels a
// side.
Json picture_of(const Array& array, int64_t item, int64_t side);

// The arrays are comparable and not empty. The heat maps have at most `map_side` cells a side.
Json plots_of(const Array& reference, const Array& candidate, int64_t map_side);

struct Range {
  double low = 0;
  double high = 0;
  Json json() const { return {number(low), number(high)}; }
};

// Of the finite values of both, without an attention mask's if those would dwarf the rest.
Range range_of(std::span<const double> first, std::span<const double> second);

// Where a finite value lies, from 0 to 1. Halving keeps the widest range finite.
inline double share_of(double value, Range range) {
  const double width = range.high / 2 - range.low / 2;
  return width > 0 ? std::clamp((value / 2 - range.low / 2) / width, 0.0, 1.0) : 0.5;
}

inline int64_t divided_up(int64_t count, int64_t by) { return (count + by - 1) / by; }

}  // namespace layerdiff
