file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS *_simd.cpp)
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS *.cu)
file(GLOB runtime_sources CONFIGURE_DEPENDS core/gpu/*.cpp)
file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
list(REMOVE_ITEM host_sources ${simd_sources} ${runtime_sources} ${binding_sources})
list(FILTER runtime_sources EXCLUDE REGEX "/absent.cpp$")

find_package(Threads REQUIRED)
ngramops_configure(ngramops)
target_include_directories(ngramops PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/include>
                                           $<INSTALL_INTERFACE:include>)
target_link_libraries(ngramops PRIVATE Threads::Threads)

if(NGRAMOPS_HAS_CUDA)
  target_sources(ngramops PRIVATE ${cuda_sources} ${runtime_sources})
  target_compile_definitions(ngramops PRIVATE NGRAMOPS_WITH_CUDA)
  target_link_libraries(ngramops PRIVATE CUDA::cudart_static)
else()
  target_sources(ngramops PRIVATE core/gpu/absent.cpp)
endif()
target_sources(ngramops PRIVATE ${host_sources})  # After the kernels, which take longest.
# Host files are small, so most of their time would go to the headers that they share.
set_target_properties(ngramops PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
set_source_files_properties(${cuda_sources} TARGET_DIRECTORY ngramops
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Each *_simd.cpp is compiled once for each level of core/cpu/simd.h.
set(levels 0)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(levels 0 1 2)
  set(level_1_flags -mavx2 -mfma -mf16c)
  set(level_2_flags ${level_1_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl
                    -mprefer-vector-width=512)
  target_compile_definitions(ngramops PRIVATE NGRAMOPS_X86_SIMD)
endif()
foreach(level IN LISTS levels)
  set(objects ngramops_simd_${level})
  add_library(${objects} OBJECT ${simd_sources})
  ngramops_configure(${objects})
  target_include_directories(${objects} PRIVATE ${PROJECT_SOURCE_DIR}/cpp/include)
  target_compile_definitions(${objects} PRIVATE NGRAMOPS_SIMD_LEVEL=${level})
  target_compile_options(${objects} PRIVATE ${level_${level}_flags})
  target_sources(ngramops PRIVATE $<TARGET_OBJECTS:${objects}>)
endforeach()
