// Sparse, quantized, nested and mkldnn tensors, which are recorded as the dense tensors that they stand for.
#pragma once

#include <ATen/NestedTensorImpl.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/ops/_validate_sparse_compressed_tensor_args.h>
#include <ATen/ops/_validate_sparse_coo_tensor_args.h>

#include "hook/backend/device.h"

namespace layerdiff {

// A larger sparse tensor is recorded as its indices and values.
constexpr double kLargestDensifiedSparse = 1 << 22;
constexpr double kLargestPadded = 1 << 28;

// Null for a plain dense tensor.
inline const char* special_layout(const c10::TensorImpl& tensor) {
  if (tensor.is_nested()) return "nested";
  if (tensor.is_quantized()) return "quantized";
  if (tensor.is_mkldnn()) return "mkldnn";
  return tensor.layout() != c10::kStrided ? "sparse" : nullptr;
}

inline Shape dense_shape(const c10::TensorImpl& tensor) {
  if (!tensor.is_nested()) return tensor.sizes().vec();
  const at::Tensor& sizes = static_cast<const at::native::NestedTensorImpl&>(tensor).get_nested_sizes();
  if (sizes.dim() != 2) return {0};
  Shape shape(1 + sizes.size(1));
  shape[0] = sizes.size(0);
  const auto* size = static_cast<const int64_t*>(sizes.const_data_ptr());
  for (int64_t row = 0; row < sizes.size(0); ++row) {
    for (int64_t dim = 0; dim < sizes.size(1); ++dim) {
      shape[1 + dim] = std::max(shape[1 + dim], size[row * sizes.stride(0) + dim * sizes.stride(1)]);
    }
  }
  return shape;
}

// The values come last.
inline std::vector<const c10::TensorImpl*> sparse_parts(const c10::TensorImpl& tensor) {
  if (tensor.layout() == c10::kSparse) {
    const auto& sparse = static_cast<const at::SparseTensorImpl&>(tensor);
    return {sparse.indices().unsafeGetTensorImpl(), sparse.values().unsafeGetTensorImpl()};
  }
  const auto& compressed = static_cast<const at::SparseCsrTensorImpl&>(tensor);
  return {compressed.compressed_indices().unsafeGetTensorImpl(),
          compressed.plain_indices().unsafeGetTensorImpl(), compressed.values().unsafeGetTensorImpl()};
}

// LibTorch does not check indices by default, and to_dense() would write wherever they point.
inline void validate_indices(const at::Tensor& tensor) {
  if (tensor.layout() == c10::kSparse) {
    return at::_validate_sparse_coo_tensor_args(tensor._indices(), tensor._values(), tensor.sizes());
  }
  const auto& parts = *static_cast<const at::SparseCsrTensorImpl*>(tensor.unsafeGetTensorImpl());
  at::_validate_sparse_compressed_tensor_args(parts.compressed_indices(), parts.plain_indices(),
                                              parts.values(), tensor.sizes(), tensor.layout());
}

inline at::Tensor borrowed(const c10::TensorImpl& tensor) {
  return at::Tensor(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(
      const_cast<c10::TensorImpl*>(&tensor)));
}

// Contiguous and on the host. Throws where LibTorch has no conversion.
inline at::Tensor to_dense_value(const c10::TensorImpl& source) {
  const Unobserved unobserved;
  const at::Tensor tensor = borrowed(source);
  if (source.is_nested()) return tensor.to_padded_tensor(0).cpu().contiguous();
  if (source.is_quantized()) return tensor.dequantize().cpu().contiguous();
  if (source.is_mkldnn()) return tensor.to_dense().contiguous();
  const at::Tensor on_host = tensor.cpu();
  validate_indices(on_host);
  return on_host.to_dense().contiguous();
}

}  // namespace layerdiff
