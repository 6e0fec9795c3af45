cmake_minimum_required(VERSION 3.25)
project(anyweights VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Inspect, verify, compare and convert model weights")

option(ANYWEIGHTS_TESTS "Build the C++ tests" OFF)
option(ANYWEIGHTS_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(ANYWEIGHTS_STRICT "Make warnings errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Wno-sign-conversion
                    $<$<BOOL:${ANYWEIGHTS_STRICT}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # g++ 12 reports these falsely, for std::string's operator+ and for std::optional.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
endif()
if(ANYWEIGHTS_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base directory, other checkouts and the wheel's build share the cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/require.cmake)
anyweights_find_dependencies()
require(${ANYWEIGHTS_MISSING})

add_subdirectory(src)
add_subdirectory(cli)
if(ANYWEIGHTS_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
include(cmake/install.cmake)
