# cpack reads this file before building each package.

if(CPACK_INSTALLED_DIRECTORIES)
    # This is a source archive. By default, cpack would include untracked files.
    set(CPACK_INSTALLED_DIRECTORIES "")
    set(CPACK_INSTALL_SCRIPTS "${CMAKE_CURRENT_LIST_DIR}/StageSources.cmake")
elseif(CPACK_GENERATOR STREQUAL "DEB")
    # Without dpkg-shlibdeps, cpack silently omits the package's library dependencies.
    find_program(shlibdeps dpkg-shlibdeps)
    if(NOT shlibdeps)
        message(FATAL_ERROR "A .deb needs dpkg-shlibdeps, from the package dpkg-dev")
    endif()
endif()
