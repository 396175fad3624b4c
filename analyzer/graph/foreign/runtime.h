// A trace of another runtime than LibTorch has that runtime's nodes. Every stage of a comparison sees ATen's
// steps in their place.
#pragma once

#include "recorder/reader.h"

namespace layerdiff::foreign {

struct Runtime {
  const char* name;
  const char* model;     // what it runs, with an article
  const char* property;  // of its traces, which has its release
  void (*open_nodes)(ProcessTrace&);
  // An optimiser has folded constants and norms, and put in casts of its own.
  bool is_optimised = false;
};

// Null for LibTorch.
const Runtime* runtime_of(const ProcessTrace& trace);

inline bool is_optimised(const ProcessTrace& trace) {
  return runtime_of(trace) != nullptr && runtime_of(trace)->is_optimised;
}

// Changes no other trace, nor one that is open already. A node that the table cannot express stays as it is.
// Any other is followed by its own record, with its attributes and results, which writes nothing.
ProcessTrace with_nodes_opened(ProcessTrace trace);

// That record, for the step at this event. Null for a step that is of no node.
const Operator* node_at(const ProcessTrace& trace, size_t event);
// The same if the step is all of the node's meaning.
const Operator* whole_node_at(const ProcessTrace& trace, size_t event);

// The event of the first step of the same node. In any other trace it is the one given.
size_t start_of_node(const ProcessTrace& trace, size_t event);

}  // namespace layerdiff::foreign
