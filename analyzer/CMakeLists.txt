file(GLOB_RECURSE stages CONFIGURE_DEPENDS *.cpp)
list(FILTER stages EXCLUDE REGEX "/analyzer/(capi|cli|engine)/[^/]*$")
add_library(layerdiff_analyzer STATIC ${stages})
target_link_libraries(layerdiff_analyzer
  PUBLIC layerdiff_common layerdiff::fmt nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS}
  PRIVATE layerdiff::zip)
# One unit for each stage, since the standard headers take most of a small file's time, in the compiler and in
# clang-tidy. So the names in unnamed namespaces have to differ within a directory.
function(layerdiff_unit_per_stage target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${LAYERDIFF_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH directory)
    cmake_path(GET directory FILENAME stage)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${stage})
  endforeach()
endfunction()
layerdiff_unit_per_stage(layerdiff_analyzer)

include(render/page/EmbedPage.cmake)
embed_page("${CMAKE_CURRENT_BINARY_DIR}/embedded")
target_include_directories(layerdiff_analyzer PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/embedded")

file(GLOB commands CONFIGURE_DEPENDS cli/*.cpp)
add_executable(layerdiff ${commands})
target_link_libraries(layerdiff PRIVATE layerdiff_analyzer layerdiff::cli11 layerdiff::own_runtime)
set_target_properties(layerdiff PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin" UNITY_BUILD ${LAYERDIFF_UNITY} UNITY_BUILD_BATCH_SIZE 0)
install(TARGETS layerdiff RUNTIME DESTINATION bin)

add_subdirectory(capi)
