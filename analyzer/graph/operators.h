// What the analyzer knows of operators. Other code asks for a trait or a role, and never tests a name.
#pragma once

#include <optional>

#include "analyzer/system/words.h"
#include "recorder/records.h"

namespace layerdiff {

// An operator's traits. Several joined by | ask for any of them.
enum class Op : uint64_t {
  kNothing = 0,
  kCopies = 1,                 // moves or casts values and computes none
  kRearranges = 1 << 1,        // makes a tensor of the elements of others
  kJoins = 1 << 2,             // as weights are packed at start-up
  kUninitialised = 1 << 3,     // its result holds whatever the program later writes there
  kCollective = 1 << 4,        // its result comes from other ranks too
  kReplayable = 1 << 5,        // a pure function of tensors, safe to run from an untrusted trace
  kSkippedInReplay = 1 << 6,   // gives the same values in a form that has no float64
  kRandom = 1 << 7,            // always draws
  kRandomInTraining = 1 << 8,  // draws if an argument says that it is training
  kDiscontinuous = 1 << 9,     // rounding in its input can change its result by any amount
  kSelects = 1 << 10,          // gives values and their indices, of which only the indices can jump
  kRanks = 1 << 11,            // finds the best scores, be they logits or probabilities
  kCommutes = 1 << 12,         // in its first two arguments
  kTf32Convolution = 1 << 13,  // follows one of cuDNN's TF32 settings
  kTf32Product = 1 << 14,      // follows cuBLAS's
  kSpatial = 1 << 15,          // another order of dimensions is another computation
  kOnImages = 1 << 16,         // its result has a batch, channels and places
  kOnTokens = 1 << 17,         // its result has features last
  kHasModes = 1 << 18,         // its spellings compute different things, as nearest and bilinear do
  kComposite = 1 << 19,        // runs several layers
  kSquashes = 1 << 20,         // turns a model's scores into probabilities or the like
  kAdd = 1 << 21,
  kSubtract = 1 << 22,
  kMultiply = 1 << 23,
  kDivide = 1 << 24,
  kProduct = 1 << 25,  // of matrices
  kOuterProduct = 1 << 26,
  kEinsum = 1 << 27,
  kConvolution = 1 << 28,
  kNorm = 1 << 29,
  kBatchNorm = 1 << 30,
  kLookup = 1ULL << 31,  // takes rows out of a table
  kEmbedding = 1ULL << 32,
  kAttention = 1ULL << 33,
  kSoftmax = 1ULL << 34,
  kDropout = 1ULL << 35,
  kCounts = 1ULL << 36,  // gives 0, 1, 2 and so on
  kTurns = 1ULL << 37,   // takes angles
  kNeedsMask = 1ULL << 38,
  kTakesRows = 1ULL << 39,    // of its first operand, by indices or a mask
  kGivesNumber = 1ULL << 40,  // takes a tensor's value out of LibTorch
  kRecurrent = 1ULL << 41,
  kPads = 1ULL << 42,
  kFrames = 1ULL << 43,       // cuts a signal into frames, which padding centres
  kFusedUpdate = 1ULL << 44,  // an optimiser's kernel, which trusts its lists to hold tensors of equal sizes
  kKeepsDTypes = 1ULL << 45,  // has no kernel for float64 alone
  kRounds = 1ULL << 46,       // to the nearest whole number
  kClamps = 1ULL << 47,       // between its second and third arguments
  kRectifies = 1ULL << 48,    // an activation that is flat beyond some bound
  kArithmetic = kAdd | kSubtract | kMultiply | kDivide,
};

// An argument's roles.
enum class Arg : uint32_t {
  kNothing = 0,
  kLearned = 1,      // a weight, even if no module declares it
  kWeight = 1 << 1,  // a layer's matrix, kernel or gain, with output features first
  kBias = 1 << 2,
  kMean = 1 << 3,
  kVariance = 1 << 4,
  kLastWeight = 1 << 5,  // of a composite: a port that writes that out ends it soon after this
  kSelf = 1 << 6,
  kOther = 1 << 7,        // the second term or factor, which may be a constant
  kMatrix = 1 << 8,       // of a product, and a weight if it is stored
  kRightFactor = 1 << 9,  // has output features last
  kMask = 1 << 10,
  kEpsilon = 1 << 11,
  kScale = 1 << 12,
  kIsCausal = 1 << 13,
  kDimension = 1 << 14,
  kPerDimension = 1 << 15,  // a list, for which one number may stand
  kTrain = 1 << 16,         // turns on dropout at the kRate
  kRate = 1 << 17,
  kAttentionDropout = 1 << 18,  // a rate with no switch
  kUsesBatch = 1 << 19,         // and not the stored statistics
  kInert = 1 << 20,             // has no effect on values in inference
  kNeverGuessed = 1 << 21,      // another value is no mistake of the cause `argument`
  kDType = 1 << 22,
  kDevice = 1 << 23,
  kLayout = 1 << 24,
  kPinned = 1 << 25,
  kAllowsTf32 = 1 << 26,  // in place of the program's setting, as is the next
  kUsesCudnn = 1 << 27,
  kMomentum = 1 << 28,
  kStepCounts = 1 << 29,
  kDrift = 1 << 30,  // of a copy whose result comes from another run of the model
};

template <typename Set>
  requires std::same_as<Set, Op> || std::same_as<Set, Arg>
constexpr Set operator|(Set a, Set b) {
  return static_cast<Set>(static_cast<uint64_t>(a) | static_cast<uint64_t>(b));
}

struct OperatorKind {
  // One name for all the spellings of a computation: conv2d and _convolution are both "convolution".
  std::string family;
  Op traits{};
  std::vector<Arg> roles;  // of each argument

  bool is(Op any) const { return (static_cast<uint64_t>(traits) & static_cast<uint64_t>(any)) != 0; }
  bool has_role(size_t argument, Arg any) const {
    return (static_cast<uint32_t>(roles[argument]) & static_cast<uint32_t>(any)) != 0;
  }
  // The first with such a role, or null.
  const Value* argument(const Operator& op, Arg any) const;
  bool is_in_training_mode(const Operator& op) const;
  bool is_random(const Operator& op) const;
};

OperatorKind kind_of(const Schema& schema);

// As a user would write it, without "aten::".
std::string short_name(const Schema& schema);

// What all spellings of the operator call this argument.
std::string_view common_name(const Schema& schema, size_t argument);

// The values of an enum, in the order of their numbers. Empty for any other argument.
std::vector<std::string_view> words_for(const Schema& schema, size_t argument);

// What the operator takes for arguments that are none or a word for a number, or that this spelling of it
// lacks.
std::vector<std::pair<std::string, Value>> defaults_of(const Schema& schema, const Operator& op);

// One of the operators that a composite runs.
struct Stage {
  std::string result;  // later stages read it by this name, even if an argument of the composite has that too
  std::string name, overload;
  Names arguments;     // names, "[name]" for a list of one, "true" or "false"
  std::string weight;  // that shows whose module the stage is, if it has one
};

// In order. Empty for an operator that the table does not open.
std::vector<Stage> stages_of(const Schema& schema, const Operator& op);

// The spelling of attention that is given its dropout mask, as one more argument.
struct MaskedSpelling {
  std::string_view name;
  size_t position = 0;
};
std::optional<MaskedSpelling> with_dropout_mask(const Schema& schema);

// Null if the operator has none of that name.
const Value* find_argument(const Schema& schema, const Operator& op, std::string_view name);

}  // namespace layerdiff
