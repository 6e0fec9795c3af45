cmake_minimum_required(VERSION 3.25)
project(to_bf16 LANGUAGES CXX)

find_package(anyweights REQUIRED)
add_executable(to_bf16 to_bf16.cpp)
target_link_libraries(to_bf16 PRIVATE anyweights::anyweights)
