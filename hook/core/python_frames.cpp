#include "hook/core/python_frames.h"

#include <atomic>
#include <unordered_map>

#include "common/one_of.h"
#include "hook/core/python_calls.h"

namespace layerdiff {
namespace {

// What runs below these is torch.compile at work, and no activation.
bool is_compiler_file(std::string_view path) {
  return is_one_of(path,
                   {"_dynamo/convert_frame.py", "_dynamo/output_graph.py", "_dynamo/symbolic_convert.py",
                    "_inductor/compile_fx.py", "_subclasses/fake_tensor.py", "_subclasses/meta_utils.py"});
}

Text text_attribute(Object object, const char* name) {
  Object value = python().attribute_named(object, name);
  Object bytes = value == nullptr ? nullptr : python().encode(value);
  Text text = to_text(bytes == nullptr ? "" : python().chars(bytes));
  python().clear_error();
  python().release(bytes);
  python().release(value);
  return text;
}

struct Code {
  bool is_compiler = false;
  SourceLine source;                        // no file for PyTorch's own
  std::unordered_map<int, uint32_t> lines;  // by instruction; the interpreter searches a table for each

  uint32_t line_of(Object frame) {
    if (!python().frame_instruction) return python().frame_line(frame);
    const auto [known, is_new] = lines.try_emplace(python().frame_instruction(frame));
    if (is_new) known->second = python().frame_line(frame);
    return known->second;
  }
};

// It is used under the GIL.
struct CodeTable {
  std::string torch_directory;
  std::unordered_map<Object, Code> code_objects;  // retained

  Code& of(Object frame) {
    Object code = python().frame_code(frame);
    const auto [known, is_new] = code_objects.try_emplace(code);
    if (!is_new) {
      python().release(code);
      return known->second;
    }
    Text file = text_attribute(code, "co_filename");
    known->second.source.function = text_attribute(code, "co_name");
    if (view_of(file).starts_with(torch_directory)) {
      known->second.is_compiler = is_compiler_file(view_of(file).substr(torch_directory.size()));
    } else {
      known->second.source.file = std::move(file);
    }
    return known->second;
  }

  PythonCaller caller_of_operator() {
    const Interpreter& interpreter = python();
    PythonCaller result;
    SourceStack& lines = result.stack;
    Object frame = interpreter.current_frame();
    interpreter.retain(frame);
    for (size_t found = 0; frame != nullptr;) {
      Code& code = of(frame);
      if (!code.source.file.empty()) lines[found++] = {&code.source, code.line_of(frame)};
      result.housekeeping = code.is_compiler;
      if (found == lines.size() || result.housekeeping) break;
      Object caller = interpreter.frame_caller(frame);
      interpreter.release(frame);
      frame = caller;
    }
    interpreter.release(frame);
    return result;
  }
};

std::atomic<CodeTable*> code_table{nullptr};

}  // namespace

void watch_python_frames(std::string torch_directory) {
  code_table = new CodeTable{std::move(torch_directory)};  // never deleted: operators may run during exit
}

std::optional<PythonCaller> python_caller(bool inside_module_call) {
  CodeTable* table = code_table.load();
  if (table == nullptr || python().is_initialized() == 0 || python().thread_state() == nullptr)
    return std::nullopt;
  const int gil = python().take_gil();
  PythonCaller caller;
  if (python().pending_error() == nullptr) {
    caller.housekeeping = !inside_module_call && place_operator_outside_run();
    if (!caller.housekeeping) caller = table->caller_of_operator();
  }
  python().release_gil(gil);
  return caller;
}

bool runs_forward(Object frame) { return view_of(code_table.load()->of(frame).source.function) == "forward"; }

}  // namespace layerdiff
