// The words for mistakes in which steps a program runs, and on what.
#include "analyzer/render/mistakes.h"

namespace layerdiff {
namespace {

using namespace mistake;

constexpr size_t kWeightsListed = 3;
constexpr const char* kUsePermute =
    "use the reference's permute or transpose there: view and reshape never move elements";

std::string output_called(const std::string& name) {
  return name.empty() ? "the output" : "the output " + name;
}

}  // namespace

Wording word(const Rearranged& it, Proof proof) {
  if (it.is_view) {
    return {text("your program views a layer's result as {} where the reference permutes it into that shape",
                 squeezed(it.shape)),
            replayed(proof, "with a view in place of the permute"), kUsePermute};
  }
  std::string message = text("your {} holds the reference's values in another order", it.shape);
  if (it.how) {
    const auto order = fmt::join(it.how->order, ",");
    message = it.how->is_viewed_first
                  ? text("your values are the reference's viewed as {} and then put through permute({})",
                         it.how->shape, order)
                  : text("your values are the reference's {} after permute({}), read as {}", it.how->shape,
                         order, squeezed(it.shape));
  }
  if (!it.operators.empty())
    message += text(": it runs {} where the reference runs {}", it.operators[1], it.operators[0]);
  return {it.reader.empty() ? message : text("at the input of {}, {}", it.reader, message),
          proof.kind == Proof::kObserved
              ? text("rearranging the reference's values in that way reproduces yours (rel {:.0e})",
                     proof.residual)
              : replayed(proof, "with its inputs in your order"),
          it.operators.empty() ? kUsePermute : "use " + it.operators[0],
          "both sides give the same values once sorted; compare their views, slices and indices"};
}
Wording word(const UnusedMask& it, Proof proof) {
  return {text("the reference gives {} an {}, and your program applies none", it.op, it.argument),
          replayed(proof, "without it"),
          "apply the mask; if the model is traced, trace it with an input that needs one"};
}
Wording word(const Wiring& it, Proof proof) {
  const auto place = [](const auto& step) {
    return step.first.empty()
               ? "the model's input"
               : "the result of " + step.first + (step.second.empty() ? "" : " in " + step.second);
  };
  return {it.reader.empty()
              ? text("your model returns {}, and the reference {}", place(it.used), place(it.meant))
              : text("{} reads {} here, and {} in the reference", it.reader, place(it.used), place(it.meant)),
          text("with {} in that place, the reference reproduces your values (rel {:.0e})", place(it.used),
               proof.residual),
          (it.reader.empty() ? "return " : "pass it ") + place(it.meant),
          "that alone does not reproduce your values; compare the views that are taken of it as well"};
}
Wording word(const ExchangedOperands& it, Proof proof) {
  return {text("the arguments {} and {} of {} are exchanged", it.first, it.second, it.op),
          replayed(proof, "with them exchanged"), "pass them in the reference's order"};
}
Wording word(const Overwritten& it, Proof proof) {
  const std::string use = it.reader.empty() ? "is returned" : it.reader + " reads";
  const bool is_yours = it.side == Side::kCandidate;
  return {text("{} runs {} in place, which overwrites a tensor that {} afterwards; {} leaves that tensor as "
               "it was",
               owner(it.side), it.op, use, owner(is_yours ? Side::kReference : Side::kCandidate)),
          replayed(proof, "with the tensor as it was before"),
          is_yours
              ? text("use {}, which makes a new tensor, or clone() the tensor first", trimmed(it.op, "_"))
              : text("go on with the result of {} there too", trimmed(it.op, "_"))};
}
Wording word(const LoopCount& it, Proof proof) {
  const int64_t fewer = std::min(it.reference, it.candidate);
  return {text("the loop around {} runs {} time{} here and {} in the reference", it.op, it.candidate,
               it.candidate == 1 ? "" : "s", it.reference),
          proof.kind == Proof::kObserved
              ? text("the first {} rounds of the longer loop give the other side's values", fewer)
              : replayed(proof, text("with the loop ended after {}", fewer)),
          text("run the loop {} times; tracing fixes that number, so script a model whose loop depends on "
               "its input",
               it.reference)};
}
Wording word(const KeptState& it, Proof proof) {
  const bool is_yours = it.side == Side::kCandidate;
  return {
      text("{} goes on from state that an earlier call has left, and {} does not{}", owner(it.side),
           owner(is_yours ? Side::kReference : Side::kCandidate),
           it.batched > 0 ? text(": it takes as one batch what the reference takes in {} calls", it.batched)
                          : ""),
      replayed(proof, "with zeros for that state"),
      is_yours         ? "reset that state before each call"
      : it.batched > 0 ? "call the model on one piece after the other, as the reference does"
                       : "keep that state from one call to the next"};
}

Wording word(const ExchangedOutputs& it, Proof proof) {
  return {text("in the place of {}, your model returns the reference's output {}", output_called(it.output),
               it.holds),
          text("the two are equal (rel {:.0e})", proof.residual),
          "return the values in the reference's order, or under its keys"};
}

Wording word(const OutputShape& it, Proof) {
  const char* relation =
      numel(it.candidate) < numel(it.reference)   ? "yours holds some of the reference's values"
      : numel(it.candidate) > numel(it.reference) ? "yours holds the reference's values, and more"
                                                  : "yours holds the reference's values in the same order";
  return {differs(output_called(it.output), it.candidate, it.reference), text("on your inputs {}", relation),
          text("return it with the shape {}", it.reference)};
}

Wording word(const UnseenOutput& it, Proof) {
  return {output_called(it.output) + " differs; it is computed outside LibTorch, from tensors that agree", "",
          "", "compare that code by hand"};
}

Wording word(const OtherRows& it, Proof) {
  return {text("your program keeps {} rows and the reference {}{}", it.candidate, it.reference,
               it.chooser.empty() ? "" : ", whose indices come from " + it.chooser),
          "", "", "compare how the two programs choose their indices"};
}

Wording word(const LoneStep& it, Proof proof) {
  if (!it.framer.empty()) {
    return {
        text("{} centres the frames of {} by padding the signal at both ends, and {} does not",
             owner(it.is_missing ? Side::kReference : Side::kCandidate), it.framer,
             owner(it.is_missing ? Side::kCandidate : Side::kReference)),
        replayed(proof, "without that padding"),
        it.is_missing
            ? text("pad the signal as the reference does; in C++, call the {} that takes center and pad_mode",
                   it.framer)
            : "do not centre the frames"};
  }
  const std::string name = it.op + (it.constant.empty() ? "" : "(" + it.constant + ")");
  return {it.is_missing ? text("the reference runs {} here, and your program does not", name)
                        : text("your program runs {} here, and the reference does not", name),
          replayed(proof, "without it"),
          it.is_missing ? text("run {} there too", name) : "remove the " + name};
}
Wording word(const MissingSteps& it, Proof proof) {
  return {text("the reference runs {} here, and your program does not{}{}", it.operators,
               it.only_cached ? " for what it keeps in its cache" : "",
               it.unread.empty()
                   ? ""
                   : "; it never reads " +
                         listed(each(it.unread, [](const WeightName& name) { return spelled(name); }),
                                kWeightsListed)),
          replayed(proof, "without them"), "add these steps"};
}
Wording word(const OtherSteps& it, Proof proof) {
  const bool on_both_sides = !it.reference.empty() && !it.candidate.empty();
  return {text("your program runs {} where the reference runs {}", it.candidate, it.reference),
          replayed(proof, on_both_sides ? "with your steps in place of those" : "without those steps"),
          it.reference.empty() ? "remove them" : text("run {} there", it.reference),
          "that alone does not reproduce your values; compare what these steps read as well"};
}

}  // namespace layerdiff
