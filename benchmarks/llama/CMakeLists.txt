# cmake -S . -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_PREFIX_PATH="<ngramops>;<llama.cpp>"
cmake_minimum_required(VERSION 3.26)
project(llama_speed CXX)

find_package(ngramops REQUIRED)
find_package(llama REQUIRED)
add_executable(llama_speed speed.cpp)
target_link_libraries(llama_speed PRIVATE ngramops::ngramops llama)
