// Named tensors from a trace, a tensor file or a directory of such files. Values are read on demand.
#pragma once

#include <functional>
#include <optional>

#include "analyzer/tensor/array.h"

namespace layerdiff {

// Something that a reader took for granted or passed over.
struct FileNote {
  enum Kind : uint8_t { kHeaderLine, kShapeLine, kNoTensor, kCallNotMade, kSkippedFiles } kind;
  size_t line = 0;
  Names names;  // of the function, or the files
  std::string path;
};

struct TensorData {
  Array array;
  // False for plain text, whose shape says only how the values were put on lines.
  bool has_shape = true;
  // For text: how far each real number may be from the one that was printed.
  std::vector<double> print_error;
  std::vector<FileNote> notes;
  std::optional<DType> printed_dtype;  // if a printout says that its values are of a narrow float
};

struct StoredTensor {
  std::string name;
  std::function<TensorData()> read;  // throws Error
  std::optional<Geometry> geometry;  // where it is known without reading
  std::string device;
  std::string alias;            // with the name of the file that holds it, in a directory
  bool is_unnamed = false;      // alone in the one file that was given
  std::string type;             // in a trace: the module's, or "parameter", "buffer" or "array"
  std::optional<int64_t> run;   // for the inputs and module outputs of a trace
  std::optional<int64_t> rank;  // of the process that recorded it
  bool has_values = true;       // false if a recording left them out
  bool is_readable = true;      // false for a kind, such as sparse, for which read() only gives the reason
  int node = -1;                // in its program
};

struct TensorSet {
  std::vector<StoredTensor> tensors;  // in the order of execution, or of the files
  bool is_recording = false;          // of a program, which holds far more than anyone would dump
  std::vector<FileNote> notes;
  Names truncations;  // why the records of a process end early

  Names names() const;
  // With "#2", "#3" and so on after a name that comes again.
  Names distinct_names() const;
};

// True for a file, a directory of files, and a trace that has added arrays and no operators.
bool holds_tensor_files(const fs::path& path);

// Takes a trace too. Throws Error, with the cause, unless there is at least one tensor.
TensorSet open_tensors(const fs::path& path);

}  // namespace layerdiff
