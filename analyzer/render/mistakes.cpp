// The words for mistakes in a layer's weights, arguments and kernel, and for a whole finding.
#include "analyzer/render/mistakes.h"

namespace layerdiff {
namespace {

using namespace mistake;

// What follows the weight's name, and the fix.
std::pair<std::string, const char*> relation_phrases(const WeightRelation& it) {
  switch (it.kind) {
    case WeightRelation::kConstant:
      return {text("is all {:g}, as if it had never been loaded", it.figure),
              "load it; buffers need loading as well as parameters"};
    case WeightRelation::kUnrelated:
      return {"is unrelated to the reference's, as if it had never been loaded",
              "load it; check that its name matches the checkpoint's"};
    case WeightRelation::kMissing:
      return {"is missing", "give the layer that parameter, and load it"};
    case WeightRelation::kNonFinite:
      return {"holds NaN or Inf", "check how it is loaded"};
    case WeightRelation::kRounded:
      return {"is the reference's rounded to " + it.other, "save and load it as float32"};
    case WeightRelation::kMisplaced:
      return {"holds the reference's " + it.other +
                  (it.is_used_twice      ? ", which is thus used twice"
                   : it.is_own_elsewhere ? ", and its own is in another layer"
                                         : ""),
              "load each tensor by its own name"};
    case WeightRelation::kScaled:
      return {
          text("is the reference's times {:.6g}{}", it.figure, it.offset ? text(" {:+.6g}", *it.offset) : ""),
          "load it unchanged"};
    case WeightRelation::kNotInSketch:
      return {it.figure > 0 ? text("differs from the reference's by about rel {:.0e}", it.figure)
                            : "is not the reference's",
              "load the reference's; compare with its whole trace to see how the two differ"};
    case WeightRelation::kStale:
      return {text("differs from the reference's by rel {:.1e}, most at {}", it.figure, it.worst),
              "export the weights again from the reference's checkpoint"};
    default:
      return {it.kind == WeightRelation::kTransposed ? "is the reference's transposed"
                                                     : "is the reference's in another order",
              "load it in the reference's layout"};
  }
}
Wording word(const Weights& it, Proof proof) {
  const char* fix = relation_phrases(it.weights[0]).second;
  if (it.weights[0].kind == WeightRelation::kRowOrder) {
    const Names layers = each(it.weights, [](const WeightRelation& rows) { return rows.weight.name; });
    return {text("the weight of {} holds the reference's rows in another order, and nothing undoes that",
                 fmt::join(layers, " and of ")),
            replayed(proof, "with your order"), fix};
  }
  if (const WeightRelation& first = it.weights[0]; !first.weight.maker.empty()) {
    return {text("the reference computes {} with {} in each call, and your program uses another; yours {}",
                 first.weight, first.weight.maker, relation_phrases(first).first),
            replayed(proof, "with your weights"),
            text("use what {} makes of the loaded parameters, and not a weight that was kept from before",
                 first.weight.maker)};
  }
  if (const WeightRelation& first = it.weights[0]; it.is_computed) {
    return {text("the reference adds a constant to {} and multiplies by the sum; your stored gain {}",
                 first.weight,
                 first.other == first.weight.name ? "lacks that constant" : relation_phrases(first).first),
            replayed(proof, "with your gain"), "store that sum"};
  }
  const Names sentences = each(it.weights, [&](const WeightRelation& wrong) {
    return spelled(wrong.weight) + (it.is_unfolded ? ", with the batch norm taken out again, " : " ") +
           relation_phrases(wrong).first;
  });
  return {text("{}", fmt::join(sentences, "; ")), replayed(proof, "with your weights"), fix};
}
Wording word(const FoldedNorm& it, Proof proof) {
  return {text("{} or its {} was not the reference's when it was folded into the convolution", it.weight,
               it.scales ? "running_var" : "running_mean"),
          replayed(proof, "with your weights"),
          "load the batch norm's weights and statistics before folding it"};
}
Wording word(const ExchangedResults& it, Proof proof) {
  return {
      it.used + (it.is_mutual ? " and " + it.meant + " are exchanged" : " takes the place of " + it.meant),
      replayed(proof, "with them in your roles"),
      it.is_in_code ? "split the result in the reference's order, and pass each block to its own place"
                    : "load each weight into its own layer, pass each result to its own place, and split a "
                      "fused one in the order in which it was packed"};
}

Wording word(const Arguments& it, Proof proof) {
  Names sentences, changes, fixes;
  for (const auto& [argument, op, reference, candidate, is_tensor] : it.settings) {
    const std::string name = argument.empty() ? "the constant in " + op
                             : op.empty()     ? argument
                                              : text("{}'s {}", op, argument);
    const std::string unset = is_tensor ? "absent" : "not given", wanted = reference.value_or(unset);
    sentences.push_back(differs(name, candidate.value_or(unset), wanted));
    changes.push_back(name + "=" + (proof.kind == Proof::kRepaired ? reference : candidate).value_or("none"));
    fixes.push_back(it.is_folded ? text("fold the batch norm with {} {}", name, wanted)
                    : !reference ? "leave out " + name
                    : is_tensor  ? text("pass the reference's {} as {}", wanted, name)
                                 : text("set {} to {}", name, wanted));
  }
  if (it.overload) sentences.push_back(text("your call selects the overload that takes {}", *it.overload));
  return {text("{}", fmt::join(sentences, "; ")), replayed(proof, text("with {}", fmt::join(changes, ", "))),
          text("{}", fmt::join(fixes, " and ")),
          "layerdiff does not run this operator, so it cannot tell whether that is all; compare again with "
          "equal arguments"};
}
Wording word(const ShiftedPositions& it, Proof proof) {
  return {text("positions start at {:g} here and at {:g} in the reference", it.first + it.offset, it.first),
          proof.kind == Proof::kObserved
              ? text("every one of your indices is the reference's {:+g}", it.offset)
              : replayed(proof, "with your positions"),
          text("start the positions at {:g}", it.first)};
}
Wording word(const ShiftedSlice& it, Proof proof) {
  return {text("a slice starts at an offset of {:+} {} from the reference's{}", it.distance,
               it.in_rows ? "rows" : "elements",
               it.starts ? text(": at {} and not at {}", it.starts->second, it.starts->first) : ""),
          replayed(proof, "with that slice"), "correct the index or the position offset of that slice"};
}

Wording word(const AttentionScale& it, Proof proof) {
  return {text("the attention scale is {:.4g} here and {:.4g} in the reference", it.candidate, it.reference),
          replayed(proof, text("with scale={:.4g}", it.candidate)),
          text("multiply the attention scores by {:.4g}", it.reference)};
}
Wording word(NoMask, Proof proof) {
  return {"the reference masks its attention scores, and your program does not",
          replayed(proof, "without it"), "apply the mask before the softmax"};
}
Wording word(const OtherMask& it, Proof proof) {
  return {
      text("position {} {} position {} here, and {} in the reference", it.query,
           it.is_hidden ? "does not attend to" : "attends to", it.key, it.is_hidden ? "does" : "does not"),
      replayed(proof, "with your mask"),
      "correct the mask's diagonal, or the length of the cache that is read"};
}
Wording word(const MisreadMask& it, Proof proof) {
  if (!it.is_added) {
    return {text("the mask that your program gives {} is inverted: it hides what the reference keeps", it.op),
            replayed(proof, "with the mask inverted"), "invert that mask"};
  }
  const char* hidden = it.hides_true ? "true or 1" : "false or 0";
  return {text("{} adds your mask to the scores as the numbers 0 and 1, so it hides nothing", it.op),
          replayed(proof, text("with -inf where the mask is {}", hidden)),
          text("pass a float mask that holds -inf where yours is {}, and 0 elsewhere", hidden)};
}
Wording word(const HeadGrouping& it, Proof proof) {
  return {text("query head h uses shared head h % {} here, and h / {} in the reference", it.groups, it.share),
          replayed(proof, "with the heads in your order"),
          "use repeat_interleave, not repeat, on the key and value heads"};
}
Wording word(const HeadWidth& it, Proof proof) {
  return {
      text("attention has heads of {} channels here, and of {} in the reference", it.candidate, it.reference),
      replayed(proof, "with your heads"),
      text("set the number of heads so that each has {} channels", it.reference)};
}
Wording word(const BatchForSequence& it, Proof proof) {
  return {text("batch_first differs: your program takes the dimension of size {} for the sequence, and the "
               "reference that of size {}",
               it.candidate, it.reference),
          replayed(proof, "with the batch and the sequence exchanged"),
          "set batch_first as the reference does, or transpose the first two dimensions before and after the "
          "layer"};
}
Wording word(const CacheSlot& it, Proof proof) {
  const char* what = !it.of_keys ? "values" : it.of_values ? "keys and values" : "keys";
  return {it.slot ? text("the new {} go to position {} of the cache here, and {} in the reference", what,
                         *it.slot, it.own)
                  : text("the new {} do not reach position {} of the cache", what, it.own),
          replayed(proof, "with your cache"), "write the cache at the position of the token"};
}
Wording word(NoRotation, Proof proof) {
  return {"the reference rotates its queries and keys by their positions, and your program does not",
          replayed(proof, "without the rotation"), "apply the rotary embedding"};
}
Wording word(const RotaryPairs& it, Proof proof) {
  const auto partner = [](bool is_neighbour) {
    return is_neighbour ? "its neighbour" : "the one half a head away";
  };
  return {text("your rotary embedding pairs each channel with {}, and the reference's with {}{}",
               partner(it.has_neighbours), partner(!it.has_neighbours),
               it.of_all ? "" : ", in just one of the queries and the keys"),
          replayed(proof, "with your pairs"),
          it.has_neighbours
              ? "rotate the two halves of each head, or interleave the rows of the query and key weights"
              : "rotate neighbouring channels, or leave the rows of the query and key weights in order"};
}
Wording word(const RotaryWidth& it, Proof) {
  return {text("the rotary embedding turns {} channels of each head here, and {} in the reference",
               it.candidate, it.reference),
          "", "", text("turn {} channels", it.reference)};
}
Wording word(const RotaryFrequencies& it, Proof proof) {
  return {it.factor
              ? text("the rotary frequencies are {:.6g} times the reference's, as if positions were scaled",
                     *it.factor)
              : text("the rotary frequencies are scaled otherwise: number {} is {:.6g} here and {:.6g} in "
                     "the reference",
                     it.first, it.candidate, it.reference),
          replayed(proof, "with your frequencies"), "use the reference's type and factor of rotary scaling"};
}
Wording word(const OtherWindow& it, Proof proof) {
  return {text("a token attends to the latest {} tokens here, and to {} in the reference", it.candidate,
               it.reference),
          replayed(proof, text("with a window of {}", std::min(it.candidate, it.reference))),
          "give this layer the reference's sliding window, or none if that has none"};
}
Wording word(const RotaryBase& it, Proof proof) {
  return {text("the rotary base is {:.6g} here and {:.6g} in the reference", it.candidate, it.reference),
          replayed(proof, text("with the base {:.6g}", it.candidate)),
          text("set the rotary base (theta) to {:.6g}", it.reference)};
}

Wording word(const TrainingMode& it, Proof proof) {
  if (it.in_reference && it.in_candidate) {
    return {text("both programs run {} in training mode", it.op),
            text("replayed in eval mode, the two agree (rel {:.0e})", proof.residual),
            "call eval() on both models",
            "eval mode alone does not make the two agree; compare again in eval mode"};
  }
  return {text("{} runs {} in training mode", it.in_reference ? "the reference" : "your program", it.op),
          replayed(proof, it.statistics_moved ? "in your program's mode" : "in eval mode"),
          it.in_reference
              ? "call model.eval() in the reference"
              : "call eval() on the model, before tracing it if it is traced, and register every submodule",
          "eval mode alone does not make the two agree; compare again in eval mode"};
}
Wording word(const NonFinite& it, Proof) {
  const std::string_view wider = it.wider ? info(*it.wider).name : "";
  return {text("{} makes the first {} in {}, at {}", it.op, it.is_nan ? "NaN" : "Inf",
               it.side == Side::kCandidate ? "your program" : "the reference", it.index),
          "replaying your code in a dtype with more range gives the reference's values",
          text("compute {} in {}, as the reference does", it.op, wider),
          text("its inputs hold none, and {} elements are then not finite on that side only; look there for "
               "a division by zero, an overflow, or 0 times infinity",
               it.count)};
}
Wording word(const Kernel& it, Proof proof) {
  return {it.op + " has the reference's arguments and weights, and computes another result",
          text("replaying your code with another kernel, in float64, gives the reference's values; your own "
               "result is off by rel {:.1e}",
               proof.residual),
          "try another kernel: turn off the fuser, cuDNN or oneDNN, or use the reference's LibTorch version"};
}
Wording word(const Collective& it, Proof) {
  return {it.op + " gives another result, and no rank has a fault before it", "", "",
          "check the reduction, the process group and the number of ranks"};
}
Wording word(const OtherPrecision& it, Proof proof) {
  const Precision coarse = coarser(it.reference, it.candidate);
  return {text("your program computes in {} and the reference in {}", it.candidate.name, it.reference.name),
          text("both sides run the same computation, and the error here is {:.2g} x the epsilon of {}",
               proof.residual / coarse.epsilon, coarse.name),
          coarse.name == kTf32.name ? "set allow_tf32 alike in both programs (Python's setting does not "
                                      "reach C++), or pass --allow precision"
                                    : "use one dtype on both sides, or pass --allow precision"};
}
Wording word(const Chance& it, Proof) {
  const std::string steps = it.operators ? spelled(*it.operators) : "the choice of the next token";
  if (it.is_random)
    return {steps + " draws other numbers on the two sides", "", "",
            "seed both programs alike, or load the same numbers in both"};
  return {text("rounding decides a near tie in {} the other way", steps),
          "on your inputs both sides compute the same", "nothing is wrong with the port; try another input",
          "try another input"};
}
Wording word(const RawRead& it, Proof) {
  const std::string result = text("a {} result whose strides are {}", it.geometry.shape, it.geometry.strides);
  return {it.is_seen ? text("your program takes a pointer into {}, so its elements are not in order", result)
                     : text("your program ends with {}, and is not seen to make it contiguous", result),
          "in memory they lie in another order, which contiguous() undoes; accessor<>() takes the same "
          "pointer and is safe",
          "call .contiguous() before data_ptr()",
          "its elements are not in order in memory; that matters only if data_ptr() or memcpy reads them "
          "without .contiguous()"};
}
Wording word(const Unknown& it, Proof) {
  std::string message = text(
      "the two programs agree before these steps and not after them: the reference runs {}; yours runs {}",
      it.reference, it.candidate ? spelled(*it.candidate) : "code that cannot be seen");
  if (it.reference.empty() && it.candidate && it.candidate->empty())
    message = "the two programs read other tensors here, or other views of one";
  if (it.scores_agree) {
    message += *it.scores_agree
                   ? "; the first head's scores agree, so look at the softmax, the values and the other heads"
                   : "; the attention scores already differ, so look at the queries and keys";
  }
  if (it.obstacle) message += text(" (not replayed, because {})", sentence_of(*it.obstacle));
  return {message, "", "",
          "no single change that was tried reproduces your values; there may be two mistakes here"};
}

Wording word(const Outside& it, Proof) {
  std::string message = text("{} of {} values {} outside atol {:g} and rtol {:g}", it.count, it.total,
                             it.worst && it.count == 1 ? "is" : "are", it.tolerance.atol, it.tolerance.rtol);
  if (it.worst && it.worst->reference != it.worst->candidate)
    message += text("; at {} it is {:.9g} here and {:.9g} in the reference", it.worst->index,
                    it.worst->candidate, it.worst->reference);
  return {message, "", "",
          text("{} to tell rounding from a mistake, and to learn the cause",
               it.worst ? "record both programs with `layerdiff run`" : "compare without --atol and --rtol")};
}
Wording word(const FileLayout& it, Proof) {
  const bool of_reference = it.permuted == Side::kReference;
  return {
      it.sizes ? sentence_of(*it.sizes) : "it has the same values in another order",
      text("{} values after permute({}) agree with {}", of_reference ? "the reference's" : "your",
           fmt::join(it.order, ", "), of_reference ? "yours" : "the reference's"),
      it.order.empty() ? "" : "permute one side, and call contiguous() before writing out a tensor's memory"};
}
Wording word(ComplexOnOneSide, Proof) { return {"it is complex on one side only"}; }

}  // namespace

Wording wording_of(const Finding& finding) {
  constexpr size_t kSpanListed = 8;
  const Explanation& explanation = finding.explanation;
  Wording wording = std::visit(
      [&](const auto& what) { return word(what, explanation.proof.value_or(Proof())); }, explanation.what);
  if (finding.node)
    wording = (finding.node->is_ggml ? for_conversion : for_export)(finding, std::move(wording));
  wording = explanation.proof ? Wording{wording.message, wording.proof, wording.fix}
                              : Wording{wording.message, "", "", wording.hint};
  std::string& message = wording.message;
  if (explanation.sequel) message = word(*explanation.sequel, {}).message + ", because " + message;
  if (explanation.reorders) message += ", which puts the values in another order";
  if (explanation.state)
    message += text("; only {} reads state there that an earlier call has left",
                    *explanation.state == Side::kReference ? "the reference" : "your program");
  if (finding.is_harmless) message += " (nothing that is compared depends on it)";
  if (const auto run = explanation.repeating_run)
    message += text(" (in {}, which repeats an earlier input)",
                    *run == kNoRun ? "a call of your program" : text("your program's run {}", *run));
  if (const std::span span = finding.span; !span.empty()) {
    message +=
        text("; these steps lie in {}{}", fmt::join(span.first(std::min(span.size(), kSpanListed)), ", "),
             span.size() > kSpanListed ? " and more" : "");
  }
  return wording;
}

}  // namespace layerdiff
