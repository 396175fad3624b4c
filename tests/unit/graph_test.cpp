#include <gtest/gtest.h>

#include "analyzer/graph/load.h"
#include "analyzer/graph/operators.h"

namespace layerdiff {
namespace {

OperatorKind kind(const char* name) { return kind_of({name, "", {}}); }

TEST(Operators, SpellingsShareAFamily) {
  EXPECT_EQ(kind("aten::_convolution").family, kind("aten::conv2d").family);
  EXPECT_EQ(kind("aten::addmm").family, kind("aten::linear").family);
  EXPECT_EQ(kind("aten::relu_").family, kind("aten::relu").family);
  EXPECT_NE(kind("aten::gelu").family, kind("aten::relu").family);
  EXPECT_NE(kind("aten::adaptive_avg_pool2d").family, kind("aten::avg_pool2d").family);
}

TEST(Operators, OnlyPureOnesAreReplayed) {
  for (const char* name : {"aten::from_file", "aten::save", "aten::_print", "aten::_unsafe_index",
                           "aten::set_", "c10d::allreduce_", "mine::op"}) {
    EXPECT_FALSE(kind(name).is(Op::kReplayable)) << name;
  }
  for (const char* name : {"aten::conv2d", "aten::_softmax", "aten::__and__"})
    EXPECT_TRUE(kind(name).is(Op::kReplayable)) << name;
}

TEST(Operators, ArgumentsHaveRolesWhateverTheirNames) {
  const OperatorKind linear = kind_of({"aten::linear", "", {{"input"}, {"weight"}, {"bias"}}});
  const OperatorKind addmm = kind_of({"aten::addmm", "", {{"self"}, {"mat1"}, {"mat2"}}});
  EXPECT_TRUE(linear.has_role(2, Arg::kBias) && addmm.has_role(0, Arg::kBias));
  EXPECT_TRUE(linear.has_role(1, Arg::kWeight) && addmm.has_role(2, Arg::kRightFactor));
  EXPECT_FALSE(kind_of({"aten::matmul", "", {{"self"}, {"other"}}}).has_role(0, Arg::kBias));
}

TEST(Operators, DropoutDrawsOnlyInTrainingAndBatchNormNever) {
  const Value on{ValueKind::kBool, 1}, off{ValueKind::kBool}, tensor{ValueKind::kTensor};
  const Value rate{.kind = ValueKind::kFloat, .real = 0.5};
  const OperatorKind dropout = kind_of({"aten::dropout", "", {{"p"}, {"train"}}});
  EXPECT_TRUE(dropout.is_random({.arguments = {rate, on}}));
  EXPECT_FALSE(dropout.is_random({.arguments = {rate, off}}));
  const OperatorKind norm = kind_of({"aten::batch_norm", "", {{"running_mean"}, {"training"}}});
  EXPECT_TRUE(norm.is_in_training_mode({.arguments = {tensor, on}}));
  EXPECT_FALSE(norm.is_random({.arguments = {tensor, on}}));
  EXPECT_FALSE(norm.is_in_training_mode({.arguments = {Value(), on}}));
}

// What a stripped binary gives: names only where an operator reads a weight.
TEST(NnScopes, UnnamedOperatorsGoToTheBlockThatTheyEnd) {
  ProcessTrace trace;
  trace.modules.insert(trace.modules.end(), {{0, "", "Net"},
                                             {1, "blocks", "torch::nn::SequentialImpl"},
                                             {2, "blocks.0", "Block"},
                                             {3, "blocks.0.a", "torch::nn::LinearImpl"},
                                             {3, "blocks.0.b", "torch::nn::LinearImpl"},
                                             {2, "blocks.1", "Block"},
                                             {6, "blocks.1.a", "torch::nn::LinearImpl"},
                                             {1, "head", "torch::nn::LinearImpl"}});
  for (const ModuleId module : {0, 4, 0, 5, 0, 7, 0, 8, 0}) {
    trace.events.emplace_back(Operator{.scope = {.run = module == 0 ? kNoRun : 0, .module = module}});
  }
  infer_nn_scopes(trace);
  std::vector<ModuleId> modules;
  modules.reserve(trace.events.size());
  for (const Event& event : trace.events) modules.push_back(std::get<Operator>(event).scope.module);
  EXPECT_EQ(modules, (std::vector<ModuleId>{0, 4, 3, 5, 3, 7, 1, 8, 0}));
}

}  // namespace
}  // namespace layerdiff
