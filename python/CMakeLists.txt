execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
# With a domain of its own, it shares no state with other modules, which may have another libstdc++.
nanobind_add_module(_core STABLE_ABI NB_DOMAIN anyweights NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE anyweights)
# The name of nanobind's own library depends on the options above, and on the Python.
get_target_property(nanobind_library _core LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
target_compile_options(${nanobind_library} PRIVATE -w)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION anyweights)
  install(TARGETS anyweights_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  anyweights_install_help(${SKBUILD_DATA_DIR}/share)
endif()
