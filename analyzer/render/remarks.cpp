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
  return text("the tokens fork at {} (run {}), so the comparison of that sequence stops there",
              step_name(it.generation_step), it.run);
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
std::string say(UnpairedOnBothSides) {
  return "each side has calls that could not be paired with the other's";
}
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

std::string say(NoOutput) { return "no output of the reference could be compared"; }
std::string say(const OutputNotCompared& it) {
  return output_name(it.output, it.run) + " has no counterpart with recorded values";
}
std::string say(const OutputOff& it) {
  return text(
      "no layer is at fault, yet {} is off by rel {:.1e}: {}", output_name(it.output, it.run), it.rel_l2,
      it.chance ? wording_of(*it.chance).message
                : "the model amplifies rounding, or the fault is in a part that could not be checked");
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
    case OnTensor::kAllSmall:
      return text("{}: all its values are below the tolerance; it is off by rel {:.1e}", it.name, it.figure);
    default:
      return it.name + " could not be compared element by element";
  }
}
std::string say(const Lacking& it) {
  return text("the {} has nothing named {}{}", it.side, listed(it.names), suggestion(it.nearest));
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

}  // namespace

std::string sentence_of(const Obstacle& obstacle) {
  constexpr std::array kSentences{"{1}",
                                  "{0} is not known to be a pure tensor operator",
                                  "{0} failed in replay: {1}",
                                  "{0} gave fewer results in replay",
                                  "a step gave a result of another size in replay",
                                  "an earlier tensor has another shape",
                                  "{0} gives a tensor on {1}",
                                  "an argument is a {1}"};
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

Names sentences_of(const std::vector<remark::Any>& remarks) {
  Names sentences;
  std::set<std::string> seen;
  for (const remark::Any& remark : remarks) {
    const auto [sentence, is_new] = seen.insert(sentence_of(remark));
    if (is_new || std::holds_alternative<FileNote>(remark)) sentences.push_back(*sentence);
  }
  return sentences;
}

}  // namespace layerdiff
