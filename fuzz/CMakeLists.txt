# A project of its own, because it builds the library in a way that nothing else may use: with
# coverage counters, and blind to checksums.
cmake_minimum_required(VERSION 3.25)
project(anyweights_fuzz LANGUAGES CXX)

set(CMAKE_BUILD_TYPE Fuzz)
set(CMAKE_CXX_FLAGS_FUZZ "-O1 -g1 -fno-omit-frame-pointer -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION")
set(ANYWEIGHTS_SANITIZE ON CACHE BOOL "" FORCE)
include(../cmake/ccache.cmake)
add_subdirectory(.. library EXCLUDE_FROM_ALL)

target_compile_options(anyweights PRIVATE -fsanitize=fuzzer-no-link)
set_source_files_properties(../src/codecs/json.cpp ../src/codecs/json_editing.cpp
  TARGET_DIRECTORY anyweights PROPERTIES
  COMPILE_OPTIONS -fsanitize-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/ignored.txt)

# Counters in the kernels would only reward inputs for being long.
file(GLOB kernels CONFIGURE_DEPENDS ../src/kernels/*.cpp)
set_source_files_properties(${kernels} TARGET_DIRECTORY anyweights PROPERTIES
  COMPILE_OPTIONS "-fno-sanitize=fuzzer-no-link;-ffp-contract=off;-Wno-psabi")

add_executable(anyweights_fuzz main.cpp targets.cpp models.cpp jobs.cpp families.cpp codecs.cpp)
target_compile_features(anyweights_fuzz PRIVATE cxx_std_20)
target_compile_definitions(anyweights_fuzz PRIVATE _GLIBCXX_ASSERTIONS)
target_compile_options(anyweights_fuzz PRIVATE -fsanitize=address,undefined -fno-sanitize-recover=all)
target_link_options(anyweights_fuzz PRIVATE -fsanitize=fuzzer,address,undefined)
target_link_libraries(anyweights_fuzz PRIVATE anyweights_internal)
