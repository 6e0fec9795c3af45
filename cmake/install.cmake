include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/anyweights)
install(TARGETS anyweights EXPORT anyweights-targets)
install(TARGETS anyweights_cli)
anyweights_install_help(${CMAKE_INSTALL_DATAROOTDIR})
install(DIRECTORY include/anyweights TYPE INCLUDE)
install(EXPORT anyweights-targets NAMESPACE anyweights:: DESTINATION ${package_dir})
write_basic_package_version_file(anyweights-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/anyweights-config.cmake cmake/dependencies.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/anyweights-config-version.cmake
        DESTINATION ${package_dir})
