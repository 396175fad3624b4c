// Chooses what a sketch holds whole, and what it only digests.
#include <ranges>
#include <unordered_set>
#include <utility>

#include "analyzer/contract/obligations.h"
#include "analyzer/formats/trace_tensors.h"
#include "analyzer/graph/foreign/runtime.h"
#include "analyzer/sketch/lines.h"
#include "analyzer/sketch/sketch.h"
#include "analyzer/tensor/digest.h"
#include "recorder/blob_store.h"
#include "recorder/error.h"
#include "recorder/parallel.h"
#include "recorder/sketch_file.h"

namespace layerdiff {
namespace {

bool is_learned(const Program& program, NodeId node) {
  const Parameter* parameter = program.parameter(node);
  return parameter != nullptr && !parameter->is_buffer;
}

// As against a buffer, which a port may well compute.
bool is_weight(const Program& program, const Operand& operand) {
  return is_learned(program, operand.node) ||
         (operand.is_weight && program.parameter(operand.node) == nullptr);
}

// Of a layer's result.
std::vector<NodeId> samples_of(const Program& program, StepId id) {
  const Run* run = program.run_of(id);
  Tensor sample = program.tensor(program.result(id));
  Geometry& geometry = sample.geometry;
  if (run == nullptr || run->inputs.empty() || geometry.shape.empty() || !program.steps[id].follows_layer)
    return {};
  const Shape& input = program.shape(run->inputs[0].node);
  const int64_t count = std::exchange(geometry.shape[0], 1);
  if (input.empty() || input[0] != count || count > kSketchedSamples) return {};
  std::vector<NodeId> samples;
  for (; std::ssize(samples) < count; geometry.offset += geometry.strides[0])
    samples.push_back(program.view(sample));
  return samples;
}

// What the steps give, and what they read that no step gave. A view of one of those needs no digest.
std::vector<NodeId> digested_tensors(const Program& program) {
  std::set<NodeId> found;
  std::map<SnapshotId, std::set<NodeId>> given;
  for (const StepId id : compared_steps(program, [](const Operand&) { return true; })) {
    found.insert(program.steps[id].outputs.begin(), program.steps[id].outputs.end());
    std::ranges::copy(samples_of(program, id), std::inserter(found, found.end()));
    for (const Operand& operand : program.steps[id].operands) {
      if (program.writes(operand.node).empty()) given[program.snapshot_id(operand.node)].insert(operand.node);
    }
  }
  for (const Parameter* parameter : program.parameters) {
    if (const auto read = given.find(parameter->tensor.snapshot); read != given.end())
      read->second.insert(program.view(parameter->tensor));
  }
  for (const auto& [snapshot, nodes] : given) {
    for (const NodeId node : nodes) {
      const auto holds_it = [&](NodeId other) {
        const Geometry &outer = program.geometry(other), &inner = program.geometry(node);
        return other != node && program.has_values(other) && covers(outer, inner) &&
               (!covers(inner, outer) || std::pair(outer.numel(), other) < std::pair(inner.numel(), node));
      };
      if (nodes.size() > kSearchLimit || std::ranges::none_of(nodes, holds_it)) found.insert(node);
    }
  }
  std::erase_if(found, [&](NodeId node) { return !program.has_values(node); });
  return {found.begin(), found.end()};
}

// What is worth its room, the most useful first: outputs, whatever no replay can give, and
// the biases and gains, which ports fold away.
std::vector<NodeId> wanted_whole(const Program& program) {
  std::set<std::tuple<int, uint64_t, NodeId>> ranked;
  const auto add = [&](int rank, NodeId node) {
    ranked.emplace(rank, program.geometry(node).span().size(), node);
  };
  for (const Run& run : program.runs | std::views::values) {
    for (const NamedNode& output : run.outputs) add(0, output.node);
  }
  for (const StepId id : compared_steps(program, [](const Operand& in) { return !in.is_weight; })) {
    const Step& step = program.steps[id];
    for (const Operand& operand : step.operands) {
      if (is_weight(program, operand)) {
        if (squeezed(program.shape(operand.node)).size() < 2) add(2, operand.node);
      } else if (program.writes(operand.node).empty()) {
        add(1, operand.node);
      }
    }
    for (const NodeId output : step.outputs) {
      const bool may_flip = step.follows_layer && !program.is_float(output);
      if (!step.is(Op::kReplayable) || step.is_random() || may_flip) add(1, output);
    }
  }
  const auto nodes = ranked | std::views::elements<2>;
  return {nodes.begin(), nodes.end()};
}

class ContentsPacker {
 public:
  ContentsPacker(const Program& program, SketchWriter& writer) : program_(program), writer_(writer) {
    for (const StoredSnapshot& snapshot : program.trace.snapshots) {
      for (const auto& [index, hash] : snapshot.pieces) {
        const uint64_t begin = std::min(snapshot.bytes, static_cast<uint64_t>(index) * kPieceBytes);
        sizes_[hash] = index == kPatchPiece ? snapshot.patch.dense_bytes()
                                            : std::min(kPieceBytes, snapshot.bytes - begin);
      }
    }
  }

  // Returns the bytes that it took, which are none if it would take more than `room`.
  uint64_t add(NodeId node, uint64_t room = UINT64_MAX) {
    std::unordered_set<Hash> added;
    std::vector<std::byte> frames, contents;
    for (const Hash& hash : program_.store().blocks(program_.tensor(node))) {
      if (held_.contains(hash) || !added.insert(hash).second) continue;
      contents.resize(sizes_.at(hash));
      program_.store().blobs().read(hash, contents);
      std::ranges::copy(writer_.frame_of(contents, program_.dtype(node)), std::back_inserter(frames));
      if (frames.size() > room) return 0;
    }
    held_.merge(added);
    packed_.insert(packed_.end(), frames.begin(), frames.end());
    return frames.size();
  }

  Bytes frames() const { return packed_; }

 private:
  const Program& program_;
  SketchWriter& writer_;
  std::unordered_map<Hash, uint64_t> sizes_;
  std::unordered_set<Hash> held_;
  std::vector<std::byte> packed_;
};

void require_whole(const Program& program) {
  if (const foreign::Runtime* runtime = foreign::runtime_of(program.trace))
    throw Error("a trace of " + std::string(runtime->name) +
                " cannot be made a sketch; make one of the PyTorch model's");
  if (!program.trace.incomplete.empty()) throw Error("the trace is truncated: " + program.trace.incomplete);
  if (const std::string damage = program.store().find_damage(); !damage.empty()) throw Error(damage);
}

// To as many weights as there is room for, those with the fewest first.
void add_lines(const Program& program, uint64_t room, std::vector<Digest>& digests) {
  std::multimap<size_t, Digest*> weights;
  for (Digest& digest : digests) {
    const size_t count = line_count(digest.tensor.geometry);
    if (count > 0 && program.writes(program.view(digest.tensor)).empty() && !digest.projections.empty())
      weights.emplace(count * sizeof(Line), &digest);
  }
  for (const auto& [bytes, digest] : weights) {
    if (bytes > room) break;
    room -= bytes;
    digest->lines = packed_lines(program.values(digest->tensor));
  }
}

void add_model(const Program& program, uint64_t room, SketchWriter& writer) {
  const std::vector<NodeId> nodes = digested_tensors(program);
  std::vector<Digest> digests(nodes.size());
  parallel_for(nodes.size(),
               [&](size_t i) { digests[i] = digest_of(program.store(), program.tensor(nodes[i])); });

  ContentsPacker packer(program, writer);
  for (const Run& run : program.runs | std::views::values) {
    for (const NamedNode& input : run.inputs) {
      // A cache is an input too, and is computed again.
      const StepId origin = program.origin(input.node);
      const bool is_state =
          origin != kNone && program.steps[origin].follows_layer && program.is_float(input.node);
      if (!is_state && !is_learned(program, input.node)) packer.add(input.node);
    }
  }
  for (const NodeId node : nodes) {
    if (program.snapshot(node).bytes <= kSketchedTinyBytes) packer.add(node);
  }
  for (const NodeId node : wanted_whole(program)) room -= room > 0 ? packer.add(node, room) : 0;
  add_lines(program, room, digests);
  writer.add_process(program.trace.directory, digests, packer.frames());
}

}  // namespace

std::vector<StepId> compared_steps(const Program& program,
                                   const std::function<bool(const Operand&)>& is_followed) {
  std::vector<bool> is_needed(program.steps.size());
  const auto need_writers = [&](NodeId node) {
    program.for_each_write(node, [&](Program::Write write) {
      is_needed[write.step] = true;
      return true;
    });
  };
  for (auto post_processing = post_processing_of(program); const auto& [number, run] : program.runs) {
    for (const StepId id : run.steps) is_needed[id] = true;
    for (const StepId id : post_processing[number]) is_needed[id] = true;
  }
  // A copy has no parents, and so counts as no post-processing.
  for (StepId id = 0; id < std::ssize(program.steps); ++id) {
    const StepId origin = program.origin(program.result(id));
    if (origin != kNone && is_needed[origin]) is_needed[id] = true;
  }
  std::vector<StepId> steps;
  for (auto id = static_cast<StepId>(program.steps.size()); id-- > 0;) {
    if (!is_needed[id]) continue;
    steps.push_back(id);
    for (const Operand& operand : program.steps[id].operands) {
      if (is_followed(operand)) need_writers(operand.node);
    }
  }
  std::ranges::reverse(steps);
  return steps;
}

std::vector<std::byte> make_sketch(const fs::path& trace) {
  const Programs programs = load_programs(trace);
  SketchWriter writer;
  for (const auto& program : programs) {
    require_whole(*program);
    add_model(*program, kSketchRoom / programs.size(), writer);
  }
  for (const auto& arrays : load_added_arrays(trace)) {
    require_whole(*arrays);
    ContentsPacker packer(*arrays, writer);
    for (const Parameter* array : arrays->parameters) packer.add(arrays->view(array->tensor));
    writer.add_process(arrays->trace.directory, {}, packer.frames());
  }
  return std::move(writer).finish();
}

}  // namespace layerdiff
