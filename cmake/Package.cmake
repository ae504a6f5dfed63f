# `cpack` builds the .deb, and `cpack --config CPackSourceConfig.cmake` the source archive.

# The .deb is an install component, so that it has Debian's layout whatever the build's prefix is.
list(APPEND GYRE_COMPONENTS deb)
set(GYRE_deb_PREFIX /usr)
cmake_path(APPEND GYRE_deb_LIBDIR lib ${CMAKE_LIBRARY_ARCHITECTURE})
set(GYRE_deb_INCLUDEDIR include)
set(GYRE_deb_EXPORT gyre-deb-targets)
set(GYRE_deb_OPTIONS EXCLUDE_FROM_ALL)

function(gyre_add_packages)
    set(install_options COMPONENT deb ${GYRE_deb_OPTIONS})
    install(FILES LICENSE DESTINATION share/doc/gyre RENAME copyright ${install_options})
    install(FILES README.md CHANGELOG.md DESTINATION share/doc/gyre ${install_options})
    install(DIRECTORY docs DESTINATION share/doc/gyre ${install_options}
        FILES_MATCHING PATTERN "*.md" PATTERN "*.svg")

    # pkg-config fails even for a shared link unless each module in Requires.private is installed.
    get_property(modules GLOBAL PROPERTY GYRE_INSTALLED_MODULES)
    set(depends libc6-dev)
    foreach(module ${modules})
        list(APPEND depends ${GYRE_DEBIAN_${module}})
    endforeach()
    list(REMOVE_DUPLICATES depends)
    list(JOIN depends ", " depends)

    set(triggers "${PROJECT_BINARY_DIR}/CMakeFiles/deb/triggers")
    file(CONFIGURE OUTPUT "${triggers}" CONTENT "activate-noawait ldconfig\n")

    if(NOT CPACK_PACKAGE_CONTACT)
        set(CPACK_PACKAGE_CONTACT "The gyre authors")
    endif()
    string(CONCAT CPACK_DEBIAN_DEB_DESCRIPTION
        "Netty's model as a C23 library: the shared and static libraries, the headers,\n"
        "the files for pkg-config and CMake, and the manual.")
    set(CPACK_GENERATOR DEB)
    set(CPACK_COMPONENTS_ALL deb)
    set(CPACK_STRIP_FILES ON)
    set(CPACK_DEB_COMPONENT_INSTALL ON)
    set(CPACK_DEBIAN_DEB_PACKAGE_NAME gyre)
    set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
    set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
    set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
    set(CPACK_DEBIAN_PACKAGE_DEPENDS "${depends}")
    set(CPACK_DEBIAN_PACKAGE_RECOMMENDS pkgconf)
    set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
    set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
    set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA "${triggers}")
    set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

    set(CPACK_SOURCE_GENERATOR TGZ)
    set(CPACK_SOURCE_PACKAGE_FILE_NAME gyre-${PROJECT_VERSION})
    set(CPACK_PROJECT_CONFIG_FILE "${PROJECT_SOURCE_DIR}/cmake/PackageOptions.cmake")
    set(CPACK_PRE_BUILD_SCRIPTS "${PROJECT_SOURCE_DIR}/cmake/FinishStaging.cmake")
    set(CPACK_GYRE_STRIP "${CMAKE_STRIP}")
    set(CPACK_VERBATIM_VARIABLES ON)
    include(CPack)
endfunction()

# Deferred until every gyre_add_library call has recorded its modules.
cmake_language(DEFER CALL gyre_add_packages)
