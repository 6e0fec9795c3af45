if(SKBUILD)
  return() # The wheel has no use for it.
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(anyweights_c SHARED ${sources})
add_library(anyweights::c ALIAS anyweights_c)
target_link_libraries(anyweights_c PRIVATE anyweights)
target_include_directories(anyweights_c INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# The version is that of the ABI, not of the release. Its second number grows when c.h does.
set_target_properties(anyweights_c PROPERTIES
  VERSION 1.0.0
  SOVERSION 1
  OUTPUT_NAME anyweights-c
  EXPORT_NAME c
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Hidden visibility alone would still export the templates of the standard library.
if(APPLE)
  target_link_options(anyweights_c PRIVATE "LINKER:-exported_symbol,_anyweights_*")
else()
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_link_options(anyweights_c PRIVATE LINKER:--version-script=${exports})
  set_target_properties(anyweights_c PROPERTIES LINK_DEPENDS ${exports})
endif()
