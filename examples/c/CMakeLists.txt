cmake_minimum_required(VERSION 3.25)
project(anyweights_c_examples LANGUAGES C)

find_package(anyweights REQUIRED COMPONENTS c)
foreach(example list convert)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE anyweights::c)
endforeach()
