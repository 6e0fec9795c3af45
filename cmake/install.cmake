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

# The C library has a file of targets to itself, since it needs none of the static one's dependencies.
install(TARGETS anyweights_c EXPORT anyweights-c-targets)
install(EXPORT anyweights-c-targets NAMESPACE anyweights:: DESTINATION ${package_dir})
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(c/anyweights-c.pc.in anyweights-c.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/anyweights-c.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
# Building the program is enough to install, as `make build` does.
add_dependencies(anyweights_cli anyweights_c)
