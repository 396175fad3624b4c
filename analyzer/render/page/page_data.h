// The JSON that the page's scripts read. It is safe inside a <script> element.
#pragma once

#include "analyzer/render/page/picture.h"
#include "analyzer/render/page/plots.h"
#include "analyzer/render/page/provenance.h"
#include "analyzer/render/page/rows.h"

namespace layerdiff {

// All that the page shows of a chosen layer beyond its metrics.
struct Detail {
  Provenance provenance;
  std::optional<Plots> plots;
  std::vector<std::string> dimension_names;
  std::optional<Picture> reference_picture, candidate_picture;
  std::optional<Shape> part_shape;       // if the figures are of a part of the layer
  std::optional<Shape> candidate_shape;  // if no elements correspond
};

std::string detail_json(const Detail& detail);

struct PageContents {
  const Report& report;
  std::string reference, candidate;  // their paths
  std::span<const PageRow> rows;
  std::string details;  // an object of detail_json()s, by key
};

// All but the details keeps to kOverviewBytes, by leaving out what is furthest from the findings.
std::string page_json(const PageContents& contents);

constexpr size_t kOverviewBytes = 4'600'000;

}  // namespace layerdiff
