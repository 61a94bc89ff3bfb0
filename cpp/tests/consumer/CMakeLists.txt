# An outside project that uses an installed ngramops.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(ngramops 0.1 REQUIRED)
add_executable(consumer main.cpp)
target_include_directories(consumer PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(consumer PRIVATE ngramops::ngramops)
