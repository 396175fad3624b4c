// Every figure that was chosen and that can change a verdict or a finding. The limits of file formats, and of
// what is displayed, stand with their code. Errors are relative unless a line says otherwise.
#pragma once

#include <cstddef>
#include <cstdint>

namespace layerdiff {

constexpr double kFloat32Epsilon = 0x1p-23;

// tensor/
constexpr double kMaskedBelow = -9000;  // masks are -10000 or less, and would hide any error beside them
constexpr double kPeakDiscount = 4;     // one element is further off than the average even in rounding
constexpr double kComparableError =
    8;  // a value whose error is within this factor of the worst can excuse it
constexpr size_t kMaxPermutedRank = 5;  // 120 orders to try
constexpr size_t kViewStartsTried = 6;  // several elements may equal a view's first
constexpr int64_t kViewProbes = 8;      // elements that are looked at before a whole block is

// graph/
constexpr size_t kSearchLimit = 192;  // steps in a search of the dataflow, which keeps alignment linear
constexpr size_t kLatestWrites = 16;  // a cache is written for each token, and the latest say what follows
constexpr size_t kLatestUnread = 8;   // results that a fused kernel is taken to have read
constexpr size_t kLatestNumbers = 4;  // from item(), that an argument may derive from
constexpr size_t kStepsAfterNumber = 32;  // within which it may have been computed with
constexpr int kTypedDigits = 6;           // a constant with more was computed
constexpr int64_t kMostSizes = 16;        // in a tensor that an ONNX graph uses as a shape
constexpr double kTwinDrift = 1e-4;       // of its outputs from the host's, if they only round differently

// weights/
constexpr double kCastAveraging = 16;    // rounding averages out in sums of over this many elements, squared
constexpr double kMomentNoise = 1e-10;   // of sums in float64, taken in another order
constexpr int64_t kMostFeatures = 8192;  // of a layer whose rows are each held to all the others
constexpr int kWholesTried = 8;          // rows of zeros are found in every fused matrix
constexpr int kForeignNameWeight = 4;    // agreeing names that one weight under another name outweighs

// contract/
constexpr double kSameInput = 0.02;        // allows for bfloat16
constexpr double kRearrangedInput = 1e-6;  // by moments, which say less than elements do
constexpr double kUnrelatedShare = 0.25;   // of an input's variance, that a line through the other leaves
constexpr size_t kRunsAhead = 4;           // agreeing successors that settle which of equal runs is meant
constexpr size_t kRunsTried = 12;      // in order, and as many by their input's size, so pairing is linear
constexpr int kWarmUpSearchDepth = 8;  // steps back from an input to the zeros or noise that made it

// align/: the evidence for a layer's counterpart, strongest first
constexpr int kTrustedName = 32;  // outweighs all else, since the weights may be the mistake
constexpr int kUniqueContents = 10;
constexpr int kFollowsInDataflow = 8;
constexpr int kRescaledRows = 5;
constexpr int kSameFamily = 4;
constexpr int kSharedContents = 3;  // an all-ones norm is equal to many
constexpr int kSimilarResult = 2;   // only breaks ties

// align/: the evidence for a returned value's counterpart, where neither keys nor positions decide
constexpr int kSameOrigin = 8;
constexpr int kSameValues = 4;
constexpr int kFollowsFromIt = 2;
constexpr int kSameSize = 1;
constexpr int kConvincing = kFollowsFromIt + kSameSize;
constexpr size_t kMaxFits = size_t{1} << 18;  // pairs of values that are tried; the rest stay open

// align/: when values are alike. A link by value is a proposal, which the judge drops if it was chance.
constexpr double kRecognisable = 0.3;     // survives a fault, and no wrong order of dimensions comes as close
constexpr double kAlikeValues = 0.03;     // allows for bfloat16's drift through some layers
constexpr double kSimilarMoments = 0.01;  // of two layers' results, for kSimilarResult
constexpr double kCloseMoments = 1e-3;    // beyond it, which view a step reads says more than its result
constexpr double kEqualInput = 1e-4;      // so that two inputs are not taken for each other
constexpr double kSameInRewrite = 1e-5;   // among rewritten steps, only equal values make a match
constexpr double kSameElement = 1e-3;     // against the tensor's root mean square, in a search for a view
constexpr double kSameElementEpsilons = 16;  // in its place, for a narrow dtype
constexpr double kSameFilter = 0.99;         // a cosine, which float16 and a stale checkpoint keep

// align/: bounds on its searches
constexpr int64_t kFiltersTried = 4;        // a norm may have set some to zero
constexpr size_t kSharedReadersTried = 8;   // next uses of contents that many layers have
constexpr int kNextLayerDistance = 32;      // steps from one layer to the next
constexpr int kNextProductDistance = 64;    // steps to a layer that could undo an order of rows
constexpr int kPeerDistance = 1024;         // steps between layers that read one input of the model
constexpr size_t kViewsTried = 8;           // tensors, nearest in size first
constexpr ptrdiff_t kLeftByOneMistake = 2;  // unmatched steps; more of them make a rewrite

// judge/: allowances. docs/verdict.md has them as a table.
constexpr double kKernelEpsilons = 256;        // long sums lose hundreds
constexpr double kConvolutionEpsilons = 1024;  // Winograd and FFT algorithms lose more
constexpr double kReducedKernelEpsilons = 4;   // narrow kernels sum in float32, and round once
constexpr double kInputEpsilons = 64;          // two libraries resize and normalise in different orders
constexpr double kReducedInputEpsilons = 2;    // one cast on each side
constexpr double kOutputDrift = 1e-3;          // of rounding, through all the layers of a model
constexpr double kReducedOutputEpsilons = 32;  // the same in a narrow dtype
constexpr double kLargestAllowance = 0.25;     // float8 would otherwise allow anything
constexpr double kConditioningMargin = 32;     // times the effect of rounding at random, which is one sample
constexpr double kReducedConditioningMargin = 8;
constexpr double kLargeRatio = 1000;  // of a tensor's largest value to those that are judged apart from it
constexpr int64_t kFewestSmallValues = 8;  // fewer are no sample of their rounding
// Constants and folded weights are rounded to float32, and a region amplifies that as it does any rounding.
constexpr double kConstantRounding = 4 * kFloat32Epsilon;
constexpr double kMaxAmplifiedConstant = 64 * kFloat32Epsilon;
constexpr double kIllConditioned = 1024 * kFloat32Epsilon;  // a region that loses more cancels

// judge/: large tensors
constexpr int64_t kBulkElements = 1 << 16;   // a smaller step costs too little to be left out of a replay
constexpr int64_t kBulkRatio = 16;           // of a data set to what is made of it
constexpr int64_t kLargeElements = 1 << 24;  // a whole replay takes some 60 bytes for each
constexpr int64_t kSliceElements = 1 << 19;

// judge/: inherited error, and healing
constexpr double kGrowth = 30;            // how much a region that is not replayed may amplify error
constexpr double kTrustedGrowth = 4;      // beyond it a visible error may as well be its own
constexpr double kMaxInherited = 1e-2;    // behind more, its own fault can no longer be seen
constexpr double kGarbage = 100;          // inputs this far off may overflow inside a correct kernel
constexpr ptrdiff_t kLatestLinks = 64;    // a table has a link in every run, and the latest will do
constexpr double kHealedFraction = 1e-4;  // of a difference, absolute and relative, or it has merely faded
constexpr double kSharpDrop = 16;  // in the recorded error, which is worth a replay however far it lies
// Where the verdict does not hang on it, a difference is replayed through this many links only.
constexpr size_t kPursuitBudget = 12;
constexpr size_t kShortPursuitBudget = 3;  // for an operator whose differences have not healed before
constexpr int kConfirmedBeforeShortPursuit = 3;

// sketch/
constexpr uint64_t kSketchRoom =
    1'250'000;  // bytes of outputs, constants, vectors and lines, which keeps it under 2 MB
constexpr int64_t kSketchedSamples = 8;   // of a batch that are digested one by one, as a port may take them
constexpr double kSameDirection = 2e-6;   // of two rows that differ by a factor and its rounding
constexpr double kRestoredWeight = 3e-7;  // a factor was applied and taken out again, both in float32
constexpr uint64_t kSketchedTinyBytes = 128;  // take no more room than their digest
constexpr double kRestoredShare = 0.25;  // of the outputs' allowance, by which a recomputed tensor may be off

// explain/: what counts as reproducing values
constexpr double kExplainedShare = 0.75;  // of the error must go, even where the allowance is wide
constexpr double kSameReplayed = 1e-9;    // both sides read the candidate's tensors, so nothing is rounded
constexpr double kSameResult = 1e-7;      // the same, but for constants in float32
constexpr double kSameStage = 1e-6;       // the same, after several layers
constexpr double kExactRelation = 1e-6;   // between two weights in float32
constexpr double kFoldingError = 2e-6;    // a few roundings in float32
constexpr double kSameScores = 1e-4;      // of attention; it only chooses a hint
constexpr double kSortedShare = 1e-3;     // of the error: sorting alone brings two noisy tensors closer
constexpr double kFitMargin = 8;          // input allowances, since a fit is relative to the spread
constexpr double kElementMargin = 16;     // input allowances for one element of a crop
constexpr double kRelatedCosine = 0.5;    // independent values have about 0
constexpr double kSameUnit = 0.9;         // the cosine of a unit's weights, which a stale checkpoint keeps
constexpr double kSameAngle = 1e-5;       // of a rotary table, which is computed in float32
constexpr int kBaseDigits = 4;            // that such a table determines of its base
constexpr int64_t kFewestPoints = 4;      // a line fits any two, and a few bytes read as any dtype

// explain/: bounds on its hypotheses, each of which costs a replay
constexpr size_t kMaxGuesses = 96;        // values of arguments
constexpr size_t kMaxStepsTried = 48;     // steps, or stretches of them, to leave out
constexpr size_t kMaxCompared = 256;      // results of a region's steps
constexpr size_t kMaxResults = 6;         // layers whose roles may be exchanged
constexpr size_t kMaxOperandsTried = 6;   // or fills or steps, of each side, where every pairing is tried
constexpr int kMaxWritesBack = 6;         // writes in place, before the tensor that a step reads
constexpr size_t kMaxWidenings = 3;       // wider regions, in which a mistake inside a rewrite is sought
constexpr ptrdiff_t kMaxLinksJoined = 8;  // that one mistake inside a rewrite may show at
constexpr int kMaxFailedJoins = 6;        // after which neighbouring findings are taken to be independent
constexpr size_t kUnitProbes = 32;        // weights, by which a unit is recognised
constexpr size_t kMaxBases = 6;           // rotary bases that the candidate's tables suggest
constexpr double kLargestBase = 1e12;     // a larger one came from no table of sines
constexpr size_t kClosestConstants = 3;   // of a compiled model, in a weight's place
constexpr int64_t kMaxBlocks = 16;        // in a fused weight
constexpr int64_t kMaxChannels = 4;       // RGBA; every order of them is tried
constexpr int64_t kCropProbes = 8;        // elements, which rule out nearly every place of a crop
constexpr int kMaxStepsBetween = 6;       // from attention's product to its softmax
constexpr int64_t kMaxMultiplications = int64_t{1} << 30;  // attention is opened without LibTorch

// explain/: what a finding says
constexpr size_t kShortRegion = 3;          // two longer lists of steps explain nothing
constexpr size_t kShortPostProcessing = 8;  // where programs differ more
constexpr int64_t kBorderParts = 8;         // a picture's border is one such part of its side
constexpr double kMostOfError = 0.9;        // lies in the border, if the padding differs
constexpr double kNotAtEdges = 0.95;        // of the error's variance, left over by the picture's gradient
constexpr size_t kManyLayers = 4;           // the same slip in as many is one mistake, whatever their names
constexpr size_t kManyBlocks = 3;           // the same for one layer of every block

// quantization/: grids, and pairing weights. Figures of error are in steps from one level to the next.
constexpr int kMostSteps = 255;         // of a grid that is inferred from values
constexpr int64_t kFewestInBlock = 8;   // fewer values lie on some grid by chance
constexpr int64_t kProbeElements = 16;  // the smallest group in use
constexpr int64_t kLargestGroup = 256;
constexpr double kGridEpsilons = 2;  // of a dtype, by which its values may be off their grid
constexpr double kLargestOffGrid = 0.2;
constexpr double kRoundingSlack = 0.02;  // beyond half a step, for a product that is rounded in float32
constexpr double kRoundingVariance = 1.0 / 12;
constexpr int64_t kPairingSample = 1024;  // elements of a weight
constexpr double kRelatedWeights = 0.5;   // their correlation, which survives 2 bits and a wrong scale
constexpr size_t kMostMakers = 64;        // steps that unpack and scale one weight
constexpr int kScaleDistance = 4;         // steps from a rounding or a product to the scale that undoes it
constexpr double kFoldedBias = 1e-5;      // a bias that is so close was folded with that eps
constexpr double kLeftByFit = 0.25;       // of the excess error, if another scale or zero point explains it
constexpr double kSameScale = 1e-6;

// quantization/: ggml's types
constexpr double kBlockCoarseness = 8;    // times 2^-bits of a block's largest value, bounds its error
constexpr float kSmallestHalf = 0x1p-24;  // a smaller weight or step is lost in float16
constexpr int64_t kRowProbe = 64;         // elements, by which a row is recognised
constexpr int64_t kMissedRows = 3;      // like rows that are tried, and rows in a row that may have no source
constexpr double kShrinking = 2;        // times its share of noise, by which a quantiser shrinks a weight
constexpr double kRoundingBias = 0.25;  // of the noise
constexpr double kTiedShare = 0.5;  // of the noise of rounding a kernel's input, if some ties go otherwise

// quantization/: mistakes
constexpr double kClippingRatio = 4;     // to the rounding noise; a histogram's calibration stays below it
constexpr double kUnusedRange = 8;       // activations that span less than one such part of their levels,
constexpr double kUnusedAmongPeers = 4;  // and of what other layers' span, have too large a scale
constexpr double kUnusedOutright = 32;   // as have these, whatever the others do
constexpr double kUnusedByWeights = 3;   // whose range is known when they are quantised
constexpr int64_t kFewestToSpan = 32;    // elements
constexpr double kKernelSteps = 1;       // a kernel also rounds its bias, and approximates functions
constexpr int kDynamicSteps = 127;       // with the reduced range
constexpr double kDynamicMargin = 4;     // times the effect of rounding the input; a recurrence rounds more

// training/
constexpr double kGradientFloor = 1e-2;        // of a module's largest; a bias before a norm has only noise
constexpr double kLoneGradientFloor = 1e-4;    // the same of the model's
constexpr double kGradientRoundingMargin = 8;  // times what float32 makes of one spelling of the derivative
constexpr double kFlipMargin = 10;  // times the allowance, which one ReLU that rounding turns cannot reach
constexpr double kSameParameters = 1e-5;     // closer ones give the same gradients
constexpr double kSameStatistics = 1e-4;     // a norm's running ones, which are long sums
constexpr double kSmallestStatistic = 1e-2;  // a smaller mean may be all that is left of larger values
constexpr double kUpdateDrift = 3e-5;        // 1 - 0.999 in float32 is off by 1.3e-5
constexpr double kUpdateEpsilons = 8;        // in its place, for a narrow dtype
constexpr double kStoringEpsilons = 2;       // of the parameter, which an update rounds more than once
constexpr double kStrayShare = 1e-3;   // of the elements; Adam amplifies a gradient that cancels to its eps
constexpr double kLargestStray = 0.1;  // of the largest change
constexpr double kSameSpread = 4;      // standard errors, between two draws of a parameter
constexpr int64_t kFittedElements = 512;  // of a parameter, to which update rules are fitted
constexpr size_t kStepsAhead = 6;         // since a first step shows few of the settings
constexpr size_t kMaxRulesKept = 2000;    // that fit so short a history equally well
constexpr double kLargestEps = 1e-2;
constexpr double kSameRate = 1e-4;  // of two learning rates that were fitted

// compare/: windows
constexpr size_t kWindowEvents = 12000;     // of each side, which take some 25 MB
constexpr size_t kFewestRunsInWindow = 12;  // since three of them are read twice

// compare/: tensors with nothing to replay
constexpr double kDefaultAtol = 1e-4;         // the rule that users apply by hand
constexpr double kLargestDefaultShare = 0.1;  // of the largest value; more is no match for being small
constexpr double kCoarseShare = 1e-3;    // a printout that blurs more of the largest value proves nothing
constexpr int kNarrowDigits = 5;         // tell any two values of float16 apart
constexpr double kParsingError = 1e-15;  // of reading and scaling a printed number
constexpr int64_t kLeastForProof = 6;    // fewer elements fit a permutation by chance
constexpr int64_t kFewNumbers = 12;      // as many short numbers may as well have been typed as rounded

}  // namespace layerdiff
