// The records of a process's event stream. docs/format.md specifies them; fields are only ever appended.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "recorder/geometry.h"
#include "recorder/hash.h"
#include "recorder/value_kind.h"

namespace layerdiff {

constexpr int kFormatVersion = 2;

// A storage is stored, and deduplicated, in pieces of this size.
constexpr uint64_t kPieceBytes = uint64_t{1} << 20;
constexpr uint64_t piece_count(uint64_t bytes) { return (bytes + kPieceBytes - 1) / kPieceBytes; }

// Schemas, sites, modules and snapshots are numbered from 1 in stream order; 0 is "none".
using SchemaId = uint32_t;
using SiteId = uint32_t;
using ModuleId = uint32_t;
using SnapshotId = uint32_t;
constexpr int64_t kNoRun = -1;

struct Tensor {
  SnapshotId snapshot = 0;
  Geometry geometry;
  bool conjugated = false;  // lazily: the storage holds the values before it
  bool negated = false;
  auto operator<=>(const Tensor&) const = default;
  void fields(auto& visit) { visit(snapshot, geometry, conjugated, negated); }
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
  void fields(auto& visit) { visit(name, tensor); }
};

struct Value {
  ValueKind kind = ValueKind::kNone;
  int64_t integer = 0;
  double real = 0;
  double imaginary = 0;
  std::string text;
  Tensor tensor;
  std::vector<Value> items;

  bool operator==(const Value&) const = default;
  void fields(auto& visit) {
    using enum ValueKind;
    visit(kind);
    if (kind == kBool || kind == kInt) visit(integer);
    if (kind == kFloat || kind == kComplex) visit(real);
    if (kind == kComplex) visit(imaginary);
    if (kind == kString || kind == kOpaque) visit(text);
    if (kind == kTensor) visit(tensor);
    if (kind == kList) visit(items);
  }
};

void for_each_tensor(const Value& value, const auto& visit) {
  if (value.kind == ValueKind::kTensor) visit(value.tensor);
  for (const Value& item : value.items) for_each_tensor(item, visit);
}

struct Property {
  std::string key;
  std::string value;
  bool operator==(const Property&) const = default;
  void fields(auto& visit) { visit(key, value); }
};

// What changes numerics, from here on in the stream.
struct Settings {
  std::vector<Property> values;
  void fields(auto& visit) { visit(values); }
};

struct SchemaArgument {
  std::string name;
  bool read = false;  // the result depends on the values, and not only on the shape
  bool written = false;
  void fields(auto& visit) { visit(name, read, written); }
};

struct Schema {
  std::string name;
  std::string overload;
  std::vector<SchemaArgument> arguments;
  void fields(auto& visit) { visit(name, overload, arguments); }
};

// One frame of a call stack: a source line, or an address in the binary that `file` names.
struct Site {
  SiteId caller = 0;
  std::string file;
  std::string function;
  uint32_t line = 0;
  uint64_t address = 0;
  void fields(auto& visit) { visit(caller, file, function, line, address); }
};

struct Module {
  ModuleId parent = 0;
  std::string name;  // dotted, from the root
  std::string type;
  void fields(auto& visit) { visit(parent, name, type); }
};

struct Parameter {
  ModuleId module = 0;
  std::string name;
  bool is_buffer = false;
  Tensor tensor;
  void fields(auto& visit) { visit(module, name, is_buffer, tensor); }
};

enum class SnapshotOrigin : uint8_t { kFirstSeen, kOperator, kHostWrite };

// A storage's contents between two writes. It inherits from `base` all but the replaced pieces and the patch.
struct Snapshot {
  uint64_t storage = 0;
  uint64_t bytes = 0;
  std::string device;
  SnapshotOrigin origin = SnapshotOrigin::kFirstSeen;
  bool borrowed = false;
  SnapshotId base = 0;
  uint64_t replaced_begin = 0;
  uint64_t replaced_end = 0;
  bool patched = false;
  Geometry patch;
  void fields(auto& visit) {
    visit(storage, bytes, device, origin, borrowed, base, replaced_begin, replaced_end, patched);
    if (patched) visit(patch);
  }
};

constexpr int64_t kPatchPiece = -1;

struct Piece {
  SnapshotId snapshot = 0;
  int64_t index = 0;
  Hash hash;
  void fields(auto& visit) { visit(snapshot, index, hash); }
};

struct Blob {
  Hash hash;
  uint32_t chunk = 0;
  uint64_t offset = 0;
  void fields(auto& visit) { visit(hash, chunk, offset); }
};

// Where in the program something happened.
struct Scope {
  uint32_t thread = 0;
  int64_t run = kNoRun;
  ModuleId module = 0;
  uint64_t call = 0;  // tells consecutive calls of `module` apart; 0 if the hook cannot
  SiteId site = 0;
  void fields(auto& visit) { visit(thread, run, module, call, site); }
};

// The last field of a record, which is left out where it has its default value.
template <typename T>
struct Trailing : T {
  using Kept = T;
};

// What autograd saw of an operator that ran with gradients enabled.
struct Tracking {
  uint64_t sequence = 0;  // 1 + the number of the first autograd node that it makes, if it makes any
  uint64_t operands = 0;  // a bit for each tensor argument that requires a gradient; the last is for the rest

  static uint64_t bit(size_t tensor) { return uint64_t{1} << std::min<size_t>(tensor, 63); }
  bool operator==(const Tracking&) const = default;
  void fields(auto& visit) { visit(sequence, operands); }
};

struct Operator {
  SchemaId schema = 0;
  Scope scope;
  bool threw = false;
  std::vector<Value> arguments;
  std::vector<Value> results;
  std::vector<Tensor> written;  // every tensor that got new values, returned or not
  Trailing<Tracking> tracking;
  void fields(auto& visit) { visit(schema, scope, threw, arguments, results, written, tracking); }
};

struct Enter {
  Scope scope;
  std::string method;
  std::vector<NamedTensor> inputs;
  void fields(auto& visit) { visit(scope, method, inputs); }
};

enum class Outcome : uint8_t { kReturned, kOutputsUnseen, kThrew, kNotACall };

struct Leave {
  uint64_t call = 0;
  Outcome outcome = Outcome::kReturned;
  std::vector<NamedTensor> outputs;
  void fields(auto& visit) { visit(call, outcome, outputs); }
};

enum class AccessKind : uint8_t { kWrap, kPointer };

// The program wrapped its own memory in a tensor, or took a typed pointer into one.
struct RawAccess {
  AccessKind kind = AccessKind::kWrap;
  Scope scope;
  Tensor tensor;
  void fields(auto& visit) { visit(kind, scope, tensor); }
};

// Something that the hook could not see.
struct Note {
  std::string text;
  void fields(auto& visit) { visit(text); }
};

constexpr const char* kUnfinished = "the program is still running, or ended before the trace was finished";

// The last one counts.
struct End {
  std::string stopped_early;  // the reason; empty when the recording is whole
  void fields(auto& visit) { visit(stopped_early); }
};

// Something that a call returns, whose value the hook could not read. It precedes the call's Leave.
struct Unread {
  uint64_t call = 0;
  std::string name;
  std::string type;

  void fields(auto& visit) { visit(call, name, type); }
};

// What a sketch knows of a tensor whose values it lacks. No trace has one.
struct Digest {
  Tensor tensor;
  Hash elements;  // in logical order
  double sum = 0, magnitude = 0, squares = 0;
  std::vector<double> projections;  // none if a value is NaN, Inf or a mask's
  std::string lines;  // of a weight: two float32 for each row, and then for each column of a matrix
  void fields(auto& visit) { visit(tensor, elements, sum, magnitude, squares, projections, lines); }
};

// Autograd starts to run one of its nodes.
struct Backward {
  uint32_t thread = 0;
  std::string function;
  uint64_t sequence = 0;               // counted as in Tracking; 0 if no operator made the node
  std::vector<NamedTensor> gradients;  // of that operator's results
  void fields(auto& visit) { visit(thread, function, sequence, gradients); }
};

// An operator of the backward pass. It belongs to the latest Backward of its thread.
struct Derivative {
  Operator op;
  void fields(auto& visit) { visit(op); }
};

// Autograd has added to a leaf's gradient.
struct Gradient {
  Tensor parameter;
  Tensor gradient;  // the sum so far
  void fields(auto& visit) { visit(parameter, gradient); }
};

// How a quantised tensor holds its values: each is (level - zero point) * scale.
struct Quantization {
  Tensor tensor;
  int64_t lowest = 0, highest = 0;  // of the levels
  int64_t axis = -1;                // along which the two lists run; -1 if each has one item
  std::vector<double> scales, zero_points;
  void fields(auto& visit) { visit(tensor, lowest, highest, axis, scales, zero_points); }
};

// A record's tag is its index here.
using Record =
    std::variant<Property, Settings, Schema, Site, Module, Parameter, Snapshot, Piece, Blob, Operator, Enter,
                 Leave, RawAccess, Note, End, Unread, Digest, Backward, Derivative, Gradient, Quantization>;

// Walks a record's fields.
struct TensorVisitor {
  std::function<void(Tensor&)> visit;

  void operator()(auto&... fields) const { (walk(fields), ...); }
  void walk(Tensor& tensor) const { visit(tensor); }
  template <typename T>
  void walk(std::vector<T>& items) const {
    for (T& item : items) walk(item);
  }
  void walk(auto& field) const {
    if constexpr (requires { field.fields(*this); }) field.fields(*this);
  }
};

}  // namespace layerdiff
