anyweights_find(CLI11 libcli11-dev)
require(${ANYWEIGHTS_MISSING})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(anyweights_cli ${sources})
target_link_libraries(anyweights_cli PRIVATE anyweights fmt::fmt CLI11::CLI11)
set_target_properties(anyweights_cli PROPERTIES
  OUTPUT_NAME anyweights
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
