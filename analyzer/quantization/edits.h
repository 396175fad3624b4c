// What has to change in a program for it to round nothing.
#pragma once

#include "analyzer/quantization/opening.h"

namespace layerdiff {

struct Edits {
  std::set<StepId> removed;
  std::map<StepId, Tensor> copies;  // steps that now only hand this on
  std::map<std::pair<StepId, Tensor>, Tensor> operands;
  std::map<uint64_t, DType> widened;  // storages of levels, which now hold float32
  // They are made one at a time, when there is a program to take them.
  std::map<Tensor, std::function<Array()>> values;
  std::set<SnapshotId> in_other_units;
  std::set<StepId> exact_gelus;
  std::vector<Rounding> roundings;

  bool is_empty() const { return values.empty() && copies.empty(); }
  // If it holds integers or small floats.
  void widen(const Program& program, NodeId node) {
    const DType dtype = program.dtype(node);
    if (dtype != DType::kBool && (!is_inexact(dtype) || info(dtype).size == 1))
      widened.emplace(program.snapshot(node).storage, dtype);
  }
};

bool casts_to_float8(const Program& program, const Step& step);

// For the weights of `program` that are rounded forms of those of `other`.
void restore_weights(const Program& program, const Program& other, LazyEngine& engine, Edits& edits);

// The same for biases, gains and tables whose grid the trace states. It follows restore_weights().
void restore_small_weights(const Program& program, const Program& other, Edits& edits);

// For quantisers on plain tensors, and code that does the same by hand. It follows restore_weights().
void unround_activations(const OpenedProgram& opened, const Program& other, Edits& edits);

// A program of ggml's takes these in their place.
void restore_ggml_weights(const OpenedProgram& opened, const Program& other, Edits& edits);
void follow_exact_gelu(const Program& program, const Program& other, Edits& edits);
void check_ggml_kernels(const OpenedProgram& opened, LazyEngine& engine, UnroundedProgram& result);
Scheme scheme_of(const ggml::Format& format, Scheme::Time what);

}  // namespace layerdiff
