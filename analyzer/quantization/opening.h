// Writes a program's quantised operators out as ATen's, which leaves their rounding in the values alone.
#pragma once

#include "analyzer/graph/ggml/kernels.h"
#include "analyzer/quantization/unrounding.h"

namespace layerdiff {

struct OpenedProgram {
  // One recorded operator that rounds, or whose steps have yet to be run.
  struct Kernel {
    size_t first_event = 0, end_event = 0;
    bool is_given_scale = false, rounds_input = false, gives_levels = false;
  };

  std::shared_ptr<Program> program;
  std::vector<Kernel> kernels;
  ggml::Roundings ggml{program->trace};  // in their place

  std::vector<StepId> steps_of(const Kernel& kernel) const;
};

// The same program if it has no such operator.
OpenedProgram open_quantized(const std::shared_ptr<Program>& program);

// A program made of an edited copy of this one's trace.
std::shared_ptr<Program> rebuilt(const Program& original, ProcessTrace edited);

SchemaId add_schema(ProcessTrace& trace, const Schema& schema);

// Empty unless the tensor was recorded as a quantised one.
std::optional<Grid> recorded_grid(const Program& program, const Tensor& tensor);

// The kernels' roundings, each with a mistake if its result is not what its steps give on its own inputs.
std::vector<Rounding> kernel_roundings(const OpenedProgram& opened, LazyEngine& engine);

}  // namespace layerdiff
