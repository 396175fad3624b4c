// The sentence for each doubt and note.
#include "analyzer/render/wording.h"

namespace layerdiff {
namespace {

using namespace remark;

constexpr size_t kSkippedListed = 5;

std::string output_name(const std::string& output, int64_t run) {
  return text("the output {}{}of run {}", output, output.empty() ? "" : " ", run);
}

std::string say(const Failure& it) { return it.error; }
std::string say(const Damage& it) { return it.error; }
std::string say(const Truncated& it) {
  return text("the {}trace is truncated: {}", it.side ? text("{}'s ", *it.side) : "", it.reason);
}
std::string say(const FromHook& it) { return text("in the {}, {}", it.side, it.text); }
std::string say(const MissingRank& it) { return text("the {} has no trace of rank {}", it.side, it.rank); }
std::string say(const FewerProcesses& it) {
  return text("{} processes of the reference ran a model, and {} of the candidate", it.reference,
              it.candidate);
}
std::string say(const Received& it) {
  return text("rank {} receives the difference through {}", it.rank, it.op);
}

std::string say(const Fork& it) {
  std::string sentence =
      text("the tokens fork at {} (run {}), so the comparison of that sequence stops there",
           step_name(it.generation_step), it.run);
  if (it.tokens)
    sentence += text("; your program takes token {:.0f} and the reference {:.0f}", it.tokens->candidate,
                     it.tokens->reference);
  if (!it.reason) return sentence;
  const Explanation& reason = it.reason->explanation;
  if (std::holds_alternative<mistake::InputValues>(reason.what))
    return sentence + "; the reason is that they choose or are given their tokens differently";
  const std::string& module = it.reason->place.module;
  const bool is_chance = std::holds_alternative<mistake::Chance>(reason.what);
  return text("{}; the reason is that {}{}", sentence,
              is_chance ? "" : text("in {} ", module.empty() ? "the model's own code" : module),
              wording_of(*it.reason).message);
}
std::string say(const LargerRun& it) {
  return text(
      "the {} takes more tokens or samples in one call than the other side; those that both take are "
      "compared",
      it.side);
}
std::string say(const UnpairedModel& it) {
  return "nothing in the candidate answers to the reference's " + it.type.value_or("code");
}
std::string counted(const LoneRuns& it) {
  const auto some = [](size_t count, const char* what) {
    return text("{} {}{}", count, what, count == 1 ? "" : "s");
  };
  Names parts;
  if (!it.runs.empty()) parts.push_back(text("{} (run {})", some(it.runs.size(), "call"), listed(it.runs)));
  if (it.samples > 0) parts.push_back(text("{} (in run {})", some(it.samples, "sample"), listed(it.batches)));
  return text("{} of the reference", fmt::join(parts, " and "));
}

std::string say(const Missing& it) { return "your program has no counterpart of " + counted(it); }
std::string say(const Accepted& it) {
  return counted(it) + (it.count() == 1 ? " was" : " were") + " not compared";
}

std::string say(const NotReturned& it) {
  return text(
      "the reference also returns {}, which your program need not: it is state, leads to a value that was "
      "compared, or goes unused",
      listed(it.outputs));
}

std::string say(SeparateWays) { return "post-processing was not compared, or not to its end"; }

std::string say(const SkippedRuns& it) {
  const std::string count = text("{} call{}", it.unnumbered, it.unnumbered > 1 ? "s" : "");
  return text("skipped as warm-up or extra: {} of the {}", it.runs.empty() ? count : "run " + listed(it.runs),
              it.side);
}

std::string say(const ImpureOperator& it) {
  return it.op + " is not replayed, since it may have side effects; it is judged by the growth of error";
}
std::string say(const NotReplayed& it) {
  return "a region is judged by the growth of error and not replayed, because " +
         sentence_of(it.obstacle.value_or(Obstacle()));
}
std::string say(Unchecked it) {
  return text("{} tensors could not be checked for a fault of their own behind an earlier difference",
              it.links);
}
std::string say(Healed it) {
  return text("the two sides differ in {} places and agree again after each", it.places);
}
std::string say(DefaultTf32 it) {
  return text(
      "the {} lets cuDNN compute in TF32, as is the default, so those layers may round that coarsely; turn "
      "cudnn.allow_tf32 off there for a closer comparison",
      it.side);
}

std::string say(Recomputed) {
  return "the reference is a sketch, so the figures are against its tensors as they were computed again";
}
std::string say(Estimated) {
  return "the reference is a sketch; where a figure has no worst element, it is an estimate from projections";
}

std::string say(Unrounded) {
  return "mistakes were sought with the quantisation taken out, so their proofs and differences are of "
         "values that were computed again";
}
std::string say(const StillRounded& it) {
  return text("quantisation noise could not be told from a mistake after {}",
              it.op.empty() ? "values that left LibTorch and came back, such as a chosen token"
                            : it.op + ", which could not be run again");
}
std::string say(const RoundedWithoutValues& it) {
  return text("quantisation noise could not be told from a mistake, because the {}'s trace lacks some values",
              it.side);
}
std::string say(TabledGelu) {
  return "ggml has GELU's approximation by tanh where the reference has the exact form; that is within the "
         "rounding of ggml's float16 table, so it counts as precision";
}
std::string say(RoundedRepeat) {
  return "your program runs the same input both with and without quantisation";
}
std::string say(const NoSensitivity& it) {
  return it.obstacle ? "the sensitivity is incomplete, because " + sentence_of(*it.obstacle)
                     : "there is no sensitivity, which needs two recordings of inference";
}

std::string say(const FilledInputs& it) {
  return text("the model takes {}, which the reference was not given; each got its usual value",
              listed(it.inputs, 4));
}
std::string say(const OpaqueNode& it) {
  return text("{} {}, so its results are judged by their values alone",
              it.has_graphs ? "layerdiff does not see inside" : "layerdiff has no meaning for this", it.op);
}
std::string say(const OtherTwin& it) {
  const char* reason =
      it.has_other_layout ? ", since it does without the runtime's own layout for convolutions" : "";
  if (!it.drift)
    return "the twin that shows the model's nodes gives other outputs than your program's session; those of "
           "your program are judged";
  return text(
      "the twin that shows the model's nodes differs from your program's session by rel {:.0e}{}; the "
      "outputs of your program are judged",
      *it.drift, reason);
}
std::string say(const FailedCall& it) {
  return text("ONNX Runtime failed in the candidate's run {}: {}", it.run, it.error);
}
std::string say(const OtherRuntime& it) {
  return text("the {} also runs {}, which is not compared", it.side,
              it.is_left_out ? it.runtime->model : text("a model outside {}", it.runtime->name));
}

std::string say(NoOutput) { return "no output of the reference could be compared"; }
std::string say(const OpenValue& it) {
  const std::string value =
      it.output ? output_name(*it.output, it.run) : text("a result of the post-processing of run {}", it.run);
  const std::string step = it.detail.empty() ? "code outside LibTorch" : it.detail;
  switch (it.reason) {
    case OpenValue::kNoCounterpart:
      return value + " has no counterpart in your program";
    case OpenValue::kOutOfOrder:
      return "your program returns " + value + " in another position";
    case OpenValue::kNoValues:
      return value + " has no counterpart with recorded values";
    case OpenValue::kUnread:
      return text("{} is a {}, which cannot be read", value, it.detail);
    case OpenValue::kUnchecked:
      return text("{} rests on {}, which could not be replayed behind the error in its inputs", value, step);
    case OpenValue::kJump:
      return text("{} agrees only after {}, which is discontinuous, and the scores before that step do not",
                  value, step);
    case OpenValue::kNotInSketch:
      return text("{} rests on {}, which the sketch does not hold and your program has no copy of", value,
                  it.detail.empty() ? "a tensor" : it.detail);
    default:
      return text("no layer is at fault, yet {} is off by rel {:.1e}: {}", value, it.error,
                  it.chance ? wording_of(*it.chance).message : "the model amplifies rounding");
  }
}

std::string say(ModelIsSound) { return "given your input, no fault was found in the model itself"; }

std::string say(const OnTensor& it) {
  std::string sizes = it.name + ": " + sentence_of(it.sizes);
  switch (it.kind) {
    case OnTensor::kOtherCount:
      return sizes + "; the text may be cut short, or have a header or an index made of numbers";
    case OnTensor::kMaybeTransposed:
      return sizes + ", so one may be the other's transpose; write one value a line, or the same rows";
    case OnTensor::kOtherShape:
      return sizes;
    case OnTensor::kTooFewDigits:
      return text(
          "{0}: it is printed with too few digits: a difference of up to {1:.1g} would not show; "
          "print more digits, or accept that with --atol {1:.1g}",
          it.name, it.figure);
    case OnTensor::kTooSmall:
      return text(
          "{}: it is within the default tolerance only because its values are small; it is off by {:.1g}, "
          "which is over a tenth of the largest",
          it.name, it.figure);
    case OnTensor::kAllSmall:
      return text("{}: all its values are below the tolerance; it is off by rel {:.1e}", it.name, it.figure);
    default:
      return it.name + " could not be compared element by element";
  }
}
std::string say(const Lacking& it) {
  return text("the {} has nothing named {}{}", it.side, listed(it.names), suggestion(it.nearest));
}
std::string say(const WhichOutput& it) {
  Names outputs;
  for (const auto& [name, shape] : it.outputs) outputs.push_back(text("{} {}", name, shape));
  return text("neither its name nor its shape tells which of the model's outputs {} is: {}", it.name,
              listed(outputs));
}
std::string say(const Renamed& it) {
  Names pairs;
  for (const auto& [candidate, reference] : it.names)
    pairs.push_back(text("{} with {}", candidate, reference));
  return "paired " + listed(pairs);
}
std::string say(const RestOfTrace& it) {
  return text("{} of the trace's {} tensors have no file and were not compared{}", it.left, it.total,
              it.has_output ? "" : ", the model's output among them");
}
std::string say(const HeldTo& it) {
  static_assert(kDefaultAtol == 1e-4);
  if (it.tolerance)
    return text("the tolerance is atol {:g} and rtol {:g}", it.tolerance->atol, it.tolerance->rtol);
  return "with nothing to replay, values are held to the default tolerance of 1e-4 (absolute); --atol and "
         "--rtol change it";
}
std::string say(PrintError it) {
  return text("up to {:.1g} more is allowed for the printed precision", it.largest);
}
std::string say(OneSidedArrays it) {
  return text("only the {} has arrays from layerdiff.add(), so they were not compared", it.side);
}
std::string say(const FurtherSteps& it) {
  return text("the {} has {} more training step{}, not compared", it.side, it.count,
              it.count == 1 ? "" : "s");
}
std::string say(const OpenStep& it) {
  constexpr std::array kSentences{
      "the reference trains, and its gradients and updates were not compared",
      "your program ends before the reference's training step {0}",
      "the two sides start from other random draws of their parameters, which is no fault",
      "the batches of step {0} differ, and the two sides shuffle or draw their data with other random "
      "numbers",
      "dropout or other noise draws other random numbers in step {0}, which is no fault",
      "the reference trains {1}, which has no counterpart in your program",
      "step {0} differs, and rounding may be the reason: the reference's gradients could not be computed "
      "again on your values",
      "{1} has drifted apart before step {0}, in steps that were not recorded",
      "step {0} could not be judged on your parameters, since {1} cannot be replayed",
      "values that step {0} needs were not recorded",
      "step {0} has tensors that could not be computed again{2}{1}",
      "the reference's step {0} runs no layer, so nothing in it could be paired",
      "the reference calls its model after its last step, where your program trains on"};
  return fmt::format(fmt::runtime(kSentences.at(it.reason)), it.step, it.detail,
                     it.detail.empty() ? "" : ": ");
}
std::string say(More it) { return text("and {} more such remarks", it.remarks); }

std::string say(const FileNote& it) {
  if (it.kind == FileNote::kSkippedFiles)
    return text("skipped in {} as no tensors: {}", it.path, listed(it.names, kSkippedListed));
  if (it.kind == FileNote::kNoTensor) return it.path + ": it holds no tensor";
  if (it.kind == FileNote::kCallNotMade)
    return text("{}: its pickle asks for a call of {}, which was not made", it.path, it.names[0]);
  return text("{}: line {} is taken as {}", it.path, it.line,
              it.kind == FileNote::kHeaderLine ? "a header" : "the shape");
}

// What to do about a doubt. Those that are never one, or that say so themselves, have nothing to add.
std::string next_step(const auto&) { return ""; }
std::string next_step(const Failure&) { return "put that right, and compare again"; }
std::string next_step(const Damage&) { return "copy or record the trace again"; }
std::string next_step(const Truncated&) {
  return "let the program finish, or copy or record the trace again";
}
std::string next_step(const MissingRank&) { return "record the same ranks on both sides"; }
std::string next_step(const FewerProcesses&) { return "record as many on both sides"; }
std::string next_step(const Fork& it) {
  if (it.chosen.empty()) return "feed both programs the same tokens";
  return text(
      "feed both programs the same tokens: record the reference again with tokens = [{}], and pass "
      "prefix_allowed_tokens_fn=lambda _, ids: [tokens[min(len(ids) - prompt_length, {})]] to generate()",
      fmt::join(it.chosen, ", "), it.chosen.size() - 1);
}
std::string next_step(const RoundedWithoutValues&) { return "record it again, with no --modules"; }
std::string next_step(const FailedCall&) { return "put that right, and compare again"; }
std::string next_step(RoundedRepeat) { return "record the quantised call alone"; }
std::string next_step(const StillRounded& it) {
  return it.op.empty() ? "give both programs the same inputs in every call"
                       : "compare a program that ends before it";
}
std::string next_step(NoOutput) { return "record a call of the model that returns tensors, on both sides"; }
std::string next_step(const Lacking&) {
  return "save the same tensors on both sides, or pair their names with --map";
}
std::string next_step(const WhichOutput& it) {
  const std::string& first = it.outputs[0].first;
  const std::string member = first.substr(std::min(first.size(), std::strlen("<model>:")));
  return text("name the file after the output or layer that it holds, as in output{}{}.npy",
              member.empty() ? "" : "_", member);
}
std::string next_step(const OpenStep& it) {
  constexpr std::array kSteps{
      "compare two whole recordings of training, or pass --partial for the forward passes alone",
      "run as many steps, or pass --partial",
      "load one saved set of initial weights in both programs",
      "turn shuffling off on both sides, or give both one saved order",
      "call manual_seed with one number before each step on both sides, or set the rate to 0",
      "hold it in your program with the same values, whole, transposed or as a block of a matrix",
      "compare fewer steps, or run both programs in float64",
      "record from the first step on",
      "compare fewer steps",
      "record both programs without --modules",
      "compare fewer steps",
      "hold its parameters in a module, and call that",
      "run as many steps, or pass --partial"};
  return kSteps.at(it.reason);
}
std::string next_step(More) { return "settle those above, and compare again"; }

std::string next_step(const UnpairedModel&) {
  return "run that model with the same weights in your program, or pass --partial if it is meant to be left "
         "out";
}

std::string next_step(const Missing&) {
  return "give it the same inputs, or pass --partial to accept that, as an older trace that was recorded "
         "with --runs needs";
}

std::string next_step(const OnTensor& it) {
  if (it.kind == OnTensor::kTooSmall) return "give the tolerance that suits it with --atol or --rtol";
  if (it.kind == OnTensor::kOtherCount) return "write all the values and nothing else, or save a tensor file";
  return it.kind == OnTensor::kNotCompared ? "give it one shape on both sides" : "";
}

std::string next_step(const OpenValue& it) {
  switch (it.reason) {
    case OpenValue::kNoCounterpart:
      return "return it there too, or have the reference return or use only what your program does";
    case OpenValue::kOutOfOrder:
      return "return the values in the reference's order";
    case OpenValue::kNoValues:
      return "record both programs whole, and give it one shape on both sides";
    case OpenValue::kUnread:
      return "return its values as tensors, arrays or numbers";
    case OpenValue::kUnchecked:
      return "remove the difference before it, or give both programs the same precision";
    case OpenValue::kJump:
      return "compute those scores as the reference does, or return them from both models";
    case OpenValue::kNotInSketch:
      return "compare with the whole trace, or keep the reference's weights unchanged in your program";
    default:
      if (!it.chance)
        return "run both programs in float64, or give the error that you accept with --atol and --rtol";
      return it.chance->explanation.cause == Cause::kRandom
                 ? "seed both programs alike, or load the same numbers in both"
                 : "try another input";
  }
}

}  // namespace

std::string sentence_of(const Obstacle& obstacle) {
  constexpr std::array kSentences{"{1}",
                                  "{0} is not known to be a pure tensor operator",
                                  "{0} failed in replay: {1}",
                                  "{0} gave fewer results in replay",
                                  "a step gave a result of another size in replay",
                                  "an earlier tensor has another shape",
                                  "{0} gives a tensor on {1}",
                                  "an argument is a {1}",
                                  "the sketch lacks values that it needs"};
  return fmt::format(fmt::runtime(kSentences[obstacle.kind]), obstacle.op, obstacle.detail);
}

std::string sentence_of(const Sizes& sizes) {
  const auto size = [](const Shape& shape, bool is_text) {
    if (!is_text) return "the shape " + to_string(shape);
    return text("{} values{}", numel(shape), shape.size() == 2 ? text(" on {} lines", shape[0]) : "");
  };
  return text("it has {} here and {} in the reference", size(sizes.candidate, sizes.candidate_is_text),
              size(sizes.reference, sizes.reference_is_text));
}

std::string sentence_of(const remark::Any& remark) {
  return std::visit([](const auto& it) { return say(it); }, remark);
}

Names sentences_of(const std::vector<remark::Any>& remarks, bool with_next_steps) {
  Names sentences;
  std::set<std::string> seen;
  for (const remark::Any& remark : remarks) {
    const auto [sentence, is_new] = seen.insert(sentence_of(remark));
    if (!is_new && !std::holds_alternative<FileNote>(remark)) continue;
    const std::string next =
        with_next_steps ? std::visit([](const auto& it) { return next_step(it); }, remark) : "";
    sentences.push_back(next.empty() ? *sentence : *sentence + "; " + next);
  }
  return sentences;
}

}  // namespace layerdiff
