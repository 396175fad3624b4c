#include "analyzer/sketch/sketch.h"

#include <unistd.h>

#include <fstream>

#include <fmt/format.h>

#include "analyzer/cli/commands.h"
#include "analyzer/system/terminal.h"
#include "recorder/directory.h"
#include "recorder/error.h"
#include "recorder/file.h"
#include "recorder/sketch_file.h"

namespace layerdiff {
namespace {

// Renamed into place, so that a full disk leaves the earlier sketch as it was.
void replace_file(const fs::path& path, Bytes contents) {
  const fs::path target = fs::weakly_canonical(fs::absolute(path)),
                 partial = fmt::format("{}.{}.partial", target.string(), ::getpid());
  std::error_code failure;
  fs::create_directories(target.parent_path(), failure);
  std::ofstream file(partial, std::ios::binary);
  file.write(reinterpret_cast<const char*>(contents.data()), std::ssize(contents));
  file.close();
  if (file && ::rename(partial.c_str(), target.c_str()) == 0) return;
  const int reason = errno;
  fs::remove(partial, failure);
  errno = reason;
  fail("write", path);
}

struct SketchCommand : Command {
  fs::path trace, output;

  Usage usage() override {
    return {"sketch",
            "Reduce a reference's trace to one small file that compare takes in its place",
            {{"trace", &trace, "The trace of the reference", "TRACE", true},
             {"-o,--output", &output, "The sketch to write, or to replace", "FILE", true}},
            "Example:\n  layerdiff sketch ref -o ref.sketch\n  layerdiff compare ref.sketch port"};
  }

  int operator()() const override {
    if (!output.has_filename() || (fs::exists(output) && !fs::is_regular_file(output)))
      throw Error("-o needs the name of a file, and '" + output.string() + "' is none");
    if (fs::exists(output) && !fs::is_empty(output) && !is_sketch(output))
      throw Error(output.string() + " exists and is no sketch; remove it or choose another name");
    if (is_sketch(trace)) throw Error(trace.string() + " is a sketch already");
    const std::vector<std::byte> sketch = make_sketch(trace);
    replace_file(output, sketch);
    tell(fmt::format("wrote {} ({} kB)", output.string(), (sketch.size() + 999) / 1000));
    return 0;
  }
};

}  // namespace

std::unique_ptr<Command> sketch_command() { return std::make_unique<SketchCommand>(); }

}  // namespace layerdiff
