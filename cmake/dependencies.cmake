# What the library is built from. This file is installed too, because the library is static.

# Each row has the package's name for apt, for conda-forge and for Homebrew. "-" means that none is
# needed.
set(ANYWEIGHTS_PACKAGES
  "libbz2-dev bzip2 -"
  "libcli11-dev cli11 cli11"
  "libcurl4-openssl-dev libcurl -"
  "libfmt-dev fmt fmt"
  "libgmock-dev gmock googletest"
  "libgtest-dev gtest googletest"
  "libisal-dev isa-l isa-l"
  "liblz4-dev lz4-c lz4"
  "liblzma-dev liblzma-devel xz"
  "libpugixml-dev pugixml pugixml"
  "libre2-dev re2 re2"
  "libsimdjson-dev simdjson simdjson"
  "libsnappy-dev snappy snappy"
  "libssl-dev openssl openssl@3"
  "libyaml-cpp-dev yaml-cpp yaml-cpp"
  "libzstd-dev zstd zstd"
  "python3-dev python python"
  "rapidjson-dev rapidjson rapidjson"
  "zlib1g-dev zlib -")

# Sets `out` to the commands that install what ANYWEIGHTS_MISSING lists.
function(anyweights_install_commands out)
  foreach(row IN LISTS ANYWEIGHTS_PACKAGES)
    separate_arguments(row)
    list(POP_FRONT row for_apt for_conda for_brew)
    if(for_apt IN_LIST ANYWEIGHTS_MISSING)
      string(APPEND apt " ${for_apt}")
      string(APPEND conda " ${for_conda}")
      string(APPEND brew " ${for_brew}")
    endif()
  endforeach()
  string(REPLACE " -" "" brew "${brew}")
  set(commands "  sudo apt-get install${apt}\n  conda install -c conda-forge${conda}\n")
  if(brew)
    string(APPEND commands "  brew install${brew}\n")
  else()
    string(APPEND commands "  xcode-select --install\n")
  endif()
  set(${out} "${commands}" PARENT_SCOPE)
endfunction()

macro(anyweights_find_header name header package)
  find_path(ANYWEIGHTS_${name}_INCLUDE ${header})
  if(NOT ANYWEIGHTS_${name}_INCLUDE)
    list(APPEND ANYWEIGHTS_MISSING ${package})
  endif()
endmacro()

# Makes `target` from a library that has no CMake package.
macro(anyweights_import target library header package)
  anyweights_find_header(${library} ${header} ${package})
  find_library(ANYWEIGHTS_${library}_LIBRARY ${library})
  if(NOT ANYWEIGHTS_${library}_LIBRARY)
    list(APPEND ANYWEIGHTS_MISSING ${package})
  elseif(ANYWEIGHTS_${library}_INCLUDE AND NOT TARGET ${target})
    add_library(${target} UNKNOWN IMPORTED)
    set_target_properties(${target} PROPERTIES
      IMPORTED_LOCATION ${ANYWEIGHTS_${library}_LIBRARY}
      INTERFACE_INCLUDE_DIRECTORIES ${ANYWEIGHTS_${library}_INCLUDE})
  endif()
endmacro()

macro(anyweights_find name package)
  find_package(${name} QUIET ${ARGN})
  if(NOT ${name}_FOUND)
    list(APPEND ANYWEIGHTS_MISSING ${package})
  endif()
endmacro()

# Finds what the library links to, and leaves apt's names for what is missing in ANYWEIGHTS_MISSING.
macro(anyweights_find_dependencies)
  set(ANYWEIGHTS_MISSING "")
  find_package(Threads REQUIRED)
  anyweights_find(fmt libfmt-dev)
  anyweights_find(simdjson libsimdjson-dev)
  anyweights_find(ZLIB zlib1g-dev)
  anyweights_find(OpenSSL libssl-dev)
  anyweights_import(anyweights::isal isal isa-l/crc.h libisal-dev)
  anyweights_import(anyweights::bz2 bz2 bzlib.h libbz2-dev)
  anyweights_import(anyweights::lzma lzma lzma.h liblzma-dev)
  anyweights_import(anyweights::lz4 lz4 lz4frame.h liblz4-dev)
  anyweights_import(anyweights::zstd zstd zstd.h libzstd-dev)
  anyweights_import(anyweights::xml pugixml pugixml.hpp libpugixml-dev)
  anyweights_import(anyweights::snappy snappy snappy-c.h libsnappy-dev)
  anyweights_import(anyweights::re2 re2 re2/re2.h libre2-dev)
  anyweights_import(anyweights::yaml yaml-cpp yaml-cpp/yaml.h libyaml-cpp-dev)
endmacro()
