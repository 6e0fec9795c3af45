cmake_minimum_required(VERSION 3.25)
project(anyweights VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Inspect, verify, compare and convert model weights")

option(ANYWEIGHTS_TESTS "Build the C++ tests" OFF)
option(ANYWEIGHTS_PYTHON "Build the Python extension" OFF)
option(ANYWEIGHTS_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(ANYWEIGHTS_UNITY "Compile each folder as one unit, which takes half the time" ON)
option(ANYWEIGHTS_STRICT "Make warnings errors" $ENV{ANYWEIGHTS_STRICT})
option(ANYWEIGHTS_POSIX "Use plain POSIX calls on Linux too, as on every other system" OFF)
option(ANYWEIGHTS_INSTALL "Add the rules for installing" ${PROJECT_IS_TOP_LEVEL})

# A project that includes this one with add_subdirectory makes these choices itself.
if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  include(cmake/ccache.cmake)
  # conda's compiler goes with conda's libraries, not with the system's.
  string(FIND "${CMAKE_CXX_COMPILER}" "$ENV{CONDA_PREFIX}/" place)
  if(DEFINED ENV{CONDA_PREFIX} AND place EQUAL 0)
    list(APPEND CMAKE_PREFIX_PATH $ENV{CONDA_PREFIX})
  endif()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_UNITY_BUILD ${ANYWEIGHTS_UNITY})
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Wno-sign-conversion
                    $<$<BOOL:${ANYWEIGHTS_STRICT}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # g++ 12 reports these falsely, for std::string's operator+ and for std::optional.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND ANYWEIGHTS_UNITY)
  add_compile_options(-Wno-subobject-linkage) # It takes the files of a unit for headers.
endif()
# Outside the kernels, -O3 only makes the build slower, once loops are vectorized as it would.
add_compile_options($<$<CONFIG:Release>:-O2>
                    $<$<AND:$<CONFIG:Release>,$<CXX_COMPILER_ID:GNU>>:-fvect-cost-model=dynamic>)
if(ANYWEIGHTS_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

if(ANYWEIGHTS_INSTALL)
  include(GNUInstallDirs)
  include(cmake/install-help.cmake)
endif()
include(cmake/require.cmake)

add_subdirectory(src)
add_subdirectory(cli)
add_subdirectory(c)
add_subdirectory(bench)
if(ANYWEIGHTS_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(examples/cpp)
endif()
if(ANYWEIGHTS_PYTHON)
  add_subdirectory(python)
endif()
if(ANYWEIGHTS_INSTALL AND NOT SKBUILD)
  include(cmake/install.cmake)
endif()
