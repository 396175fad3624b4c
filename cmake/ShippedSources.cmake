# What an installation carries as source: the Python package, and the code that is compiled for each LibTorch.
file(GLOB libtorch_bound RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS hook/backend/* analyzer/engine/*)
list(APPEND libtorch_bound
  hook/backend_api.h analyzer/engine_api.h recorder/dtype.h recorder/geometry.h recorder/value_kind.h)

# The cache is keyed by these sources, so that another release never loads what this one built.
set(all_hashes "")
foreach(source ${libtorch_bound})
  configure_file("${source}" "${LAYERDIFF_HOME}/src/${source}" COPYONLY)
  file(SHA256 "${PROJECT_SOURCE_DIR}/${source}" hash)
  string(APPEND all_hashes "${hash}")
endforeach()
string(SHA256 LAYERDIFF_SOURCE_ID "${all_hashes}")
string(SUBSTRING "${LAYERDIFF_SOURCE_ID}" 0 16 LAYERDIFF_SOURCE_ID)

file(GLOB_RECURSE python_sources RELATIVE "${PROJECT_SOURCE_DIR}/scripts" CONFIGURE_DEPENDS
     scripts/layerdiff/*.py)
# The copy of a module that has moved would still be imported, and installed.
file(GLOB_RECURSE copies RELATIVE "${LAYERDIFF_HOME}/python" "${LAYERDIFF_HOME}/python/*.py")
foreach(copy ${copies})
  if(NOT copy IN_LIST python_sources)
    file(REMOVE "${LAYERDIFF_HOME}/python/${copy}")
  endif()
endforeach()
foreach(source ${python_sources})
  configure_file("scripts/${source}" "${LAYERDIFF_HOME}/python/${source}" COPYONLY)
endforeach()

install(DIRECTORY "${LAYERDIFF_HOME}/src" DESTINATION lib/layerdiff)
if(NOT SKBUILD)  # a wheel has the package at its top
  install(DIRECTORY "${LAYERDIFF_HOME}/python" DESTINATION lib/layerdiff PATTERN __pycache__ EXCLUDE)
endif()
