#include <gtest/gtest.h>

#include <cmath>

#include "analyzer/render/phrases.h"
#include "analyzer/tensor/metrics.h"
#include "analyzer/tensor/relation.h"
#include "common/forward_frame.h"
#include "common/installation.h"

namespace layerdiff {
namespace {

Array array_of(std::vector<double> values, Shape shape = {}) {
  Array array = make_array(DType::kFloat64, shape.empty() ? Shape{std::ssize(values)} : std::move(shape));
  std::ranges::copy(values, doubles(array).begin());
  return array;
}

TEST(Metrics, OfAKnownPair) {
  const Metrics metrics = measure(array_of({3, 0, 0, 4}, {2, 2}), array_of({3, 0, 1, 4}));
  EXPECT_EQ(metrics.max_abs, 1);
  EXPECT_DOUBLE_EQ(metrics.rel_l2, 0.2);
  EXPECT_DOUBLE_EQ(metrics.cosine, 5 / std::sqrt(26));
  EXPECT_EQ(metrics.worst.index, (Shape{1, 0}));
  EXPECT_EQ(metrics.worst.candidate, 1);
}

TEST(Metrics, NanOnOneSideIsInfinitelyFar) {
  EXPECT_EQ(deviation(array_of({1, NAN, INFINITY}), array_of({1, -NAN, INFINITY})), 0);
  EXPECT_EQ(deviation(array_of({1, 2}), array_of({1, NAN})), INFINITY);
  EXPECT_EQ(deviation(array_of({1, INFINITY}), array_of({1, -INFINITY})), INFINITY);
  EXPECT_EQ(count_outside(array_of({INFINITY, NAN, 1}), array_of({1, 1, 1.5}), {1, 1}), 2);
}

TEST(Metrics, AMaskNeitherDiffersNorHides) {
  EXPECT_EQ(deviation(array_of({1, -INFINITY}), array_of({1, -1e9})), 0);
  EXPECT_NEAR(deviation(array_of({1, -1e30}), array_of({1.5, -1e30})), 0.5, 1e-12);
}

TEST(Metrics, LargeIntegersAreComparedExactly) {
  const Array a = make_zeros(DType::kInt64, {1}), b = make_zeros(DType::kInt64, {1});
  *reinterpret_cast<int64_t*>(a.data.get()) = int64_t{1} << 60;
  *reinterpret_cast<int64_t*>(b.data.get()) = (int64_t{1} << 60) + 1;
  EXPECT_GE(deviation(a, b), 1);
}

TEST(Arrays, RoundingToNarrowFloatsIsToNearestEven) {
  EXPECT_EQ(rounded_to(DType::kFloat16, 2049), 2048);
  EXPECT_EQ(rounded_to(DType::kFloat16, 2051), 2052);
  EXPECT_EQ(rounded_to(DType::kFloat16, 0x1.8p-25), 0x1p-24);
  EXPECT_EQ(rounded_to(DType::kBFloat16, 257), 256);
}

TEST(Arrays, AViewIsProjectedFromItsHolder) {
  const Geometry holder{DType::kFloat32, {2, 3}, {1, 2}, 4}, column{DType::kFloat32, {2}, {1}, 6};
  const Array projected = project(array_of({1, 2, 3, 4, 5, 6}, {2, 3}), holder, column);
  EXPECT_EQ(deviation(projected, array_of({2, 5})), 0);
}

TEST(Relations, AViewInPlaceOfAPermuteIsNamed) {
  const Array wanted = array_of({1, 2, 3, 4, 5, 6}, {2, 3});
  const mistake::Rearranged found{wanted.shape,
                                  find_rearrangement(wanted, array_of({1, 4, 2, 5, 3, 6}, {2, 3}), 0)};
  EXPECT_EQ(wording_of({.explanation = {Cause::kLayout, found}}).message,
            "your values are the reference's [2,3] after permute(1,0), read as [2,3]");
  EXPECT_FALSE(find_rearrangement(wanted, array_of({6, 2, 3, 4, 5, 1}, {2, 3}), 0));
}

TEST(Text, ForwardMethodsNameTheirClass) {
  EXPECT_EQ(forward_class("net::Block<int, 3>::forward"), "net::Block<int, 3>");
  EXPECT_EQ(forward_class("at::Tensor (anonymous namespace)::Net::forward<at::Tensor>"),
            "(anonymous namespace)::Net");
  EXPECT_EQ(forward_class("main"), "");
}

TEST(Text, PathsAreQuotedForAShell) {
  EXPECT_EQ(shell_quoted("out/ref-1"), "out/ref-1");
  EXPECT_EQ(shell_quoted("it's $HOME"), R"('it'\''s $HOME')");
}

}  // namespace
}  // namespace layerdiff
