anyweights_find(GTest libgtest-dev)
if(NOT TARGET GTest::gmock_main)
  list(APPEND ANYWEIGHTS_MISSING libgmock-dev)
endif()
require(${ANYWEIGHTS_MISSING})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(anyweights_tests ${sources})
target_link_libraries(anyweights_tests PRIVATE anyweights_internal ZLIB::ZLIB GTest::gmock_main)
# Optimizing the tests themselves would cost more time than it saves.
target_compile_options(anyweights_tests PRIVATE -O0)
include(GoogleTest)
gtest_discover_tests(anyweights_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests/fixtures
                     DISCOVERY_TIMEOUT 60)

if(NOT ANYWEIGHTS_SANITIZE)
  add_test(NAME Install.ExampleBuildsAgainstTheInstalledCopy
           COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/install_test.cmake)
endif()
