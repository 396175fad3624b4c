#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "analyzer/tensor/overlap.h"
#include "analyzer/tensor/relation.h"

namespace layerdiff {
namespace {

std::vector<int64_t> offsets_of(const Geometry& view) {
  std::vector<int64_t> offsets{view.offset};
  for (size_t dim = 0; dim < view.shape.size(); ++dim) {
    std::vector<int64_t> grown;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < view.shape[dim]; ++i) grown.push_back(offset + i * view.strides[dim]);
    }
    offsets = std::move(grown);
  }
  return offsets;
}

// A slice of `whole` with its dimensions in another order.
Geometry random_slice(const Geometry& whole, std::mt19937& random) {
  std::vector<size_t> order(whole.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  Geometry view{whole.dtype};
  for (const size_t dim : order) {
    const int64_t size = std::uniform_int_distribution<int64_t>(1, whole.shape[dim])(random);
    view.offset +=
        std::uniform_int_distribution<int64_t>(0, whole.shape[dim] - size)(random) * whole.strides[dim];
    view.shape.push_back(size);
    view.strides.push_back(whole.strides[dim]);
  }
  return view;
}

const Geometry kWhole = Geometry::contiguous(DType::kFloat32, {3, 4, 5, 6});

TEST(Overlap, IsTheNumberOfElementsInBothOrUnknown) {
  std::mt19937 random(1);
  int known = 0;
  for (int trial = 0; trial < 500; ++trial) {
    const Geometry a = random_slice(kWhole, random), b = random_slice(kWhole, random);
    const std::vector<int64_t> in_a = offsets_of(a);
    const auto expected =
        std::ranges::count_if(offsets_of(b), [&](int64_t at) { return std::ranges::count(in_a, at) > 0; });
    const auto shared = shared_elements(a, b);
    known += int{shared.has_value()};
    EXPECT_EQ(shared.value_or(expected), expected);
    EXPECT_TRUE(!covers(a, b) || expected == b.numel());
  }
  EXPECT_GT(known, 400);
}

TEST(Overlap, TellsTheBlocksOfAFusedResultApart) {
  const Geometry keys{DType::kFloat32, {5, 32}, {160, 1}, 96},
      values{DType::kFloat32, {5, 32}, {160, 1}, 128};
  EXPECT_FALSE(may_overlap(keys, values));
  EXPECT_TRUE(covers(keys, {DType::kFloat32, {2, 5, 8}, {16, 160, 1}, 104}));
}

TEST(StridedSearch, FindsAnySlicedPermutedAndRepeatedView) {
  std::mt19937 random(2);
  std::vector<double> offered(kWhole.numel());
  std::ranges::generate(offered, [&] { return std::normal_distribution()(random); });
  for (int trial = 0; trial < 200; ++trial) {
    Geometry view = random_slice(kWhole, random);
    view.shape.insert(view.shape.begin() + 1, 1 + trial % 3);
    view.strides.insert(view.strides.begin() + 1, 0);
    std::vector<double> wanted;
    for (const int64_t at : offsets_of(view)) wanted.push_back(offered[at] * (1 + 1e-9));
    EXPECT_EQ(offsets_of(find_view(wanted, offered, kWhole, 1e-7).value_or(Geometry())), offsets_of(view));
    wanted.back() += 1e-3;
    EXPECT_FALSE(find_view(wanted, offered, kWhole, 1e-7));
  }
}

}  // namespace
}  // namespace layerdiff
