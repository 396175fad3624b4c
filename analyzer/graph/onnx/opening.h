// A trace of ONNX Runtime has the model's nodes. Every stage of a comparison sees ATen's steps in their
// place.
#pragma once

#include "recorder/reader.h"

namespace layerdiff::onnx {

// A setting that is on while float32 stands in for the model's float16.
constexpr const char* kStandsForHalves = "onnx.float16";

bool is_runtimes(const ProcessTrace& trace);

// Changes no other trace, nor one that is open already. A node that the table cannot express stays as it is.
// Any other is followed by its own record, with its attributes and results, which writes nothing.
ProcessTrace with_nodes_opened(ProcessTrace trace);

// That record, for the step at this event. Null for a step that is of no node.
const Operator* node_at(const ProcessTrace& trace, size_t event);
// The same if the step is all of the node's meaning.
const Operator* whole_node_at(const ProcessTrace& trace, size_t event);

// The event of the first step of the same node. In any other trace it is the one given.
size_t start_of_node(const ProcessTrace& trace, size_t event);

// Whether the node that the step belongs to states its result's scale.
bool states_scale(const ProcessTrace& trace, size_t event);

}  // namespace layerdiff::onnx
