# Finds dlpack/dlpack.h, 1.3 or later: in DLPACK_INCLUDE_DIR, or else in the apache-tvm-ffi package.
find_package(Python COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.util as u; print(*u.find_spec('tvm_ffi').submodule_search_locations)"
  OUTPUT_VARIABLE tvm_ffi_dir OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h HINTS ENV DLPACK_INCLUDE_DIR ${tvm_ffi_dir}/include)
