file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(LINUX AND NOT ANYWEIGHTS_POSIX)
  list(FILTER sources EXCLUDE REGEX "/io/system/posix.cpp$")
else()
  list(FILTER sources EXCLUDE REGEX "/io/system/linux.cpp$")
endif()
file(GLOB page_files CONFIGURE_DEPENDS report/page/*)
add_custom_command(OUTPUT page_files.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/report/page -DOUTPUT=page_files.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${page_files} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
add_library(anyweights STATIC ${sources} page_files.cpp)
add_library(anyweights::anyweights ALIAS anyweights)

# Most of the cost of a small file is its headers, so each folder is compiled as one unit.
set_target_properties(anyweights PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  cmake_path(RELATIVE_PATH source OUTPUT_VARIABLE folder)
  cmake_path(GET folder PARENT_PATH folder)
  string(MAKE_C_IDENTIFIER ${folder} group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()

if(ANYWEIGHTS_UNITY AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_precompile_headers(anyweights PRIVATE
    <algorithm> <array> <charconv> <cmath> <deque> <functional> <map> <memory> <mutex> <numeric>
    <optional> <ranges> <set> <span> <string> <unordered_map> <unordered_set> <variant> <vector>
    <fmt/format.h>)
endif()

target_compile_features(anyweights PUBLIC cxx_std_20)
target_include_directories(anyweights PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(anyweights PRIVATE .)
target_link_libraries(anyweights PRIVATE
  Threads::Threads fmt::fmt simdjson::simdjson ZLIB::ZLIB OpenSSL::Crypto
  anyweights::isal anyweights::bz2 anyweights::lzma anyweights::lz4 anyweights::snappy
  anyweights::zstd anyweights::re2 anyweights::yaml anyweights::xml ${CMAKE_DL_LIBS})

target_include_directories(anyweights SYSTEM PRIVATE
  ${ANYWEIGHTS_CURL_INCLUDE} ${ANYWEIGHTS_RAPIDJSON_INCLUDE})
set_source_files_properties(formats/format.cpp PROPERTIES
  COMPILE_DEFINITIONS ANYWEIGHTS_VERSION="${PROJECT_VERSION}")

# Kernels, like any file with options of its own, are compiled alone.
# They are vectorized in every build type. They must not fuse a multiply with an add, or their
# results would differ between CPUs; and they look at no floating-point flags.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cpp)
set_source_files_properties(${kernels} PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-trapping-math;-fno-math-errno;-Wno-psabi")

# For the tests, fuzzers and benchmarks, which may also use the headers under src/.
add_library(anyweights_internal INTERFACE)
target_include_directories(anyweights_internal INTERFACE .)
target_link_libraries(anyweights_internal INTERFACE anyweights fmt::fmt)
