find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
include(${PROJECT_SOURCE_DIR}/cmake/Dlpack.cmake)
if(NOT DLPACK_INCLUDE_DIR)
  message(FATAL_ERROR "dlpack/dlpack.h is missing: install apache-tvm-ffi or set DLPACK_INCLUDE_DIR")
endif()

# Asked of this interpreter, or an isolated build could take an outer environment's copy.
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN ngramops ${sources})
ngramops_configure(_native)
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(_native SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(_native PRIVATE ngramops)
if(LINUX)
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
endif()
if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION ngramops)
endif()
