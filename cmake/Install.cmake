# What `cmake --install` gives to C++ users: headers, the library and its package files.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ngramops)
install(TARGETS ngramops EXPORT ngramops)
install(DIRECTORY cpp/include/ TYPE INCLUDE)
install(EXPORT ngramops NAMESPACE ngramops:: FILE ngramopsTargets.cmake DESTINATION ${package_dir})
configure_file(cmake/ngramopsConfig.cmake.in ngramopsConfig.cmake @ONLY)
write_basic_package_version_file(ngramopsConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/ngramopsConfig.cmake
              ${PROJECT_BINARY_DIR}/ngramopsConfigVersion.cmake DESTINATION ${package_dir})
