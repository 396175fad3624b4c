// The message, proof and fix for each mistake.
#include "analyzer/render/wording.h"

namespace layerdiff {
namespace {

using namespace mistake;

constexpr size_t kWeightsListed = 3;
constexpr size_t kChannelsListed = 5;
constexpr const char* kUsePermute =
    "use the reference's permute or transpose there: view and reshape never move elements";

std::string differs(std::string_view what, const auto& candidate, const auto& reference) {
  return text("{} is {} here and {} in the reference", what, candidate, reference);
}

std::string replayed(Proof proof, std::string_view change) {
  return proof.kind == Proof::kRepaired
             ? text("replaying your code {} gives the reference's values (rel {:.0e})", change,
                    proof.residual)
             : text("replaying the reference {} reproduces your values (rel {:.0e})", change, proof.residual);
}

std::string transformed(Proof proof) {
  return text("transforming the reference's input in that way reproduces yours (rel {:.0e})", proof.residual);
}

Names each(const auto& items, const auto& spell) {
  Names names(items.size());
  std::ranges::transform(items, names.begin(), spell);
  return names;
}

Wording word(StaleMemory, Proof) {
  return {
      "the input comes from from_blob, does not own its memory, and that memory changed before it was read",
      "what the buffer held when it was wrapped gives the reference's input",
      "keep the buffer alive and unchanged until the model has run, or clone() the tensor at once"};
}
Wording word(const InputDType& it, Proof) {
  const std::string_view real = info(it.real).name;
  return {text("the input's buffer holds {} values and is read as {}", real, info(it.declared).name),
          text("reading its bytes as {} gives the reference's input", real),
          text("pass {} to from_blob, and convert with to() afterwards", real)};
}
Wording word(const InputOrder& it, Proof) {
  return {text("the inputs {} and {} are exchanged", std::min(it.given_as, it.holds),
               std::max(it.given_as, it.holds)),
          text("what your model gets as {} equals the reference's {}", it.given_as, it.holds),
          "pass the inputs in the order of the reference's signature"};
}
Wording word(const InputScale& it, Proof proof) {
  const auto figures = [](std::span<const double> all) {
    if (all.size() == 1) return text("{:.4g}", all[0]);
    return text("({:.4g}{})", fmt::join(all.first(std::min(all.size(), kChannelsListed)), ", "),
                all.size() > kChannelsListed ? ", ..." : "");
  };
  return {text("your input is the reference's times {} plus {}{}", figures(it.factors), figures(it.offsets),
               it.factors.size() > 1 ? ", channel by channel" : ""),
          transformed(proof),
          std::round(it.factors[0]) == 255
              ? "divide by 255 before normalising"
              : "normalise with the reference's scale, mean and standard deviation"};
}
Wording word(const InputChannels& it, Proof proof) {
  if (it.order == std::vector<size_t>{2, 1, 0}) {
    return {"channels 0 and 2 of the input are exchanged: BGR for RGB", transformed(proof),
            "convert BGR to RGB before normalising (cv::cvtColor, or flip the channels)"};
  }
  return {text("your input has the reference's channels in the order {}", fmt::join(it.order, ", ")),
          transformed(proof), "put the channels in the reference's order"};
}
Wording word(const InputLayout& it, Proof proof) {
  const auto& [shape, order, is_viewed_first] = it.repair;
  std::string repair = is_viewed_first
                           ? text("reshape it to {}, then permute({})", shape, fmt::join(order, ","))
                           : text("permute({}), then reshape it to {}", fmt::join(order, ","), shape);
  if (is_viewed_first && std::ranges::is_sorted(order))
    repair = text("give it the shape {}: width and height are exchanged", it.reference);
  return {text("your {} input holds the reference's {} in another layout", it.candidate, it.reference),
          transformed(proof), "before normalising, " + repair};
}
Wording word(const InputShape& it, Proof) {
  const char* relation = it.is_crop ? "yours is a crop of the reference's, from "
                                    : "yours is the reference's with more around it, which starts at ";
  return {differs("the input", it.candidate, it.reference),
          it.start ? relation + to_string(*it.start)
                   : "the shapes differ, and neither input is a crop of the other",
          text("resize, crop or pad the input to {} as the reference does", it.reference)};
}
Wording word(const InputRank& it, Proof proof) {
  return {
      differs("the input", it.candidate, it.reference) + text(", which changes what {} does", it.operators),
      replayed(proof, "on tensors of your shape"),
      text("give the input the shape {}, as with unsqueeze(0)", it.reference)};
}
Wording word(const InputValues& it, Proof proof) {
  const auto& [index, reference, candidate] = it.worst;
  const std::string offset = it.offset ? text("; each is off by {:+g}", *it.offset) : "";
  if (it.kind == InputValues::kNextToken) {
    return {text("your program goes on with token {:g}, and the reference with {:g}", candidate, reference),
            proof.kind == Proof::kObserved ? "the steps before agree, and the tokens do not"
                                           : replayed(proof, "with your tokens"),
            "choose the next token as the reference does: the same position, penalties and sampling"};
  }
  if (it.kind == InputValues::kToken) {
    return {
        text("the token at {} is {:g} here and {:g} in the reference{}", index, candidate, reference, offset),
        replayed(proof, "with your tokens"), "use the reference's tokenizer"};
  }
  constexpr std::array kWhere{"", "; the error lies along the border, as from another padding",
                              "; the error lies at the edges in the picture, as from another resize filter"};
  return {
      text("{} of {} input values differ; at {} yours is {:g} and the reference's {:g}{}{}", it.changed,
           it.total, index, candidate, reference, offset, kWhere[it.kind]),
      text("the inputs differ by rel {:.1e}, which no rescaling or rearrangement explains", proof.residual),
      "prepare the input as the reference does: the same resize filter, decoder or tokenizer"};
}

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
      return {"is missing", "give the layer its bias"};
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
                    : "load each weight into its own layer, and split a fused result in the order in which "
                      "it was packed"};
}

Wording word(const Arguments& it, Proof proof) {
  Names sentences, changes, fixes;
  for (const auto& [argument, op, reference, candidate] : it.settings) {
    const std::string name = op.empty() ? argument : "the constant in " + op,
                      wanted = reference.value_or("the default");
    sentences.push_back(differs(name, candidate.value_or("the default"), wanted));
    changes.push_back(name + "=" + (proof.kind == Proof::kRepaired ? reference : candidate).value_or("none"));
    fixes.push_back(text("{} {}{}", name, it.is_folded ? "" : "to ", wanted));
  }
  return {text("{}", fmt::join(sentences, "; ")), replayed(proof, text("with {}", fmt::join(changes, ", "))),
          text("{} {}", it.is_folded ? "fold the batch norm with" : "set", fmt::join(fixes, " and "))};
}
Wording word(const ShiftedPositions& it, Proof proof) {
  return {text("positions start at {:g} here and at {:g} in the reference", it.first + it.offset, it.first),
          proof.kind == Proof::kObserved
              ? text("every one of your indices is the reference's {:+g}", it.offset)
              : replayed(proof, "with your positions"),
          text("start the positions at {:g}", it.first)};
}
Wording word(const ShiftedSlice& it, Proof proof) {
  return {text("a slice starts at an offset of {:+} {} from the reference's", it.distance,
               it.in_rows ? "rows" : "elements"),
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
Wording word(const HeadGrouping& it, Proof proof) {
  return {text("query head h uses shared head h % {} here, and h / {} in the reference", it.groups, it.share),
          replayed(proof, "with the heads in your order"),
          "use repeat_interleave, not repeat, on the key and value heads"};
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
Wording word(RotaryPairs, Proof proof) {
  return {
      "your rotary embedding pairs each channel with its neighbour, and the reference's with the one half a "
      "head away",
      replayed(proof, "with your pairs"),
      "rotate the two halves of each head, or interleave the rows of the query and key weights"};
}
Wording word(const RotaryBase& it, Proof proof) {
  return {text("the rotary base is {:.6g} here and {:.6g} in the reference", it.candidate, it.reference),
          replayed(proof, text("with the base {:.6g}", it.candidate)),
          text("set the rotary base (theta) to {:.6g}", it.reference)};
}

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
  return {
      it.reader.empty() ? message : text("at the input of {}, {}", it.reader, message),
      proof.kind == Proof::kObserved
          ? text("on your inputs both sides give the same values once sorted (rel {:.0e})", proof.residual)
          : replayed(proof, "with its inputs in your order"),
      it.operators.empty() ? kUsePermute : "use " + it.operators[0]};
}
Wording word(const UnusedMask& it, Proof proof) {
  return {text("the reference gives {} an {}, and your program applies none", it.op, it.argument),
          replayed(proof, "without it"),
          "apply the mask; if the model is traced, trace it with an input that needs one"};
}
Wording word(const Wiring& it, Proof) {
  const auto place = [](const auto& step) {
    return step.first + (step.second.empty() ? "" : " in " + step.second);
  };
  if (it.reader.empty()) {
    return {text("your model returns the result of {}, and the reference that of {}", place(it.used),
                 place(it.meant)),
            "the dataflow shows it, and the two tensors differ", "return the result of " + place(it.meant)};
  }
  return {text("{} reads the result of {} here, and that of {} in the reference", it.reader, place(it.used),
               place(it.meant)),
          "the dataflow shows it, and the two tensors differ", "pass it the result of " + place(it.meant)};
}
std::string output_called(const std::string& name) {
  return name.empty() ? "the output" : "the output " + name;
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
          "compare that code by hand"};
}

Wording word(const OtherRows& it, Proof) {
  return {text("your program keeps {} rows and the reference {}{}", it.candidate, it.reference,
               it.chooser.empty() ? "" : ", whose indices come from " + it.chooser),
          "", "compare how the two programs choose their indices"};
}

Wording word(const LoneStep& it, Proof proof) {
  const std::string name = it.op + (it.constant.empty() ? "" : "(" + it.constant + ")");
  return {it.is_missing ? text("the reference runs {} here, and your program does not", name)
                        : text("your program runs {} here, and the reference does not", name),
          replayed(proof, "without it"), (it.is_missing ? "add the " : "remove the ") + name};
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
  return {text("your program runs {} where the reference runs {}", it.candidate, it.reference),
          text("replaying your steps in place of the reference's reproduces your values (rel {:.0e})",
               proof.residual),
          it.reference.empty() ? "remove them" : text("run {} there", it.reference)};
}

Wording word(const TrainingMode& it, Proof proof) {
  if (it.in_reference && it.in_candidate) {
    return {text("both programs run {} in training mode", it.op),
            text("replayed in eval mode, the two agree (rel {:.0e})", proof.residual),
            "call eval() on both models"};
  }
  return {text("{} runs {} in training mode", it.in_reference ? "the reference" : "your program", it.op),
          replayed(proof, it.statistics_moved ? "in your program's mode" : "in eval mode"),
          it.in_reference
              ? "call model.eval() in the reference"
              : "call eval() on the model, before tracing it if it is traced, and register every submodule"};
}
Wording word(const NonFinite& it, Proof) {
  return {text("{} makes the first {} in {}, at {}", it.op, it.is_nan ? "NaN" : "Inf",
               it.side == Side::kCandidate ? "your program" : "the reference", it.index),
          text("its inputs hold none, and {} elements are then not finite on that side only", it.count),
          "look there for a division by zero, an overflow, or 0 times infinity"};
}
Wording word(const Kernel& it, Proof proof) {
  return {it.op + " has the reference's arguments and weights, and computes another result",
          text("replayed in float64 on your inputs the two sides agree, and your result is off by rel {:.1e}",
               proof.residual),
          "try another kernel: turn off the fuser, cuDNN or oneDNN, or use the reference's LibTorch version"};
}
Wording word(const Collective& it, Proof) {
  return {it.op + " gives another result, and no rank has a fault before it", "",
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
    return {steps + " draws other numbers on the two sides", "",
            "seed both programs alike, or load the same numbers in both"};
  return {text("rounding decides a near tie in {} the other way", steps),
          "on your inputs both sides compute the same", "nothing is wrong with the port; try another input"};
}
Wording word(const RawRead& it, Proof) {
  return {text("your program takes a pointer into a {} result whose strides are {}, so its elements are "
               "not in order",
               it.geometry.shape, it.geometry.strides),
          "the strides show it; accessor<>() takes the same pointer and is safe",
          "call .contiguous() before data_ptr()"};
}
Wording word(const Unknown& it, Proof) {
  std::string message =
      text("the inputs of this region agree and its result does not: the reference runs {}; yours runs {}",
           it.reference, it.candidate ? spelled(*it.candidate) : "code that cannot be seen");
  if (it.scores_agree) {
    message += *it.scores_agree
                   ? "; the first head's scores agree, so look at the softmax, the values and the other heads"
                   : "; the attention scores already differ, so look at the queries and keys";
  }
  if (it.obstacle) message += text(" (not replayed, because {})", sentence_of(*it.obstacle));
  return {message, "", "compare these steps by hand; `layerdiff show --operators` lists their arguments"};
}

Wording word(const Outside& it, Proof) {
  std::string message = text("{} of {} values {} outside atol {:g} and rtol {:g}", it.count, it.total,
                             it.worst && it.count == 1 ? "is" : "are", it.tolerance.atol, it.tolerance.rtol);
  if (it.worst)
    message += text("; at {} it is {:.9g} here and {:.9g} in the reference", it.worst->index,
                    it.worst->candidate, it.worst->reference);
  return {message, "",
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
  if (!explanation.proof) wording.proof.clear();
  std::string& message = wording.message;
  if (explanation.sequel) message = word(*explanation.sequel, {}).message + ", because " + message;
  if (explanation.state)
    message += text("; only {} reads state there that an earlier call has left",
                    *explanation.state == Side::kReference ? "the reference" : "your program");
  if (finding.is_harmless) message += " (nothing that is compared depends on it)";
  if (const auto run = explanation.repeating_run)
    message += text(" (in {}, which repeats an earlier input)",
                    *run == kNoRun ? "a call of your program" : text("your program's run {}", *run));
  if (const std::span span = finding.span; !span.empty()) {
    message +=
        text("; the region spans {}{}", fmt::join(span.first(std::min(span.size(), kSpanListed)), ", "),
             span.size() > kSpanListed ? " and more" : "");
  }
  return wording;
}

}  // namespace layerdiff
