find_package(Threads REQUIRED)
find_package(GTest)
if(NOT GTest_FOUND)
  include(FetchContent)
  set(INSTALL_GTEST OFF)
  set(BUILD_GMOCK OFF)
  FetchContent_Declare(googletest
    GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v1.15.2 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(googletest)
endif()
include(GoogleTest)

function(ngramops_add_tests target label)
  add_executable(${target} ${ARGN})
  ngramops_configure(${target})
  target_compile_options(${target} PRIVATE -O0)  # Tests take longer to optimise than to run.
  target_link_libraries(${target} PRIVATE GTest::gtest_main)
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES LABELS ${label} TIMEOUT 300)
endfunction()

ngramops_add_tests(ngramops_tests cpu core_test.cpp drafts_test.cpp embedding_test.cpp
                   estimate_test.cpp geometry_test.cpp masking_test.cpp portability_test.cpp
                   sampling_test.cpp serving_test.cpp tensor_ops_test.cpp text_test.cpp
                   top_p_test.cpp wild_test.cpp)
target_link_libraries(ngramops_tests PRIVATE ngramops)
set_target_properties(ngramops_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

if(TARGET ngramops_simd_1)
  foreach(level baseline avx2 avx512)
    add_test(NAME Simd.${level} COMMAND ngramops_tests --gtest_brief=1)
    set_tests_properties(Simd.${level} PROPERTIES ENVIRONMENT NGRAMOPS_SIMD=${level} LABELS cpu)
  endforeach()
endif()

# Apart from the library, so that ThreadSanitizer needs only this target: `ctest -L threads`.
ngramops_add_tests(ngramops_thread_pool_tests threads thread_pool_test.cpp
                   ../src/core/cpu/thread_pool.cpp ../src/core/settings.cpp)
target_include_directories(ngramops_thread_pool_tests PRIVATE ../include)
target_link_libraries(ngramops_thread_pool_tests PRIVATE Threads::Threads)

if(NGRAMOPS_HAS_CUDA)
  ngramops_add_tests(ngramops_cuda_tests cuda cuda_test.cpp)
  target_link_libraries(ngramops_cuda_tests PRIVATE ngramops CUDA::cudart_static)
endif()

include(${PROJECT_SOURCE_DIR}/cmake/Dlpack.cmake)
add_test(NAME Install.OutsideProjectBuildsAndRuns
  COMMAND ${CMAKE_COMMAND} -DLIBRARY_BUILD=${PROJECT_BINARY_DIR} -DCONFIG=$<CONFIG>
          -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/installed -DGENERATOR=${CMAKE_GENERATOR}
          -DCOMPILER=${CMAKE_CXX_COMPILER} -DDLPACK_INCLUDE_DIR=${DLPACK_INCLUDE_DIR}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/install_test.cmake)
set_tests_properties(Install.OutsideProjectBuildsAndRuns PROPERTIES LABELS install)
if(NOT DLPACK_INCLUDE_DIR)
  message(STATUS "ngramops: dlpack.h was not found, so the install test is disabled")
  set_tests_properties(Install.OutsideProjectBuildsAndRuns PROPERTIES DISABLED ON)
endif()
