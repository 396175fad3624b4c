// The functions of the host's Python, found when they are first needed. Nothing here needs its headers.
#pragma once

#include <dlfcn.h>

#include <cstddef>

namespace layerdiff {

using Object = void*;
using Vectorcall = Object (*)(Object function, const Object* arguments, size_t count, Object keywords);
using ProfileFunction = int (*)(Object, Object frame, int event, Object argument);

template <typename Signature>
class PythonFunction {
 public:
  explicit PythonFunction(const char* name)
      : function_(reinterpret_cast<Signature*>(dlsym(RTLD_DEFAULT, name))) {}
  explicit operator bool() const { return function_ != nullptr; }
  Signature* address() const { return function_; }
  auto operator()(auto... arguments) const { return function_(arguments...); }

 private:
  Signature* function_;
};

// All but the first three need the GIL.
struct Interpreter {
  PythonFunction<int()> is_initialized{"Py_IsInitialized"};
  PythonFunction<void*()> thread_state{"PyGILState_GetThisThreadState"};
  PythonFunction<int()> take_gil{"PyGILState_Ensure"};
  PythonFunction<void(int)> release_gil{"PyGILState_Release"};

  PythonFunction<Object()> current_frame{"PyEval_GetFrame"};
  PythonFunction<Object(Object)> frame_code{"PyFrame_GetCode"}, frame_caller{"PyFrame_GetBack"};
  PythonFunction<int(Object)> frame_line{"PyFrame_GetLineNumber"};
  PythonFunction<int(Object)> frame_instruction{"PyFrame_GetLasti"};  // from 3.11
  PythonFunction<void(ProfileFunction, Object)> set_profile{"PyEval_SetProfile"};
  // From 3.11.
  PythonFunction<void(void*)> suspend_tracing{"PyThreadState_EnterTracing"},
      resume_tracing{"PyThreadState_LeaveTracing"};

  PythonFunction<void(Object)> retain{"Py_IncRef"}, release{"Py_DecRef"};
  PythonFunction<Object(Object)> type_of{"PyObject_Type"}, encode{"PyUnicode_EncodeFSDefault"};
  PythonFunction<Object(Object, Object)> attribute{"PyObject_GetAttr"}, dict_item{"PyDict_GetItem"};
  PythonFunction<Object(Object, const char*)> attribute_named{"PyObject_GetAttrString"};
  PythonFunction<const char*(Object)> chars{"PyBytes_AsString"};
  PythonFunction<int(Object)> is_true{"PyObject_IsTrue"};
  PythonFunction<Object(void*)> from_address{"PyLong_FromVoidPtr"};
  PythonFunction<void*(Object)> to_address{"PyLong_AsVoidPtr"};
  PythonFunction<long(Object)> to_long{"PyLong_AsLong"};
  PythonFunction<Object(ptrdiff_t)> new_tuple{"PyTuple_New"};
  PythonFunction<ptrdiff_t(Object)> tuple_size{"PyTuple_Size"};
  PythonFunction<int(Object, ptrdiff_t, Object)> set_tuple_item{"PyTuple_SetItem"};

  PythonFunction<Object(Object, ...)> call{"PyObject_CallFunctionObjArgs"};  // up to a null
  // From 3.12, and the plain way of calling a function before that.
  PythonFunction<void(Object, Vectorcall)> set_vectorcall{"PyFunction_SetVectorcall"};
  PythonFunction<Vectorcall(Object)> vectorcall_of{"PyVectorcall_Function"};
  PythonFunction<Object(Object, const Object*, size_t, Object)> run_function{"_PyFunction_Vectorcall"};

  PythonFunction<Object()> pending_error{"PyErr_Occurred"};
  PythonFunction<void()> clear_error{"PyErr_Clear"};
  PythonFunction<int(Object)> error_is{"PyErr_ExceptionMatches"};
  PythonFunction<void(Object*, Object*, Object*)> fetch_error{"PyErr_Fetch"};
  PythonFunction<void(Object, Object, Object)> restore_error{"PyErr_Restore"};
  PythonFunction<int(int (*)(void*), void*)> call_in_main_thread{"Py_AddPendingCall"};
  PythonFunction<int(unsigned long, Object)> raise_in_thread{"PyThreadState_SetAsyncExc"};
  PythonFunction<unsigned long()> thread_id{"PyThread_get_thread_ident"};
};

inline const Interpreter& python() {
  static const Interpreter functions;
  return functions;
}

}  // namespace layerdiff
