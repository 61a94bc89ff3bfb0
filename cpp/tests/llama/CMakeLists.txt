# tests/engines/test_llama_chain.py builds this against the installed library, and runs it.
cmake_minimum_required(VERSION 3.26)
project(llama_tests CXX)

add_subdirectory(../../../examples/llama example)
find_package(GTest REQUIRED)
find_package(ngramops REQUIRED)
find_package(llama REQUIRED)
add_executable(llama_tests llama_test.cpp)
target_compile_options(llama_tests PRIVATE -Wall -Wextra -Wno-missing-field-initializers -Werror)
target_link_libraries(llama_tests PRIVATE ngramops::ngramops llama GTest::gtest_main)
