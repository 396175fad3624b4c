#include "hook/core/python_frames.h"

#include <dlfcn.h>

#include <atomic>
#include <unordered_map>

#include "common/one_of.h"

namespace layerdiff {
namespace {

using Object = void*;

// What runs below these is torch.compile at work, and no activation.
bool is_compiler_file(std::string_view path) {
  return is_one_of(path,
                   {"_dynamo/convert_frame.py", "_dynamo/output_graph.py", "_dynamo/symbolic_convert.py",
                    "_inductor/compile_fx.py", "_subclasses/fake_tensor.py", "_subclasses/meta_utils.py"});
}

struct Code {
  bool is_compiler = false;
  SourceLine source;                        // no file for PyTorch's own
  std::unordered_map<int, uint32_t> lines;  // by instruction; the interpreter searches a table for each
};

template <typename Signature>
Signature* python_symbol(const char* name) {
  return reinterpret_cast<Signature*>(dlsym(RTLD_DEFAULT, name));
}

// All of it is used under the GIL, except thread_state and is_initialized.
struct Interpreter {
  int (*is_initialized)() = python_symbol<int()>("Py_IsInitialized");
  void* (*thread_state)() = python_symbol<void*()>("PyGILState_GetThisThreadState");
  int (*take_gil)() = python_symbol<int()>("PyGILState_Ensure");
  void (*release_gil)(int) = python_symbol<void(int)>("PyGILState_Release");
  Object (*current_frame)() = python_symbol<Object()>("PyEval_GetFrame");
  Object (*frame_code)(Object) = python_symbol<Object(Object)>("PyFrame_GetCode");
  Object (*frame_caller)(Object) = python_symbol<Object(Object)>("PyFrame_GetBack");
  int (*frame_line)(Object) = python_symbol<int(Object)>("PyFrame_GetLineNumber");
  int (*frame_instruction)(Object) = python_symbol<int(Object)>("PyFrame_GetLasti");  // from Python 3.11
  Object (*attribute)(Object,
                      const char*) = python_symbol<Object(Object, const char*)>("PyObject_GetAttrString");
  Object (*encode)(Object) = python_symbol<Object(Object)>("PyUnicode_EncodeFSDefault");
  const char* (*chars)(Object) = python_symbol<const char*(Object)>("PyBytes_AsString");
  Object (*call)(Object, Object) = python_symbol<Object(Object, Object)>("PyObject_CallObject");
  int (*is_true)(Object) = python_symbol<int(Object)>("PyObject_IsTrue");
  void (*retain)(Object) = python_symbol<void(Object)>("Py_IncRef");
  void (*release)(Object) = python_symbol<void(Object)>("Py_DecRef");
  Object (*pending_error)() = python_symbol<Object()>("PyErr_Occurred");
  void (*clear_error)() = python_symbol<void()>("PyErr_Clear");
  int (*raise_later)(unsigned long,
                     Object) = python_symbol<int(unsigned long, Object)>("PyThreadState_SetAsyncExc");
  unsigned long (*thread_id)() = python_symbol<unsigned long()>("PyThread_get_thread_ident");

  Object on_unscoped_operator = nullptr;
  std::string torch_directory;
  std::unordered_map<Object, Code> code_objects;  // retained

  Text text_attribute(Object object, const char* name) const {
    Object value = attribute(object, name);
    Object bytes = value == nullptr ? nullptr : encode(value);
    Text text = to_text(bytes == nullptr ? "" : chars(bytes));
    clear_error();
    release(bytes);
    release(value);
    return text;
  }

  Code& describe_code(Object frame) {
    Object code = frame_code(frame);
    const auto [known, is_new] = code_objects.try_emplace(code);
    if (is_new) {
      Text file = text_attribute(code, "co_filename");
      if (!view_of(file).starts_with(torch_directory)) {
        known->second.source = {std::move(file), text_attribute(code, "co_name")};
      } else {
        known->second.is_compiler = is_compiler_file(view_of(file).substr(torch_directory.size()));
      }
    } else {
      release(code);
    }
    return known->second;
  }

  uint32_t line_of(Object frame, Code& code) const {
    if (frame_instruction == nullptr) return frame_line(frame);
    const auto [known, is_new] = code.lines.try_emplace(frame_instruction(frame));
    if (is_new) known->second = frame_line(frame);
    return known->second;
  }

  PythonCaller caller_of_operator() {
    PythonCaller result;
    SourceStack& lines = result.stack;
    Object frame = current_frame();
    retain(frame);
    for (size_t found = 0; frame != nullptr;) {
      Code& code = describe_code(frame);
      if (!code.source.file.empty()) lines[found++] = {&code.source, line_of(frame, code)};
      result.housekeeping = code.is_compiler;
      if (found == lines.size() || result.housekeeping) break;
      Object caller = frame_caller(frame);
      release(frame);
      frame = caller;
    }
    release(frame);
    return result;
  }

  bool is_housekeeping() const {
    Object result = call(on_unscoped_operator, nullptr);
    if (result == nullptr) {
      // The callable catches its own errors, so this came from a signal handler and belongs to the program.
      raise_later(thread_id(), pending_error());
      clear_error();
      return false;
    }
    const bool housekeeping = is_true(result) == 1;
    release(result);
    return housekeeping;
  }
};

std::atomic<Interpreter*> interpreter{nullptr};

}  // namespace

void watch_python_frames(void* on_unscoped_operator, std::string torch_directory) {
  auto* python = new Interpreter;  // never deleted: operators may run during exit
  python->on_unscoped_operator = on_unscoped_operator;
  python->torch_directory = std::move(torch_directory);
  interpreter = python;
}

std::optional<PythonCaller> python_caller(bool inside_module_call) {
  Interpreter* python = interpreter.load();
  if (python == nullptr || python->is_initialized() == 0 || python->thread_state() == nullptr)
    return std::nullopt;
  const int gil = python->take_gil();
  PythonCaller caller;
  if (python->pending_error() == nullptr) {
    caller.housekeeping = !inside_module_call && python->is_housekeeping();
    if (!caller.housekeeping) caller = python->caller_of_operator();
  }
  python->release_gil(gil);
  return caller;
}

}  // namespace layerdiff
