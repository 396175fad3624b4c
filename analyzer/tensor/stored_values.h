// Recorded tensors as the analyzer uses them. All of these throw DamagedTrace, also for missing values.
#pragma once

#include "analyzer/tensor/metrics.h"
#include "recorder/tensor_store.h"

namespace layerdiff {

Array read_array(const TensorStore& store, const Tensor& tensor);

// Only a tensor that is not contiguous is read whole.
Stream stream_of(const TensorStore& store, const Tensor& tensor);

// The tensor as one row in the order of its storage, if it covers a stretch of that exactly once.
std::optional<Tensor> in_storage_order(const Tensor& tensor);

Moments moments(const TensorStore& store, const Tensor& tensor);

// As widened(), and rounded to `precision` if that is float16 or bfloat16.
Array read_widened(const TensorStore& store, const Tensor& tensor, DType precision = DType::kFloat32);

// The same for values that will be wanted again, which a bounded cache keeps. Equal weights of two traces
// share an entry, so the result must not be written to.
Array read_widened_weight(const TensorStore& store, const Tensor& tensor, DType precision);

// Float64 or complex128 values, each multiplied by a number within noise / 2 of 1 that `seed` decides.
Array with_noise(const Array& widened, double noise, uint64_t seed);

}  // namespace layerdiff
