# cmake -S . -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_PREFIX_PATH="<ngramops>;<llama.cpp>"
cmake_minimum_required(VERSION 3.26)
project(llama_speed CXX)

find_package(ngramops REQUIRED)
find_package(llama REQUIRED)
foreach(name speed chain)
  add_executable(llama_${name} ${name}.cpp)
  target_link_libraries(llama_${name} PRIVATE ngramops::ngramops llama)
endforeach()
