#include "pipeline.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace port {
namespace {

namespace F = torch::nn::functional;
using torch::Tensor;

// Stands for a producer that writes its next item while a tensor still points into the buffer.
template <typename Element>
void reuse_too_early(const Pipeline& pipeline, const std::string& field, std::vector<Element>& buffer) {
  if (!pipeline.before.has("buffer-reused")) return;
  const auto next = pipeline.samples->at("spare." + field).elements<Element>();
  std::copy_n(next.begin(), std::min(next.size(), buffer.size()), buffer.begin());
}

Tensor wrap_pixels(const Site& site, std::vector<uint8_t>& pixels, int64_t height, int64_t width) {
  if (site.has("bgr")) {
    for (size_t red = 0; red < pixels.size(); red += 3) std::swap(pixels[red], pixels[red + 2]);
  }
  if (site.has("declared-channels-first"))
    return torch::from_blob(pixels.data(), {3, height, width}, torch::kByte);
  if (site.has("width-for-height")) std::swap(height, width);
  auto dtype = torch::kByte;
  if (site.has("wrong-dtype")) {
    // Padded, so that the mistake reads no memory but its own.
    pixels.resize(pixels.size() * sizeof(float));
    dtype = torch::kFloat;
  }
  return torch::from_blob(pixels.data(), {height, width, 3}, dtype).permute({2, 0, 1});
}

Tensor normalise(const Pipeline& pipeline, const Tensor& pixels) {
  const Site& site = pipeline.before;
  auto deviation = pipeline.deviation;
  deviation.at(0) = site.value("red-deviation", deviation.at(0));
  auto image = pixels.to(torch::kFloat);
  if (!site.has("no-division-by-255")) image = image / 255;
  if (!site.has("no-mean")) image = image - torch::tensor(pipeline.mean).view({3, 1, 1});
  return image / torch::tensor(deviation).view({3, 1, 1});
}

Tensor classify_image(const Pipeline& pipeline, const std::string& sample) {
  const StoredTensor& stored = pipeline.samples->at(sample + ".image");
  auto buffer = stored.elements<uint8_t>();
  const auto pixels = wrap_pixels(pipeline.before, buffer, stored.shape.at(0), stored.shape.at(1));
  reuse_too_early(pipeline, "image", buffer);
  const auto format =
      pipeline.channels_last ? torch::MemoryFormat::ChannelsLast : torch::MemoryFormat::Contiguous;
  const auto batch = normalise(pipeline, pixels).unsqueeze(0).contiguous(format).to(pipeline.dtype);

  const auto logits = pipeline.model({batch}).to(torch::kFloat);
  if (pipeline.after.has("sigmoid")) return logits.sigmoid();
  return logits.softmax(pipeline.after.value("dim", 1));
}

Tensor wrap_ids(const Pipeline& pipeline, std::vector<int64_t>& buffer, const std::vector<int64_t>& shape) {
  auto ids =
      torch::from_blob(buffer.data(), shape, pipeline.before.has("wrong-dtype") ? torch::kInt : torch::kLong);
  reuse_too_early(pipeline, "ids", buffer);
  return ids;
}

Tensor mean_pool(const Site& site, const Tensor& hidden, const Tensor& mask) {
  if (site.has("pool-padding-too")) return hidden.mean(1);
  const auto weights = mask.unsqueeze(-1).to(torch::kFloat);
  // The longest sentence has no padding, so counting the padding divides by zero.
  const auto counted = site.has("count-padding") ? 1 - weights : weights;
  return (hidden * weights).sum(1) / counted.sum(1);
}

Tensor embed_sentences(const Pipeline& pipeline, const std::string& sample) {
  const StoredTensor& stored = pipeline.samples->at(sample + ".ids");
  auto id_buffer = stored.elements<int64_t>();
  auto mask_buffer = pipeline.samples->at(sample + ".mask").elements<int64_t>();
  std::vector<int64_t> type_buffer;
  const auto ids = wrap_ids(pipeline, id_buffer, stored.shape);
  const auto mask = torch::from_blob(mask_buffer.data(), stored.shape, torch::kLong);
  std::vector<Tensor> inputs = {ids, mask};
  if (pipeline.samples->contains(sample + ".types")) {
    type_buffer = pipeline.samples->at(sample + ".types").elements<int64_t>();
    inputs.push_back(torch::from_blob(type_buffer.data(), stored.shape, torch::kLong));
  }
  if (pipeline.before.has("last-inputs-exchanged")) std::swap(inputs.back(), inputs.at(inputs.size() - 2));

  const auto pooled = mean_pool(pipeline.after, pipeline.model(inputs).to(torch::kFloat), mask);
  return F::normalize(pooled, F::NormalizeFuncOptions().dim(1));
}

Tensor tag_tokens(const Pipeline& pipeline, const std::string& sample) {
  const StoredTensor& stored = pipeline.samples->at(sample + ".ids");
  auto buffer = stored.elements<int64_t>();
  const auto logits = pipeline.model({wrap_ids(pipeline, buffer, stored.shape)}).to(torch::kFloat);
  if (pipeline.after.has("no-logarithm")) return logits.softmax(2);
  return logits.log_softmax(pipeline.after.value("dim", 2));
}

Tensor encode_speech(const Pipeline& pipeline, const std::string& sample) {
  const StoredTensor& stored = pipeline.samples->at(sample + ".frames");
  const int64_t frames = stored.shape.at(0);
  const int64_t bins = stored.shape.at(1);
  auto buffer = stored.elements<float>();
  std::vector<double> doubles(buffer.begin(), buffer.end());
  void* data = pipeline.before.has("wrong-dtype") ? static_cast<void*>(doubles.data()) : buffer.data();
  const auto mel = pipeline.before.has("declared-channels-first")
                       ? torch::from_blob(data, {1, bins, frames})
                       : torch::from_blob(data, {1, frames, bins}).transpose(1, 2);
  reuse_too_early(pipeline, "frames", buffer);

  const auto hidden = pipeline.model({mel.contiguous().to(pipeline.dtype)}).to(torch::kFloat);
  const auto channels_first = pipeline.after.has("view-for-permute") ? hidden.reshape({1, hidden.size(2), -1})
                                                                     : hidden.transpose(1, 2);
  const auto options = F::InterpolateFuncOptions()
                           .size(std::vector{frames})
                           .mode(torch::kLinear)
                           .align_corners(pipeline.after.has("align-corners"));
  return F::interpolate(channels_first, options).transpose(1, 2);
}

Tensor run_task(const Pipeline& pipeline, const std::string& sample) {
  if (pipeline.task == "image") return classify_image(pipeline, sample);
  if (pipeline.task == "sentences") return embed_sentences(pipeline, sample);
  if (pipeline.task == "tokens") return tag_tokens(pipeline, sample);
  if (pipeline.task == "speech") return encode_speech(pipeline, sample);
  throw std::runtime_error("unknown task " + pipeline.task);
}

}  // namespace

std::vector<float> Pipeline::run(const std::string& sample) const {
  auto result = run_task(*this, sample);
  if (!after.has("no-contiguous")) result = result.contiguous();
  const float* values = result.data_ptr<float>();
  return {values, values + result.numel()};
}

}  // namespace port
