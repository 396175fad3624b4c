// The words for mistakes in a model's input.
#include "analyzer/render/mistakes.h"

namespace layerdiff {
namespace {

using namespace mistake;

constexpr size_t kChannelsListed = 5;

std::string transformed(Proof proof) {
  return text("transforming the reference's input in that way reproduces yours (rel {:.0e})", proof.residual);
}

std::string figures(std::span<const double> all) {
  if (all.size() == 1) return text("{:.4g}", all[0]);
  return text("({:.4g}{})", fmt::join(all.first(std::min(all.size(), kChannelsListed)), ", "),
              all.size() > kChannelsListed ? ", ..." : "");
}

}  // namespace

Wording word(const StaleMemory&, Proof) {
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
  const Shape start = it.start.value_or(Shape());
  return {
      differs("the input", it.candidate, it.reference),
      it.is_crop ? text("cropping the reference's input from {} reproduces yours", start)
                 : text("cropping your input from {} gives the reference's", start),
      it.is_crop
          ? text("give the model all of the {} input: yours lacks its margins, as after a crop or without "
                 "padding or centring",
                 it.reference)
          : text("crop the input to {}, from {}", it.reference, start),
      "neither is a crop of the other; compare how the two programs resize, crop and pad"};
}
Wording word(const Letterbox& it, Proof proof) {
  const auto& [wanted, got] = it;
  const auto size = [](const Shape& sides) { return text("{} x {}", sides[0], sides[1]); };
  const auto place = [](const Shape& start) { return text("row {}, column {}", start[0], start[1]); };
  const auto colour = [](const std::vector<double>& all) {
    if (all.empty()) return std::string("absent");
    return figures(std::span(all).first(std::ranges::count(all, all[0]) == std::ssize(all) ? 1 : all.size()));
  };
  Names sentences;
  if (wanted.size != got.size)
    sentences.push_back(differs("the padded input's size", size(got.size), size(wanted.size)));
  if (wanted.picture != got.picture)
    sentences.push_back(differs("the picture inside the padding", size(got.picture), size(wanted.picture)));
  if (wanted.start != got.start)
    sentences.push_back(
        differs("the picture's corner", "at " + place(got.start), "at " + place(wanted.start)));
  if (wanted.colour != got.colour)
    sentences.push_back(differs("the padding around the picture", colour(got.colour), colour(wanted.colour)));
  return {
      text("{}", fmt::join(sentences, "; ")),
      text("padding the reference's picture in your way reproduces your input (rel {:.0e})", proof.residual),
      wanted.colour.empty()
          ? "do not pad the picture"
          : text("pad the picture to {}, with its corner at {}, in the colour that reaches the model as {}",
                 size(wanted.size), place(wanted.start), colour(wanted.colour)),
      "the pictures differ as well; compare the letterbox's target size, scale and rounding"};
}
Wording word(const MisreadInput& it, Proof proof) {
  return {text("your {} input has the strides {}, and the compiled model reads its memory as if they were {}",
               it.given.shape, it.given.strides, it.read.strides),
          replayed(proof, "on the input read in that way"),
          it.read.is_contiguous()
              ? "call contiguous() on the input: a compiled model takes the strides that it was exported with"
              : text("give the input the strides {}, with which the model was exported", it.read.strides)};
}
Wording word(const FixedBatch& it, Proof proof) {
  return {text("your model is given a batch of {} and computes one of {}, as a model does that was compiled "
               "or traced for that size",
               it.given, it.computed),
          text("cut to the samples that both have, the reference's output reproduces yours (rel {:.0e})",
               proof.residual),
          text("give it batches of {}, or export it with a dynamic batch dimension", it.computed)};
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
            replayed(proof, "with your tokens"),
            "go on with the reference's token: choose it at the same position, with the same penalties and "
            "sampling",
            "compare how the two choose the next token: the position, penalties and sampling"};
  }
  if (it.kind == InputValues::kToken) {
    return {
        text("the token at {} is {:g} here and {:g} in the reference{}", index, candidate, reference, offset),
        replayed(proof, "with your tokens"),
        "pass the reference's token ids: use its tokenizer and its special tokens"};
  }
  constexpr std::array kWhere{"", "; the error lies along the border, as from another padding",
                              "; the error lies at the edges in the picture, as from another resize filter"};
  return {text("{} of {} input values differ; at {} yours is {:g} and the reference's {:g}{}{}", it.changed,
               it.total, index, candidate, reference, offset, kWhere[it.kind]),
          "adding that to those values of the reference's input reproduces yours",
          text("take {:+g} off those values; an offset in the vocabulary does this", it.offset.value_or(0)),
          "no rescaling or rearrangement explains it; compare the two programs' resize filter, decoder or "
          "tokenizer"};
}

}  // namespace layerdiff
