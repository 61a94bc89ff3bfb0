# The compiler settings of every target of this project.
function(ngramops_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden
    CUDA_VISIBILITY_PRESET hidden
    HIP_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    CUDA_STANDARD 20
    HIP_STANDARD 20
    CUDA_RUNTIME_LIBRARY None
    COMPILE_WARNING_AS_ERROR ${NGRAMOPS_WERROR})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cpp/src)
  # With contraction off, the CPU and the GPU round alike. Neither math flag changes a result; they
  # let loops with comparisons vectorise.
  set(host -Wall -Wextra -Wno-missing-field-initializers -Wno-psabi -ffp-contract=off
           -fno-trapping-math -fno-math-errno)
  # Kernels use & and | on bools to avoid branches, and some loops vectorise for only some types.
  set(clang -Wno-bitwise-instead-of-logical -Wno-pass-failed)
  # Thread indices are unsigned, and some constants serve only CUDA's launch bounds.
  set(hip ${host} ${clang} -Wno-sign-compare -Wno-unused-const-variable)
  if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
    list(APPEND host ${clang})
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    # A call clears and copies dozens of small views, for which GCC's `rep` is slow to start.
    list(APPEND host -mmemset-strategy=vector_loop:512:noalign,libcall:-1:noalign
                     -mmemcpy-strategy=vector_loop:512:noalign,libcall:-1:noalign)
  endif()
  set(device -fmad=false --expt-relaxed-constexpr -Werror=cross-execution-space-call
             -Xcompiler=-Wall,-ffp-contract=off --compress-mode=size)
  if(NGRAMOPS_SANITIZE)
    list(APPEND host -fsanitize=${NGRAMOPS_SANITIZE} -fno-sanitize-recover=all)
    target_link_options(${target} PUBLIC -fsanitize=${NGRAMOPS_SANITIZE})
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${host}>"
                                           "$<$<COMPILE_LANGUAGE:CUDA>:${device}>"
                                           "$<$<COMPILE_LANGUAGE:HIP>:${hip}>")
  target_compile_definitions(${target} PRIVATE $<$<BOOL:${NGRAMOPS_HIP}>:NGRAMOPS_HIP>
                                               $<$<BOOL:${NGRAMOPS_PORTABLE}>:NGRAMOPS_PORTABLE>)
endfunction()
