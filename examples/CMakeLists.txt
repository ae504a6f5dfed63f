# Each NAME.c becomes examples/NAME in the build directory, linked with all of support/.
# Its other sources are in the directory named after the first word of NAME: rpc/ for rpc_server.c.

include_directories(.)
link_libraries(${GYRE_STATIC_LIBRARIES})

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
if(support_sources)
    add_library(gyre_example_support OBJECT ${support_sources})
    link_libraries(gyre_example_support)
endif()

# An example whose first word is one of these pkg-config modules is built only with that module.
set(adapted_modules hiredis libcurl libpq)

file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source ${sources})
    cmake_path(GET source STEM name)
    # Skip an example that includes the header of an optional library that is not built.
    file(STRINGS "${source}" missing_libraries REGEX "^#include <gyre/(dns|tls|websocket)\\.h>")
    list(TRANSFORM missing_libraries REPLACE ".*/(.*)\\.h>" "gyre-\\1_static")
    list(REMOVE_ITEM missing_libraries ${GYRE_STATIC_LIBRARIES})
    if(missing_libraries)
        continue()
    endif()
    string(REGEX MATCH "^[^_]+" directory ${name})
    set(adapted_library "")
    if(directory IN_LIST adapted_modules)
        if(PKG_CONFIG_FOUND AND NOT directory IN_LIST GYRE_WITHOUT)
            pkg_check_modules(gyre_${directory} QUIET IMPORTED_TARGET ${directory})
        endif()
        set(adapted_library PkgConfig::gyre_${directory})
        if(NOT TARGET ${adapted_library})
            continue()
        endif()
    endif()
    file(GLOB extra_sources CONFIGURE_DEPENDS ${directory}/*.c)
    add_executable(example_${name} "${source}" ${extra_sources})
    set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
    target_link_libraries(example_${name} PRIVATE ${adapted_library})
endforeach()
