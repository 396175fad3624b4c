// What a report's doubts and notes can say, as facts. render/remarks.cpp has the words.
#pragma once

#include "analyzer/explain/finding.h"
#include "analyzer/formats/tensor_set.h"
#include "analyzer/graph/foreign/runtime.h"

namespace layerdiff::remark {

struct Failure {
  std::string error;
};
struct Damage {
  std::string error;
};
struct Truncated {
  std::string reason;
  std::optional<Side> side;
};
struct FromHook {
  std::string text;
  Side side;
};
struct MissingRank {
  std::string rank;
  Side side;  // that lacks it
};
struct FewerProcesses {
  size_t reference = 0, candidate = 0;
};
struct Received {
  int64_t rank = 0;
  std::string op;
};

struct Fork {
  int64_t generation_step = 0, run = 0;
  std::optional<Element> tokens;
  std::optional<Finding> reason;
  Shape chosen;  // the candidate's tokens after its prompt, if it chooses them outside LibTorch
};
struct LargerRun {
  Side side;
};
struct UnpairedModel {
  std::optional<std::string> type;  // empty for plain tensor code
};
// Of the reference.
struct LoneRuns {
  std::vector<int64_t> runs;  // whole ones
  int64_t samples = 0;
  std::vector<int64_t> batches;  // that those are in
  size_t count() const { return runs.size() + samples; }
};
struct Missing : LoneRuns {};
struct Accepted : LoneRuns {};
struct NotReturned {
  Names outputs;
};
struct SeparateWays {};
struct SkippedRuns {
  Side side;
  std::vector<int64_t> runs;
  size_t unnumbered = 0;  // in their place, where the program has no run boundaries
};

struct ImpureOperator {
  std::string op;
};
struct NotReplayed {
  std::optional<Obstacle> obstacle;
};
struct Unchecked {
  size_t links = 0;
};
struct Healed {
  size_t places = 0;
};

struct DefaultTf32 {
  Side side;
};

struct Recomputed {};
struct Estimated {};

struct Unrounded {};
struct StillRounded {
  std::string op;  // that could not be run again; empty for values that left LibTorch
};
struct RoundedRepeat {};
struct TabledGelu {};
struct RoundedWithoutValues {
  Side side;  // that lacks them
};
struct NoSensitivity {
  std::optional<Obstacle> obstacle;
};

struct FilledInputs {
  Names inputs;
};
struct OpaqueNode {
  std::string op;
  bool has_graphs = false;
};
struct OtherTwin {
  std::optional<double> drift;  // empty if it is more than rounding
  bool has_other_layout = false;
};
struct FailedCall {
  int64_t run = 0;
  std::string error;
};
struct OtherRuntime {
  Side side;
  const foreign::Runtime* runtime = nullptr;
  bool is_left_out = false;  // and not the rest
};

struct NoOutput {};
struct OpenValue {
  enum Reason : uint8_t {
    kNoCounterpart,
    kOutOfOrder,
    kNoValues,
    kUnread,
    kOff,        // with no finding upstream
    kUnchecked,  // a link on the way
    kJump,
    kNotInSketch,
  } reason;
  std::optional<std::string> output;  // empty for a result of post-processing
  int64_t run = 0;
  std::optional<int64_t> rank;
  double error = 0;
  std::string detail;             // the type that could not be read, or the operator or weight on the way
  std::optional<Finding> chance;  // that it is off by
};
struct ModelIsSound {};

struct OpenStep {
  enum Reason : uint8_t {
    kNotJudged,  // the whole of the training
    kMissing,    // this step and all later ones
    kOtherInitialisation,
    kOtherBatch,
    kOtherDraws,
    kNoCounterpart,
    kDrifted,
    kAfterGap,
    kNotReplayed,
    kNoValues,
    kFailed,
    kNoModel,
    kLastCalls,
  } reason;
  int64_t step = 0;
  std::string detail;  // a parameter, an operator or an error
};
struct FurtherSteps {
  size_t count = 0;
  Side side;  // that has them
};

// The rest are of tensors that are paired by name.
struct OnTensor {
  enum Kind : uint8_t {
    kOtherCount,
    kMaybeTransposed,
    kOtherShape,
    kTooFewDigits,
    kAllSmall,
    kTooSmall,
    kNotCompared
  } kind;
  Sizes sizes;
  double figure = 0;  // the error that would not show, or that is there
  std::string name;
};
struct Lacking {
  Side side;
  Names names, nearest;
};
// A file with one tensor, and the model's outputs of which it may be any.
struct WhichOutput {
  std::string name;
  std::vector<std::pair<std::string, Shape>> outputs;
};
struct Renamed {
  std::vector<std::pair<std::string, std::string>> names;  // the candidate's, and the reference's
};
struct RestOfTrace {
  size_t left = 0, total = 0;
  bool has_output = false;  // among those that were compared
};
struct HeldTo {
  std::optional<Tolerance> tolerance;  // empty for the default
};
struct PrintError {
  double largest = 0;
};
struct OneSidedArrays {
  Side side;
};
struct More {
  size_t remarks = 0;
};

using Any =
    std::variant<Failure, Damage, Truncated, FromHook, MissingRank, FewerProcesses, Received, Fork, LargerRun,
                 UnpairedModel, Missing, Accepted, NotReturned, SeparateWays, SkippedRuns, ImpureOperator,
                 NotReplayed, Unchecked, Healed, DefaultTf32, Recomputed, Estimated, Unrounded, StillRounded,
                 RoundedRepeat, TabledGelu, RoundedWithoutValues, NoSensitivity, FilledInputs, OpaqueNode,
                 OtherTwin, FailedCall, OtherRuntime, NoOutput, OpenValue, ModelIsSound, OpenStep,
                 FurtherSteps, OnTensor, Lacking, WhichOutput, Renamed, RestOfTrace, HeldTo, PrintError,
                 OneSidedArrays, More, FileNote>;

}  // namespace layerdiff::remark
