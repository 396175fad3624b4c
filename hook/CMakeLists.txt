# The shim must pull nothing but libc into its host.
add_library(layerdiff_shim SHARED shim/attach.cpp shim/direct_products.cpp shim/interposers.cpp shim/leaving.cpp
  shim/ggml.cpp shim/lookup.cpp shim/onnx_runtime.cpp)
# Its dlsym must end in a jump in every kind of build, and runs before a sanitizer is ready.
set_source_files_properties(shim/ggml.cpp shim/lookup.cpp shim/onnx_runtime.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-foptimize-sibling-calls;-fno-builtin;-fno-sanitize=all")
target_link_libraries(layerdiff_shim PRIVATE layerdiff_options ${CMAKE_DL_LIBS})
target_compile_options(layerdiff_shim PRIVATE -fno-exceptions -fno-rtti -fasynchronous-unwind-tables)
target_link_options(layerdiff_shim PRIVATE LINKER:-z,defs,--as-needed)
set_target_properties(layerdiff_shim PROPERTIES
  OUTPUT_NAME layerdiff LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

add_library(layerdiff_capture STATIC
  core/attribution.cpp core/elf_symbols.cpp core/module_table.cpp core/native_stack.cpp
  core/nn_inspection.cpp core/nn_registry.cpp core/operator_traits.cpp core/recording.cpp
  core/recording_operators.cpp core/safe_memory.cpp core/sites.cpp core/staging.cpp core/storage_tracker.cpp
  core/storage_tracker_device.cpp core/thread_state.cpp)
target_link_libraries(layerdiff_capture PUBLIC layerdiff_common)

add_library(layerdiff_core MODULE
  core/backend_loader.cpp core/compiled_model.cpp core/hook.cpp core/identity.cpp core/observer.cpp
  core/preload.cpp core/python_api.cpp core/python_calls.cpp core/python_frames.cpp)
target_link_libraries(layerdiff_core PRIVATE layerdiff_capture ${CMAKE_DL_LIBS})
target_link_options(layerdiff_core PRIVATE
  LINKER:-z,defs "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/core/exports.map")
set_target_properties(layerdiff_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${LAYERDIFF_HOME}")

set_target_properties(layerdiff_capture layerdiff_core PROPERTIES
  UNITY_BUILD ${LAYERDIFF_UNITY} UNITY_BUILD_BATCH_SIZE 0)

install(TARGETS layerdiff_shim LIBRARY DESTINATION lib)
install(TARGETS layerdiff_core LIBRARY DESTINATION lib/layerdiff)

add_library(layerdiff_calls STATIC calls/call_trace.cpp core/identity.cpp)
target_link_libraries(layerdiff_calls PUBLIC layerdiff_common)
set_target_properties(layerdiff_calls PROPERTIES UNITY_BUILD ${LAYERDIFF_UNITY} UNITY_BUILD_BATCH_SIZE 0)

add_subdirectory(ggml)
if(Protobuf_FOUND)
  add_subdirectory(onnx)
endif()
