# cpack runs this on the files of each package, just before packing.

# cpack strips only the shared libraries.
file(GLOB_RECURSE archives "${CPACK_TEMPORARY_DIRECTORY}/libgyre*.a")
if(archives)
    execute_process(COMMAND "${CPACK_GYRE_STRIP}" --strip-debug --enable-deterministic-archives
        ${archives} COMMAND_ERROR_IS_FATAL ANY)
endif()

# The permissions of the installed files must not depend on the umask of the build.
execute_process(COMMAND chmod -R u+w,go-w,a+rX "${CPACK_TEMPORARY_DIRECTORY}"
    COMMAND_ERROR_IS_FATAL ANY)
