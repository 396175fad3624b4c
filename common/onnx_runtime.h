// ONNX Runtime's C API without its headers. It is one table of functions, which releases only append to.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "recorder/dtype.h"
#include "recorder/error.h"
#include "recorder/geometry.h"

namespace layerdiff::ort {

using Handle = void*;  // any of its objects; a status is null on success
using Table = void* const*;

constexpr const char* kEntrySymbol = "OrtGetApiBase";
constexpr uint32_t kOldestVersion = 12;  // of the table, which is the release's second number
struct ApiBase {
  Table (*get_api)(uint32_t version);
  const char* (*version)();
};

// What stands in for an ApiBase, and records. liblayerdiff_onnx.so exports it.
using Wrap = const ApiBase* (*)(const ApiBase*);
constexpr const char* kWrapSymbol = "layerdiff_onnx_wrap";
constexpr const char* kRecorderLibrary = "liblayerdiff_onnx.so";

// Places in the table, under the names of OrtApi's members.
enum Function : uint16_t {
  kGetErrorMessage = 2,
  kCreateEnv = 3,
  kDisableTelemetryEvents = 6,
  kCreateSession = 7,
  kCreateSessionFromArray = 8,
  kRun = 9,
  kCreateSessionOptions = 10,
  kSetOptimizedModelFilePath = 11,
  kCloneSessionOptions = 12,
  kDisableProfiling = 15,
  kDisableMemPattern = 17,
  kDisableCpuMemArena = 19,
  kSetSessionLogSeverityLevel = 22,
  kSetSessionGraphOptimizationLevel = 23,
  kSessionGetInputCount = 30,
  kSessionGetOutputCount = 31,
  kSessionGetInputTypeInfo = 33,
  kSessionGetInputName = 36,
  kSessionGetOutputName = 37,
  kCreateTensorWithDataAsOrtValue = 49,
  kIsTensor = 50,
  kGetTensorMutableData = 51,
  kCastTypeInfoToTensorInfo = 55,
  kGetTensorElementType = 60,
  kGetDimensionsCount = 61,
  kGetDimensions = 62,
  kGetTensorTypeAndShape = 65,
  kCreateCpuMemoryInfo = 69,
  kMemoryInfoGetName = 71,
  kAllocatorFree = 76,
  kGetAllocatorWithDefaultOptions = 78,
  kReleaseEnv = 92,
  kReleaseStatus = 93,
  kReleaseSession = 95,
  kReleaseValue = 96,
  kReleaseTypeInfo = 98,
  kReleaseTensorTypeAndShapeInfo = 99,
  kReleaseSessionOptions = 100,
  kAddSessionConfigEntry = 130,
  kRunWithBinding = 133,
  kReleaseIoBinding = 135,
  kBindInput = 136,
  kGetBoundOutputNames = 139,
  kGetBoundOutputValues = 140,
  kClearBoundInputs = 141,
  kCreateSessionWithPrepackedWeightsContainer = 168,
  kCreateSessionFromArrayWithPrepackedWeightsContainer = 169,
  kHasValue = 192,
  kGetTensorMemoryInfo = 194,
  kAddExternalInitializers = 210,
  kAddExternalInitializersFromFilesInMemory = 279,
};

constexpr int kOnlyFatalErrors = 4;  // a level of logging

// For a number of ONNX's TensorProto.DataType.
inline std::optional<DType> dtype_of(int64_t element_type) {
  using enum DType;
  constexpr std::pair<int, DType> kTypes[]{{1, kFloat32},
                                           {2, kUInt8},
                                           {3, kInt8},
                                           {4, kUInt16},
                                           {5, kInt16},
                                           {6, kInt32},
                                           {7, kInt64},
                                           {9, kBool},
                                           {10, kFloat16},
                                           {11, kFloat64},
                                           {12, kUInt32},
                                           {13, kUInt64},
                                           {14, kComplex64},
                                           {15, kComplex128},
                                           {16, kBFloat16},
                                           {17, kFloat8E4M3FN},
                                           {18, kFloat8E4M3FNUZ},
                                           {19, kFloat8E5M2},
                                           {20, kFloat8E5M2FNUZ},
                                           {24, kFloat8E8M0FNU}};
  for (const auto& [number, dtype] : kTypes) {
    if (number == element_type) return dtype;
  }
  return std::nullopt;
}

// Arguments must have the types of the C declarations. All but call() throw Error for a status.
struct Api {
  Table table = nullptr;

  template <typename Result = Handle>
  Result call(Function function, auto... arguments) const {
    return reinterpret_cast<Result (*)(decltype(arguments)...)>(table[function])(arguments...);
  }
  void check(Function function, auto... arguments) const {
    if (const auto status = owned(kReleaseStatus, call(function, arguments...)))
      throw Error(call<const char*>(kGetErrorMessage, status.get()));
  }
  // What it writes through one more argument.
  template <typename Result = Handle>
  Result get(Function function, auto... arguments) const {
    Result result{};
    check(function, arguments..., &result);
    return result;
  }
  std::shared_ptr<void> owned(Function release, Handle object) const {
    if (object == nullptr) return nullptr;
    return {object, [*this, release](Handle it) { call<void>(release, it); }};
  }
  // For what a function has taken from the default allocator.
  template <typename T>
  std::shared_ptr<T> allocated(T* memory) const {
    return {memory, [*this, allocator = get(kGetAllocatorWithDefaultOptions)](T* it) {
              if (it != nullptr) owned(kReleaseStatus, call(kAllocatorFree, allocator, it));
            }};
  }
  Shape dimensions(Handle type_and_shape) const {
    Shape shape(get<size_t>(kGetDimensionsCount, type_and_shape));
    check(kGetDimensions, type_and_shape, shape.data(), shape.size());
    return shape;
  }
};

}  // namespace layerdiff::ort
