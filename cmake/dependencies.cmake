# What the library links to. This file is installed too, because the library is static.

# Makes `target` from a library that has no CMake package.
macro(anyweights_import target library header package)
  find_library(ANYWEIGHTS_${library}_LIBRARY ${library})
  find_path(ANYWEIGHTS_${library}_INCLUDE ${header})
  if(NOT ANYWEIGHTS_${library}_LIBRARY OR NOT ANYWEIGHTS_${library}_INCLUDE)
    list(APPEND ANYWEIGHTS_MISSING ${package})
  elseif(NOT TARGET ${target})
    add_library(${target} UNKNOWN IMPORTED)
    set_target_properties(${target} PROPERTIES
      IMPORTED_LOCATION ${ANYWEIGHTS_${library}_LIBRARY}
      INTERFACE_INCLUDE_DIRECTORIES ${ANYWEIGHTS_${library}_INCLUDE})
  endif()
endmacro()

macro(anyweights_find name package)
  find_package(${name} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND ANYWEIGHTS_MISSING ${package})
  endif()
endmacro()

# Leaves the Debian packages that are missing in ANYWEIGHTS_MISSING.
macro(anyweights_find_dependencies)
  set(ANYWEIGHTS_MISSING "")
  anyweights_find(Threads libc6-dev)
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
