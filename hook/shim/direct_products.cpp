// Defines the C functions through which AOTInductor's code multiplies matrices. They bypass the dispatcher,
// so no operator callback sees them. Unlike the functions in symbols.inc, some take floating-point arguments.
#include <cstdint>

#include "hook/shim/forwarding.h"

namespace layerdiff {
namespace {

template <typename... Arguments>
int32_t forward(void* function, DirectProduct product, Arguments... arguments) {
  int32_t status = 0;
  product.status = &status;
  auto call = [&] { status = reinterpret_cast<int32_t (*)(Arguments...)>(function)(arguments...); };
  const auto proceed = [](void* self) -> Word {
    (*static_cast<decltype(call)*>(self))();
    return nullptr;
  };
  Word word = &product;
  const Around around = attach();
  around != nullptr ? around(Interposed::kDirectProduct, &word, proceed, &call) : proceed(&call);
  return status;
}

}  // namespace

#define LAYERDIFF_PRODUCT(symbol, name)                                                                      \
  extern "C" [[gnu::visibility("default")]] int32_t symbol(Word out, Word left, Word right) {                \
    static std::atomic<void*> cache{nullptr};                                                                \
    return forward(original(cache, #symbol, __builtin_return_address(0)), {name, out, nullptr, left, right}, \
                   out, left, right);                                                                        \
  }
#define LAYERDIFF_PRODUCT_AND_SUM(symbol, name)                                                           \
  extern "C" [[gnu::visibility("default")]] int32_t symbol(Word out, Word addend, Word left, Word right,  \
                                                           double beta, double alpha) {                   \
    static std::atomic<void*> cache{nullptr};                                                             \
    return forward(original(cache, #symbol, __builtin_return_address(0)),                                 \
                   {name, out, addend, left, right, beta, alpha}, out, addend, left, right, beta, alpha); \
  }

LAYERDIFF_PRODUCT(aoti_torch_cpu_mm_out, ProductKind::kMm)
LAYERDIFF_PRODUCT(aoti_torch_cuda_mm_out, ProductKind::kMm)
LAYERDIFF_PRODUCT(aoti_torch_cpu_bmm_out, ProductKind::kBmm)
LAYERDIFF_PRODUCT(aoti_torch_cuda_bmm_out, ProductKind::kBmm)
LAYERDIFF_PRODUCT_AND_SUM(aoti_torch_cpu_addmm_out, ProductKind::kAddmm)
LAYERDIFF_PRODUCT_AND_SUM(aoti_torch_cuda_addmm_out, ProductKind::kAddmm)
LAYERDIFF_PRODUCT_AND_SUM(aoti_torch_cpu_baddbmm_out, ProductKind::kBaddbmm)
LAYERDIFF_PRODUCT_AND_SUM(aoti_torch_cuda_baddbmm_out, ProductKind::kBaddbmm)

}  // namespace layerdiff
