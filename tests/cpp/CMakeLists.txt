file(GLOB sources CONFIGURE_DEPENDS *.cpp ../releases/*/api.cpp)
set(fuzz ${PROJECT_SOURCE_DIR}/fuzz)
list(APPEND sources ${fuzz}/codecs.cpp ${fuzz}/families.cpp ${fuzz}/jobs.cpp ${fuzz}/models.cpp ${fuzz}/targets.cpp)
add_executable(anyweights_tests ${sources})
target_include_directories(anyweights_tests PRIVATE ${fuzz})
target_link_libraries(anyweights_tests PRIVATE anyweights_internal ZLIB::ZLIB GTest::gmock_main)
# Optimizing the tests themselves would cost more time than it saves.
target_compile_options(anyweights_tests PRIVATE -O0)
set_target_properties(anyweights_tests PROPERTIES UNITY_BUILD_BATCH_SIZE 6)

# These see the shared library as its users do, and nothing else.
file(GLOB c_sources CONFIGURE_DEPENDS c/*.cpp)
add_library(anyweights_c_tests OBJECT ${c_sources})
target_link_libraries(anyweights_c_tests PUBLIC anyweights::c GTest::gmock)
target_compile_options(anyweights_c_tests PRIVATE -O0)
target_link_libraries(anyweights_tests PRIVATE anyweights_c_tests)

include(GoogleTest)
gtest_discover_tests(anyweights_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests/fixtures
                     DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 1200)

add_executable(anyweights_digests EXCLUDE_FROM_ALL ../arm64/digests.cpp)
target_link_libraries(anyweights_digests PRIVATE anyweights_internal)

# Never built here. It gives clang-tidy the flags for the one source that needs libFuzzer.
add_library(anyweights_fuzz_main OBJECT EXCLUDE_FROM_ALL ${fuzz}/main.cpp)
target_link_libraries(anyweights_fuzz_main PRIVATE anyweights_internal)

if(NOT ANYWEIGHTS_SANITIZE)
  # The Python tests preload it.
  add_library(anyweights_faults MODULE ../faults/faults.cpp)
  target_link_libraries(anyweights_faults PRIVATE ${CMAKE_DL_LIBS})

  add_test(NAME Install.ExampleBuildsAgainstTheInstalledCopy
           COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/install_test.cmake)

  foreach(check IN ITEMS HeaderIsStrictC99 LibraryExportsItsHeaderAlone ExampleBuildsWithCMake
                         ExampleBuildsWithPkgConfig RustExampleBuildsWithCargo)
    add_test(NAME Install.C.${check}
             COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR}
                     -DLIBDIR=${CMAKE_INSTALL_LIBDIR} -DCHECK=${check}
                     -P ${CMAKE_CURRENT_SOURCE_DIR}/c/install_test.cmake)
    set_tests_properties(Install.C.${check} PROPERTIES SKIP_REGULAR_EXPRESSION "-- Skipped:")
  endforeach()
endif()
