# Settings for all targets, which apply only when gyre is the top-level project.

if(PROJECT_SOURCE_DIR STREQUAL PROJECT_BINARY_DIR)
    message(FATAL_ERROR "An in-source build would overwrite the Makefile. Remove CMakeCache.txt "
                        "and CMakeFiles, then run `make` or `cmake -B build`.")
endif()

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The build type" FORCE)
endif()

set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wconversion)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Wshadow;-Wmissing-prototypes>")

# Off by default, so that a newer compiler's warnings do not stop a user's build.
option(GYRE_WERROR "Make warnings errors" OFF)
if(GYRE_WERROR)
    add_compile_options(-Werror)
endif()

set(GYRE_SANITIZE "" CACHE STRING "The value for -fsanitize=, such as address,undefined")
set(GYRE_SANITIZE_FLAGS "")
if(GYRE_SANITIZE)
    set(GYRE_SANITIZE_FLAGS
        -fsanitize=${GYRE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_compile_options(${GYRE_SANITIZE_FLAGS})
    add_link_options(${GYRE_SANITIZE_FLAGS})
endif()

# Builds every library and no program. gyre_add_library adds the dependencies.
add_custom_target(gyre_libraries)
