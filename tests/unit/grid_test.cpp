#include "analyzer/tensor/grid.h"

#include <gtest/gtest.h>

#include <random>

namespace layerdiff {
namespace {

Array normal_matrix(unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<double> normal;
  return mapped(make_zeros(DType::kFloat64, {24, 64}), [&](double) { return normal(random); });
}

Array rounded_in(const Blocks& blocks, const Array& exact, int largest) {
  Array rounded = mapped(exact, std::identity());
  const auto values = doubles(rounded);
  for (int64_t block = 0; block < blocks.count(); ++block) {
    double step = 0;
    blocks.for_each_in(block, [&](int64_t at) { step = std::max(step, std::abs(values[at]) / largest); });
    blocks.for_each_in(
        block, [&](int64_t at) { values[at] = static_cast<float>(std::round(values[at] / step) * step); });
  }
  return rounded;
}

TEST(Grid, IsInferredFromTheValuesAlone) {
  unsigned seed = 0;
  for (const Blocks& blocks : {Blocks::whole(24 * 64), {24, 64, 1, 64}, {24, 64, 24, 1}, {24, 64, 1, 16}}) {
    for (const auto& [largest, bits] : {std::pair(7, 4), {127, 8}}) {
      const Array exact = normal_matrix(++seed), rounded = rounded_in(blocks, exact, largest);
      EXPECT_TRUE(infer_grids(exact, kFloat32Epsilon).empty());
      const std::vector<Grid> grids = infer_grids(rounded, kFloat32Epsilon);
      ASSERT_FALSE(grids.empty());
      EXPECT_EQ(grids[0].blocks.count(), blocks.count());
      EXPECT_EQ(scheme_of(grids[0], Scheme::kWeights).bits, bits);
      EXPECT_TRUE(is_rounding(grids[0], exact, rounded, kFloat32Epsilon));
      EXPECT_FALSE(is_rounding(grids[0], normal_matrix(seed + 100), rounded, kFloat32Epsilon));
    }
  }
}

TEST(Grid, TellsAFactorFromAnOffsetAndBothFromNoise) {
  const Array exact = normal_matrix(0), rounded = rounded_in({24, 64, 1, 64}, exact, 127);
  const auto misfit = [&](const Array& values, const Array& source) {
    return misfit_of(infer_grids(values, kFloat32Epsilon).at(0), source, values);
  };
  const GridMisfit scaled =
      misfit(mapped(rounded, [](double value) { return 1.05 * value; }), exact).value_or(GridMisfit());
  EXPECT_FALSE(scaled.is_offset);
  EXPECT_NEAR(scaled.figure, 1.05, 0.005);
  EXPECT_TRUE(misfit(mapped(rounded, [](double value) { return value + 0.05; }), exact)
                  .value_or(GridMisfit())
                  .is_offset);
  EXPECT_FALSE(
      misfit(rounded, combined(exact, normal_matrix(1), [](double a, double b) { return a + b / 100; })));
}

TEST(Grid, HoldsClippingAgainstRounding) {
  const std::array scale{0.5}, zero_point{2.0};
  const Grid grid = Grid::affine(Blocks::whole(3), scale, zero_point, 0, 10).value_or(Grid());
  const Array values = make_array(DType::kFloat64, {3});
  std::ranges::copy(std::array{-1.0, 4.0, 5.0}, doubles(values).begin());
  EXPECT_DOUBLE_EQ(error_on(grid, values).ratio(), 4);
  EXPECT_FALSE(Grid::affine(Blocks::whole(3), std::array{0.0}, zero_point, 0, 10));
}

}  // namespace
}  // namespace layerdiff
