# Enables HIP in place of CUDA. The same .cu files are its kernels.
set(NGRAMOPS_HAS_CUDA OFF)
set(NGRAMOPS_PORTABLE ON)
set(CMAKE_HIP_PLATFORM amd)  # hipconfig names NVIDIA on a machine that also has nvcc.
enable_language(HIP)
find_package(hip REQUIRED)
find_package(rocprim REQUIRED)
message(STATUS "ngramops: building HIP kernels for ${CMAKE_HIP_ARCHITECTURES}")
if(CMAKE_HIP_COMPILER_VERSION VERSION_LESS 19)  # Older ones inline every user of shared memory.
  message(FATAL_ERROR "ngramops needs Clang 19 or later for HIP, and found "
                      "${CMAKE_HIP_COMPILER_VERSION}")
endif()
