# For the tests' hosts. layerdiff itself needs neither ggml's headers nor its libraries.
set(LLAMA_CPP "" CACHE PATH "A prefix that has llama.cpp, with shared libraries")
set(OLDER_LLAMA_CPP "" CACHE PATH "The same of another release")
set(WHISPER_CPP "" CACHE PATH "The same of whisper.cpp")

function(link_ggml target prefix)
  target_include_directories(${target} SYSTEM PRIVATE "${prefix}/include")
  target_compile_options(${target} PRIVATE -O1)
  # conda's build needs the libstdc++ beside it.
  target_link_options(${target} PRIVATE "LINKER:-rpath,${prefix}/lib,--allow-shlib-undefined")
  foreach(library IN LISTS ARGN)
    target_link_libraries(${target} PRIVATE "${prefix}/lib/lib${library}.so")
  endforeach()
endfunction()
