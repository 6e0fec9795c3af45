# Finds all that this build needs, so that one error lists everything that is missing.
include(${CMAKE_CURRENT_LIST_DIR}/dependencies.cmake)
anyweights_find_dependencies()

# Of these only the headers are needed. libcurl is loaded at the first URL.
anyweights_find_header(CURL curl/curl.h libcurl4-openssl-dev)
anyweights_find_header(RAPIDJSON rapidjson/reader.h rapidjson-dev)
anyweights_find(CLI11 libcli11-dev)
if(ANYWEIGHTS_TESTS)
  anyweights_find(GTest libgtest-dev)
  if(NOT TARGET GTest::gmock_main)
    list(APPEND ANYWEIGHTS_MISSING libgmock-dev)
  endif()
endif()
if(ANYWEIGHTS_PYTHON)
  anyweights_find(Python python3-dev 3.10
                  COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
endif()

if(ANYWEIGHTS_MISSING)
  anyweights_install_commands(commands)
  message(FATAL_ERROR "Libraries are missing. One of these commands installs them all:\n${commands}")
endif()
