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
