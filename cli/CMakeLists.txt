file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(anyweights_cli ${sources})
target_link_libraries(anyweights_cli PRIVATE anyweights fmt::fmt CLI11::CLI11)
# It only parses flags and prints, and CLI11 is slow to optimize.
target_compile_options(anyweights_cli PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(anyweights_cli PROPERTIES
  OUTPUT_NAME anyweights
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
