// What the shim and the core agree on.
#pragma once

namespace layerdiff {

// One argument register or stack slot of an interposed call.
using Word = void*;

enum class Interposed {
  kModuleForward,      // this
  kModuleConstructor,  // this
  kModuleMethod,       // this; what it does is not an activation
  kRegisterTensor,     // this; returns the registered tensor
  kHousekeeping,       // loading, optimising or printing: what it does is not an activation
  kScriptFunction,     // this, the interpreter's stack
  kCompiledModel,      // this, the vector of inputs; returns that of the outputs
  kDirectProduct,      // a DirectProduct
  kFromBlob,           // returns the tensor
  kDataPointer,        // the tensor
  kLeaving,            // _exit's status, or null for exec; it may come from a signal handler
};

enum class ProductKind { kMm, kBmm, kAddmm, kBaddbmm };

// out = beta * addend + alpha * left @ right. Each word is the address of a tensor.
struct DirectProduct {
  ProductKind kind = ProductKind::kMm;
  Word out = nullptr;
  Word addend = nullptr;
  Word left = nullptr;
  Word right = nullptr;
  double beta = 1;
  double alpha = 1;
  int* status = nullptr;  // not 0 once the call has failed
};

// `proceed(call)` runs LibTorch's own function, and returns its result or the address of its result.
using Around = Word (*)(Interposed kind, const Word* arguments, Word (*proceed)(void*), void* call);

// The core's entry point. Null when this process will not be recorded.
using Attach = Around (*)();
constexpr const char* kAttachSymbol = "layerdiff_attach";

}  // namespace layerdiff
