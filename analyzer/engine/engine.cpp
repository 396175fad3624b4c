// Runs operators for the analyzer. It is compiled on the user's machine, once for each LibTorch.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/stack.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <stdexcept>

#include "analyzer/engine_api.h"

namespace layerdiff {
namespace {

struct Silence final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

// c10::Error's message ends in a C++ stack trace.
auto with_plain_errors(const auto& action, bool needs_autograd = false) {
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  const c10::InferenceMode no_autograd(!needs_autograd);
  try {
    return action();
  } catch (const c10::Error& error) {
    throw std::runtime_error(error.what_without_backtrace());
  }
}

c10::ScalarType widened(c10::ScalarType dtype) {
  if (c10::isComplexType(dtype)) return c10::kComplexDouble;
  return c10::isFloatingType(dtype) ? c10::kDouble : dtype;
}

c10::TypePtr without_optional(const c10::TypePtr& type) {
  const auto optional = type->cast<c10::OptionalType>();
  return optional ? optional->getElementType() : type;
}

// A number in a tensor's place, which takes no part in type promotion.
at::Tensor wrapped_number(const c10::Scalar& number) {
  int64_t unused = 0;
  const at::Tensor tensor = at::from_blob(&unused, {}, c10::kLong).new_full({}, number, number.type());
  tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
  return tensor;
}

void collect(const c10::IValue& value, std::vector<at::Tensor>& tensors) {
  if (value.isTensor() && value.toTensor().defined()) tensors.push_back(value.toTensor());
  if (!value.isList()) return;
  for (const c10::IValue& item : value.toListRef()) collect(item, tensors);
}

Array download(const at::Tensor& tensor) {
  const auto owner = std::make_shared<at::Tensor>(tensor.resolve_conj().resolve_neg().cpu().contiguous());
  return {static_cast<DType>(owner->scalar_type()),
          owner->sizes().vec(),
          {owner, static_cast<std::byte*>(owner->data_ptr())}};
}

// In the order of the members of Sums.
void append_sums(const at::Tensor& kept, const at::Tensor& all_reference, const at::Tensor& all_candidate,
                 std::vector<at::Tensor>& figures) {
  const at::Tensor reference = all_reference.where(kept, 0.0), candidate = all_candidate.where(kept, 0.0);
  const at::Tensor difference = reference.sub(candidate).abs_();
  figures.insert(figures.end(),
                 {difference.dot(difference), reference.dot(reference), candidate.dot(candidate),
                  reference.dot(candidate), difference.max(), reference.abs().max(), difference.argmax()});
}

at::Tensor upload(const Array& array, c10::Device device) {
  const auto keep_alive = [data = array.data](void*) {};
  return at::from_blob(array.data.get(), array.shape, keep_alive, static_cast<c10::ScalarType>(array.dtype))
      .to(device);
}

struct Conversion {
  c10::Device device;
  bool copies = false;
  std::vector<at::Tensor> tracked;
};

at::Tensor convert_tensor(const Argument& argument, Conversion& conversion) {
  const at::Tensor tensor = upload(argument.array, conversion.device);
  if (argument.is_tracked) conversion.tracked.push_back(tensor.set_requires_grad(true));
  return conversion.copies ? tensor.clone() : tensor;
}

c10::IValue convert(const Argument& argument, const c10::TypePtr& declared, Conversion& conversion);

c10::IValue convert_list(const Argument& list, const c10::TypePtr& type, Conversion& conversion) {
  const c10::TypePtr element = type->expectRef<c10::ListType>().getElementType();
  c10::impl::GenericList items(element->kind() == c10::TypeKind::SymIntType ? c10::IntType::get() : element);
  for (const Argument& item : list.items) items.push_back(convert(item, element, conversion));
  return items;
}

c10::IValue convert(const Argument& argument, const c10::TypePtr& declared, Conversion& conversion) {
  const c10::TypePtr type = without_optional(declared);
  if (type->kind() == c10::TypeKind::DeviceObjType) return conversion.device;
  const bool wants_tensor = type->kind() == c10::TypeKind::TensorType;
  const auto number = [&](const c10::Scalar& value) {
    return wants_tensor ? c10::IValue(wrapped_number(value)) : c10::IValue(value);
  };
  switch (argument.kind) {
    case ValueKind::kBool:
      return number(argument.integer != 0);
    case ValueKind::kInt:
      if (type->kind() != c10::TypeKind::ScalarTypeType) return number(argument.integer);
      return widened(static_cast<c10::ScalarType>(argument.integer));
    case ValueKind::kFloat:
      return number(argument.real);
    case ValueKind::kComplex:
      return number(c10::complex<double>(argument.real, argument.imaginary));
    case ValueKind::kString:
      return std::string(argument.text.begin(), argument.text.end());
    case ValueKind::kTensor:
      return convert_tensor(argument, conversion);
    case ValueKind::kList:
      return convert_list(argument, type, conversion);
    default:
      return wants_tensor && type == declared ? c10::IValue(at::Tensor()) : c10::IValue();
  }
}

bool holds_integers(const Argument& argument) {
  return (argument.kind == ValueKind::kTensor &&
          c10::isIntegralType(static_cast<c10::ScalarType>(argument.array.dtype), /*includeBool=*/false)) ||
         std::ranges::any_of(argument.items, holds_integers);
}

c10::OperatorHandle find_operator(std::string_view name, std::string_view overload) {
  const auto op = c10::Dispatcher::singleton().findSchema({std::string(name), std::string(overload)});
  if (!op) throw std::runtime_error("this LibTorch does not have it");
  return *op;
}

std::vector<at::Tensor> call(const c10::OperatorHandle& op, std::span<const Argument> arguments,
                             Conversion& conversion) {
  torch::jit::Stack stack;
  std::vector<at::Tensor> written, tensors;
  for (const c10::Argument& formal : op.schema().arguments()) {
    const bool writes = formal.alias_info() != nullptr && formal.alias_info()->isWrite();
    // Batch norm updates its statistics without saying so.
    conversion.copies = writes || formal.name().starts_with("running_");
    if (stack.size() < arguments.size()) {
      stack.push_back(convert(arguments[stack.size()], formal.real_type(), conversion));
    } else if (formal.default_value()) {
      stack.push_back(*formal.default_value());  // added since the recording's version
    } else {
      throw std::runtime_error("its arguments differ in this LibTorch");
    }
    if (formal.name() == "pin_memory") stack.back() = c10::IValue();
    if (conversion.copies) collect(stack.back(), written);
  }
  op.callBoxed(stack);
  for (const c10::IValue& result : stack) collect(result, tensors);
  for (const at::Tensor& tensor : written) {
    const auto same = [&](const at::Tensor& other) { return other.is_same(tensor); };
    if (std::ranges::none_of(tensors, same)) tensors.push_back(tensor);
  }
  return tensors;
}

std::vector<Array> run_on(c10::Device device, const c10::OperatorHandle& op,
                          std::span<const Argument> arguments) {
  Conversion conversion{device};
  std::vector<Array> results;
  std::ranges::transform(call(op, arguments, conversion), std::back_inserter(results), download);
  return results;
}

class TorchEngine final : public Engine {
 public:
  explicit TorchEngine(const char* device) : device_(device) {
    c10::set_default_dtype(caffe2::TypeMeta::Make<double>());
    std::ignore = wrapped_number(0).to(device_);  // fails now if the device is missing
  }

  std::vector<Array> run(std::string_view name, std::string_view overload,
                         std::span<const Argument> arguments) override {
    return with_plain_errors([&] {
      const c10::OperatorHandle op = find_operator(name, overload);
      // Lengths must stay on the host, and one index out of range would end the use of a GPU for good.
      if (device_.is_cpu() || std::ranges::any_of(arguments, holds_integers))
        return run_on(c10::kCPU, op, arguments);
      try {
        return run_on(device_, op, arguments);
      } catch (const c10::Error&) {
        return run_on(c10::kCPU, op, arguments);  // a device has less memory, and fewer float64 kernels
      }
    });
  }

  std::vector<Array> pull_back(std::string_view name, std::string_view overload,
                               std::span<const Argument> arguments,
                               std::span<const Array> gradients) override {
    const auto action = [&] {
      Conversion conversion{c10::kCPU};
      const std::vector<at::Tensor> results = call(find_operator(name, overload), arguments, conversion);
      for (size_t index = 0; index < std::min(results.size(), gradients.size()); ++index) {
        const at::Tensor& result = results[index];
        if (gradients[index].data && result.requires_grad())
          result.backward(upload(gradients[index], c10::kCPU).view(result.sizes()).to(result.scalar_type()),
                          /*retain_graph=*/true);
      }
      std::vector<Array> found;
      found.reserve(conversion.tracked.size());
      for (const at::Tensor& leaf : conversion.tracked)
        found.push_back(leaf.grad().defined() ? download(leaf.grad().to_dense()) : Array());
      return found;
    };
    return with_plain_errors(action, /*needs_autograd=*/true);
  }

  Tally tally(const Array& reference_values, const Array& candidate_values, double masked_below) override {
    return with_plain_errors([&] {
      const at::Tensor reference = upload(reference_values, device_).to(c10::kDouble);
      const at::Tensor candidate = upload(candidate_values, device_).to(c10::kDouble);
      if (reference.numel() == 0) return Tally{};
      const at::Tensor finite = reference.isfinite().logical_and(candidate.isfinite());
      const at::Tensor masked = reference.lt(masked_below).logical_and(candidate.lt(masked_below));
      const at::Tensor mismatch = finite.logical_or(masked)
                                      .logical_or(reference.eq(candidate))
                                      .logical_or(reference.isnan().logical_and(candidate.isnan()))
                                      .logical_not();
      std::vector<at::Tensor> figures;
      append_sums(finite, reference, candidate, figures);
      append_sums(finite.logical_and(masked.logical_not()), reference, candidate, figures);
      for (const at::Tensor& flags :
           {reference.isnan(), reference.isinf(), candidate.isnan(), candidate.isinf(), mismatch}) {
        figures.push_back(flags.sum());
      }
      figures.push_back(mismatch.to(c10::kByte).argmax());

      // One transfer, and so one synchronisation, brings them all.
      for (at::Tensor& figure : figures) figure = figure.to(c10::kDouble);
      const at::Tensor on_host = at::stack(figures).cpu();
      const auto* next = static_cast<const double*>(on_host.data_ptr());
      const auto count = [&] { return static_cast<int64_t>(*next++); };
      const auto sums = [&] { return Sums{*next++, *next++, *next++, *next++, *next++, *next++, count()}; };
      return Tally{sums(), sums(), count(), count(), count(), count(), count(), count()};
    });
  }

 private:
  c10::Device device_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] Engine* layerdiff_open_engine(const char* device) {
  return with_plain_errors([&] { return new TorchEngine(device); });
}

}  // namespace layerdiff
