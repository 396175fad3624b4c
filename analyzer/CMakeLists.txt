file(GLOB stages CONFIGURE_DEPENDS */*.cpp)
list(FILTER stages EXCLUDE REGEX "/analyzer/(cli|engine)/[^/]*$")
add_library(layerdiff_analyzer STATIC ${stages})
target_link_libraries(layerdiff_analyzer
  PUBLIC layerdiff_common layerdiff::fmt nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS}
  PRIVATE layerdiff::zip)
target_precompile_headers(layerdiff_analyzer PRIVATE
  <algorithm> <cmath> <deque> <filesystem> <functional> <list> <map> <memory> <mutex> <numeric> <optional> <ranges>
  <set> <span> <unordered_map> <unordered_set> <variant> <fmt/format.h> <fmt/ranges.h>)

include(html/EmbedPage.cmake)
embed_page("${CMAKE_CURRENT_BINARY_DIR}/embedded")
set_source_files_properties(html/html_report.cpp PROPERTIES INCLUDE_DIRECTORIES "${CMAKE_CURRENT_BINARY_DIR}/embedded")

file(GLOB commands CONFIGURE_DEPENDS cli/*.cpp)
add_executable(layerdiff ${commands})
target_link_libraries(layerdiff PRIVATE layerdiff_analyzer layerdiff::cli11 layerdiff::own_runtime)
set_target_properties(layerdiff PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
install(TARGETS layerdiff RUNTIME DESTINATION bin)

add_subdirectory(exchange/python)
