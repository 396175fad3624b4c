// What a finding can say, as facts. render/mistakes.cpp has the words.
#pragma once

#include "analyzer/judge/trial.h"
#include "analyzer/tensor/grid.h"
#include "analyzer/tensor/relation.h"

namespace layerdiff {

enum class Cause : uint8_t {
  kInputChannelOrder,
  kInputScale,
  kInputLayout,
  kInputDType,
  kInputOrder,
  kInputShape,
  kInputValues,
  kStaleMemory,
  kTrainingMode,
  kWeights,
  kArgument,
  kOperator,
  kLayout,
  kPrecision,
  kNonFinite,
  kKernel,
  kRawRead,
  kGradient,
  kOptimizer,
  kQuantization,
  kUnknown,
  kNearTie,  // this one and the next are never more than a warning
  kRandom,
};

// As --allow and JSON spell them, in the same order.
inline const std::vector<std::string_view> kCauseIds = split(
    "input-channel-order input-scale input-layout input-dtype input-order input-shape input-values "
    "stale-memory training-mode weights argument operator layout precision non-finite kernel raw-read "
    "gradient optimizer quantization unknown near-tie random",
    ' ');
inline std::string_view id_of(Cause cause) { return kCauseIds.at(static_cast<size_t>(cause)); }

struct WeightName {
  std::string name;
  std::string op;     // if no module declares the weight, which then has its argument's name
  std::string maker;  // the operator that computes it in each call, if one does
};

// How a wrong weight relates to the right one.
struct WeightRelation {
  enum Kind : uint8_t {
    kConstant,
    kUnrelated,
    kMissing,
    kNonFinite,
    kRounded,
    kMisplaced,
    kScaled,
    kStale,
    kTransposed,
    kReordered,
    kRowOrder,
    kNotInSketch
  };
  WeightName weight;
  Kind kind = kMissing;
  double figure = 0;  // the constant, the factor or the error
  std::optional<double> offset;
  Shape worst;
  std::string other;  // the dtype that it was rounded to, or the parameter that it holds
  bool is_used_twice = false, is_own_elsewhere = false;
};

// The shapes of two tensor files. That of plain text says only how its values were put on lines.
struct Sizes {
  Shape reference, candidate;
  bool reference_is_text = false, candidate_is_text = false;
};

// Two of one type and cause are the same mistake in two layers, unless their likeness() differs.
namespace mistake {

struct StaleMemory {};
struct InputDType {
  DType real, declared;
};
struct InputOrder {
  std::string given_as, holds;
};
struct InputScale {
  std::vector<double> factors, offsets;  // by channel
};
struct InputChannels {
  std::vector<size_t> order;
};
struct InputLayout {
  Shape reference, candidate;
  Rearrangement repair;  // its shape comes after the permute, unless it is viewed first
};
struct InputShape {
  Shape reference, candidate;
  std::optional<Shape> start;  // of the smaller inside the larger
  bool is_crop = false;
};
// A picture in a frame of one colour, as a letterbox makes it.
struct Letterbox {
  struct Frame {
    Shape size, picture, start;  // each as a height and a width
    std::vector<double> colour;  // by channel; empty if there is no frame
    bool operator==(const Frame&) const = default;
  } reference, candidate;
};
// A compiled model takes its input to be as it was on export.
struct MisreadInput {
  Geometry given, read;
};
struct FixedBatch {
  int64_t given = 0, computed = 0;
};
struct InputRank {
  Shape reference, candidate;
  Names operators;  // that it changes
};
struct InputValues {
  enum Kind : uint8_t { kAnywhere, kAtBorder, kAtEdges, kToken, kNextToken } kind;
  Element worst;
  std::optional<double> offset;
  int64_t changed = 0, total = 0;
};

// A prompt with other ids. They differ between what they have in common at their start and at their end.
struct OtherTokens {
  Shape reference, candidate;
  size_t same_start = 0, same_end = 0;
};

struct Weights {
  std::vector<WeightRelation> weights;
  bool is_unfolded = false;  // from a batch norm
  bool is_computed = false;  // so the relation is to the gain that the reference makes of it
  // The first two kinds both mean "not loaded", and the last three "rearranged".
  auto likeness() const {
    return std::clamp(weights[0].kind, WeightRelation::kUnrelated, WeightRelation::kTransposed);
  }
};
struct FoldedNorm {
  WeightName weight;
  bool scales = false;
};
struct ExchangedResults {
  std::string used, meant;
  bool is_mutual = false, is_in_code = false;
};

struct Setting {
  std::string name;  // empty for a constant, whose argument's name says nothing
  std::string op;    // where the name alone is not enough
  std::optional<std::string> reference, candidate;  // empty for none
  bool is_tensor = false;
  auto operator<=>(const Setting&) const = default;
};
struct Arguments {
  std::vector<Setting> settings;
  bool is_folded = false;
  std::optional<Names> overload;  // the arguments of the candidate's, if it calls another
  auto likeness() const { return std::tie(settings); }
};
struct ShiftedPositions {
  double first = 0, offset = 0;
};
struct ShiftedSlice {
  int64_t distance = 0;
  bool in_rows = false;
  std::optional<std::pair<Shape, Shape>> starts;  // in the whole, for the reference and the candidate
};

struct AttentionScale {
  double reference = 0, candidate = 0;
  auto likeness() const { return std::pair(to_digits(reference, 4), to_digits(candidate, 4)); }
};
struct NoMask {};
struct OtherMask {
  int64_t query = 0, key = 0;
  bool is_hidden = false;
  auto likeness() const { return is_hidden; }
};
struct OtherWindow {
  int64_t reference = 0, candidate = 0;  // the keys that the last query sees, its own included
};
struct MisreadMask {
  std::string op;
  bool is_added = false;    // as numbers, and not just inverted
  bool hides_true = false;  // as it should
  auto likeness() const { return std::pair(is_added, hides_true); }
};
struct HeadGrouping {
  int64_t groups = 0, share = 0;
  auto likeness() const { return std::pair(groups, share); }
};
struct HeadWidth {
  int64_t reference = 0, candidate = 0;
};
struct BatchForSequence {
  int64_t reference = 0, candidate = 0;  // the lengths of the sequence
};
struct CacheSlot {
  bool of_keys = false, of_values = false;
  std::optional<int64_t> slot;
  int64_t own = 0;
};
struct NoRotation {};
struct RotaryPairs {
  bool has_neighbours = true;  // and not channels half a head apart
  bool of_all = true;          // or only of the queries, or of the keys
  auto likeness() const { return has_neighbours; }
};
struct RotaryWidth {
  int64_t reference = 0, candidate = 0;  // channels that are turned
};
struct RotaryFrequencies {
  std::optional<double> factor;  // of them all
  int64_t first = 0;             // that differs
  double reference = 0, candidate = 0;
};
struct RotaryBase {
  double reference = 0, candidate = 0;
  auto likeness() const { return std::pair(to_digits(reference, 6), candidate); }
};

struct Rearranged {
  Shape shape;
  std::optional<Rearrangement> how;
  Names operators;       // the reference's and the candidate's, if each runs one of its own
  std::string reader;    // if it is an operand that is rearranged
  bool is_view = false;  // in place of a permute
};
struct UnusedMask {
  std::string op, argument;
  auto likeness() const { return std::tie(op, argument); }
};
struct Wiring {
  std::string reader;                               // empty if the tensor is returned
  std::pair<std::string, std::string> used, meant;  // an operator and its module, or empty for an input
};
struct ExchangedOperands {
  std::string op, first, second;
  auto likeness() const { return std::tie(op); }
};
struct Overwritten {
  std::string op, reader;  // which is empty if the tensor is returned
  Side side;               // that works in place
};
struct LoopCount {
  std::string op;
  int64_t reference = 0, candidate = 0;
  auto likeness() const { return std::tie(op); }
};
struct KeptState {
  Side side;            // that keeps it
  int64_t batched = 0;  // calls of the reference that the candidate takes as one
};
struct ExchangedOutputs {
  std::string output, holds;  // as the reference names them
};
struct OutputShape {
  std::string output;
  Shape reference, candidate;
};
struct UnseenOutput {
  std::string output;
};
struct OtherRows {
  int64_t reference = 0, candidate = 0;
  std::string chooser;  // the reference's operator that gives the indices
};
struct LoneStep {
  std::string op, constant;
  bool is_missing = false;
  std::string framer;  // the operator whose frames it centres, if it does
  auto likeness() const { return std::tie(op, constant, is_missing); }
};
struct MissingSteps {
  Names operators;
  bool only_cached = false;
  std::vector<WeightName> unread;
  auto likeness() const { return std::tie(operators, only_cached); }
};
struct OtherSteps {
  Names reference, candidate;
  auto likeness() const { return std::tie(reference, candidate); }
};

// Of an ONNX model.
struct OtherConvention {
  std::vector<Setting> settings;
  auto likeness() const { return std::tie(settings); }
};
struct FixedShape {
  Shape given, declared;  // the second is empty if a node fails
  std::string error;
};
struct WrongFusion {
  int64_t level = 0;  // of optimisation; the highest that avoids it
};

struct TrainingMode {
  std::string op;
  bool in_reference = false, in_candidate = false;
  bool statistics_moved = false;  // so the proof takes the candidate's mode, and not eval mode
  auto likeness() const { return std::pair(in_reference, in_candidate); }
};
struct NonFinite {
  std::string op;
  Side side;
  bool is_nan = false;
  Shape index;
  int64_t count = 0;
  std::optional<DType> wider;  // the reference's, if it only overflows the candidate's
  auto likeness() const { return std::tie(op); }
};
struct Kernel {
  std::string op, family;
  auto likeness() const { return std::tie(family); }
};
struct Collective {
  std::string op;
  auto likeness() const { return std::tie(op); }
};
struct OtherPrecision {
  Precision reference, candidate;
  auto likeness() const { return std::tie(reference.name, candidate.name); }
};
struct Chance {
  std::optional<Names> operators;  // empty for the choice of the next token
  bool is_random = false;
  auto likeness() const { return std::tie(operators); }
};
struct RawRead {
  Geometry geometry;
  SiteId site = 0;
  bool is_seen = true;  // an untyped pointer is not
  auto likeness() const { return site; }
};
struct Unknown {
  Names reference;
  std::optional<Names> candidate;    // empty if its code cannot be seen
  std::optional<bool> scores_agree;  // in attention
  std::optional<Obstacle> obstacle;
  auto likeness() const { return std::tie(reference, candidate); }
};

// The parameter is the reference's, and each pair of figures has the reference's first.
struct OtherGradient {
  enum Kind : uint8_t {
    kUnrelated,
    kDetached,
    kNotTracked,
    kFrozen,
    kUnregistered,
    kAccumulated,
    kScaled,
    kNotAveraged,
    kClippedByNorm,  // with the limits as figures, of which one may be infinite
    kClippedByValue,
  } kind = kUnrelated;
  std::string parameter;
  size_t others = 0;             // further parameters with that mistake
  Side side = Side::kCandidate;  // that lacks the gradient, or accumulates it
  std::pair<double, double> figures;
  std::string function;  // a custom backward that runs just before
  auto likeness() const { return std::tie(kind, parameter); }
};
struct OtherLoss {
  double reference = 0, candidate = 0;
  std::optional<double> factor;  // of all gradients
};
struct OptimizerSetting {
  enum Name : uint8_t {
    kRule,  // with an UpdateRule::Family as its value
    kLearningRate,
    kMomentum,
    kDampening,
    kNesterov,
    kBeta1,
    kBeta2,
    kAlpha,
    kEps,
    kWeightDecay,
    kAmsgrad,
    kCentered,
  } name;
  double reference = 0, candidate = 0;
};
struct OtherUpdate {
  enum Kind : uint8_t {
    kUnrelated,
    kLeftOut,
    kSettings,
    kScheduleAhead,
    kScheduleBehind,
    kFreshState
  } kind = kUnrelated;
  std::string parameter;
  size_t others = 0;
  Side side = Side::kCandidate;  // that leaves it out, or starts afresh
  int64_t step = 0;
  std::vector<OptimizerSetting> settings;
  auto likeness() const { return std::tie(kind, parameter); }
};
struct OtherStatistics {
  std::string buffer;
  std::optional<std::pair<double, double>> momentum;
};

struct Quantized {
  Side side = Side::kCandidate;
  std::map<Scheme, size_t> schemes;  // and in how many modules
  std::optional<double> effect;      // on the outputs; empty if a trace lacks values
  bool is_precision = false;         // so all are floats of 16 bits
  bool shares_effect = false;        // with a coarser rounding
  auto likeness() const { return side; }
};
struct Quantizer {
  enum Kind : uint8_t {
    kScale,      // the figure is the factor
    kZeroPoint,  // or the offset, in levels
    kAxis,
    kClips,      // or the error, against the rounding noise
    kCoarse,     // or the steps that are spanned
    kMisread,    // the other levels are those that the values were rounded to
    kOtherGrid,  // or the reference's
    kKernel,     // the figure is the error, against what rounding explains
    kOverflows,
  } kind = kScale;
  bool of_weight = false;
  double figure = 0;
  Grid::Levels levels, other;  // for kClips, the other has the values' range
  Side side = Side::kCandidate;
  auto likeness() const { return std::tuple(kind, of_weight, side); }
};

// Under a tolerance.
struct Outside {
  int64_t count = 0, total = 0;
  Tolerance tolerance;
  std::optional<Element> worst;  // of a tensor file
};
struct FileLayout {
  std::optional<Sizes> sizes;  // if they differ
  std::vector<size_t> order;   // if one makes the two agree
  Side permuted = Side::kReference;
};
struct ComplexOnOneSide {};

using Any =
    std::variant<Unknown, StaleMemory, InputDType, InputOrder, InputScale, InputChannels, InputLayout,
                 InputShape, Letterbox, MisreadInput, FixedBatch, InputRank, InputValues, Weights, FoldedNorm,
                 ExchangedResults, Arguments, ShiftedPositions, ShiftedSlice, AttentionScale, NoMask,
                 OtherMask, MisreadMask, HeadGrouping, HeadWidth, BatchForSequence, CacheSlot, NoRotation,
                 RotaryPairs, RotaryBase, RotaryFrequencies, RotaryWidth, OtherTokens, OtherWindow,
                 Rearranged, UnusedMask, Wiring, ExchangedOperands, Overwritten, LoopCount, KeptState,
                 ExchangedOutputs, OutputShape, UnseenOutput, OtherRows, LoneStep, MissingSteps, OtherSteps,
                 OtherConvention, FixedShape, WrongFusion, TrainingMode, NonFinite, Kernel, Collective,
                 OtherPrecision, Chance, RawRead, OtherGradient, OtherLoss, OtherUpdate, OtherStatistics,
                 Quantized, Quantizer, Outside, FileLayout, ComplexOnOneSide>;

}  // namespace mistake
}  // namespace layerdiff
