# cmake -S . -B build -DCMAKE_PREFIX_PATH="<ngramops prefix>;<llama.cpp prefix>"
cmake_minimum_required(VERSION 3.26)
project(complete CXX)

find_package(ngramops REQUIRED)
find_package(llama REQUIRED)
add_executable(complete complete.cpp)
target_link_libraries(complete PRIVATE ngramops::ngramops llama)
