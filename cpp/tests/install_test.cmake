# Installs the library, then builds and runs consumer/ against the installed files alone.
file(REMOVE_RECURSE ${SCRATCH})
execute_process(
  COMMAND ${CMAKE_COMMAND} --install ${LIBRARY_BUILD} --config "${CONFIG}" --prefix ${SCRATCH}/prefix
  COMMAND_ERROR_IS_FATAL ANY)
execute_process(
  COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test ${CMAKE_CURRENT_LIST_DIR}/consumer ${SCRATCH}/build
          --build-generator ${GENERATOR}
          --build-options -DCMAKE_PREFIX_PATH=${SCRATCH}/prefix -DCMAKE_CXX_COMPILER=${COMPILER}
                          -DDLPACK_INCLUDE_DIR=${DLPACK_INCLUDE_DIR}
          --test-command consumer
  COMMAND_ERROR_IS_FATAL ANY)
