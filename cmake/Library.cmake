set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(PkgConfig)

# gyre_add_library(NAME DESCRIPTION text LAYERS layer... [USES library...]
#                  [PACKAGES module...] [OPTIONAL_PACKAGES module...] [INTERFACE_OPTIONS flag...]
#                  [SYMBOL_HEADER header SYMBOLS function...] [LTO])
#
# Compiles the C files under src/<layer> once, for both gyre::NAME (shared) and gyre::NAME_static.
# The files are libgyre.* for the core and libgyre-NAME.* otherwise. USES names earlier libraries.
# PACKAGES and OPTIONAL_PACKAGES name pkg-config modules. The library is skipped if one of its
# PACKAGES or USES is missing. Each module that is found defines GYRE_HAVE_<MODULE> for the sources.
# INTERFACE_OPTIONS are compiler flags for the library's users.
# LTO links the shared library with link-time optimization in an optimized GCC build.
function(gyre_add_library name)
    cmake_parse_arguments(PARSE_ARGV 1 arg LTO "DESCRIPTION;SYMBOL_HEADER"
        "LAYERS;USES;PACKAGES;OPTIONAL_PACKAGES;SYMBOLS;INTERFACE_OPTIONS")
    if(name STREQUAL "gyre")
        set(shared gyre)
    else()
        set(shared gyre-${name})
    endif()
    set(static ${shared}_static)
    set(objects ${shared}_objects)

    list(TRANSFORM arg_LAYERS REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0/*.c")
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${arg_LAYERS})
    if(NOT sources)
        return()
    endif()
    foreach(dependency ${arg_USES})
        if(NOT TARGET gyre::${dependency})
            message(NOTICE "gyre: skipping lib${shared}, which needs libgyre-${dependency}")
            return()
        endif()
    endforeach()
    set(modules "")
    foreach(module ${arg_PACKAGES} ${arg_OPTIONAL_PACKAGES})
        if(PKG_CONFIG_FOUND AND NOT module IN_LIST GYRE_WITHOUT)
            pkg_check_modules(gyre_${module} QUIET ${module})
        else()
            set(gyre_${module}_FOUND FALSE)
        endif()
        if(gyre_${module}_FOUND)
            list(APPEND modules ${module})
        elseif(module IN_LIST arg_PACKAGES)
            message(NOTICE "gyre: skipping lib${shared}, which needs ${GYRE_DEBIAN_${module}}")
            return()
        else()
            message(NOTICE "gyre: building lib${shared} without ${GYRE_DEBIAN_${module}}")
        endif()
    endforeach()

    # SYMBOLS are functions of the first package that a distribution may have backported, so its
    # version does not tell whether it has them.
    foreach(symbol ${arg_SYMBOLS})
        list(GET arg_PACKAGES 0 module)
        include(CheckSymbolExists)
        block()
            set(CMAKE_REQUIRED_QUIET ON)
            set(CMAKE_REQUIRED_INCLUDES ${gyre_${module}_INCLUDE_DIRS})
            set(CMAKE_REQUIRED_LIBRARIES ${gyre_${module}_LINK_LIBRARIES})
            check_symbol_exists(${symbol} ${arg_SYMBOL_HEADER} gyre_has_${symbol})
        endblock()
        if(NOT gyre_has_${symbol})
            unset(gyre_has_${symbol} CACHE)
            message(NOTICE "gyre: skipping lib${shared}, which needs a ${module} with ${symbol}")
            return()
        endif()
    endforeach()

    add_library(${objects} OBJECT ${sources})
    set_target_properties(${objects} PROPERTIES
        C_STANDARD 23 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF
        C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
    target_compile_definitions(${objects} PRIVATE _GNU_SOURCE)
    # -fno-semantic-interposition and -fno-plt let position-independent code inline and call as
    # static code does. With -falign-functions, the speed of a short hot function does not depend
    # on its address.
    target_compile_options(${objects} PRIVATE
        -fno-semantic-interposition -fno-plt -falign-functions=32)
    target_include_directories(${objects} PRIVATE
        "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/include")
    target_link_libraries(${objects} PRIVATE Threads::Threads)

    add_library(${shared} SHARED $<TARGET_OBJECTS:${objects}>)
    add_library(${static} STATIC $<TARGET_OBJECTS:${objects}>)
    add_library(gyre::${name} ALIAS ${shared})
    add_library(gyre::${name}_static ALIAS ${static})
    set_target_properties(${shared} PROPERTIES
        EXPORT_NAME ${name} VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
    set_target_properties(${static} PROPERTIES EXPORT_NAME ${name}_static OUTPUT_NAME ${shared})
    # Calls between gyre's own files bypass the PLT and GOT.
    target_link_options(${shared} PRIVATE LINKER:-Bsymbolic-functions)
    if(arg_LTO AND CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_BUILD_TYPE MATCHES "^Rel"
       AND NOT GYRE_SANITIZE)
        target_compile_options(${objects} PRIVATE -flto -ffat-lto-objects)
        target_link_options(${shared} PRIVATE -flto -flto-partition=one)
        # Only the same GCC version can read the bytecode, so the archive keeps only machine code.
        add_custom_command(TARGET ${static} POST_BUILD VERBATIM COMMAND "${CMAKE_OBJCOPY}"
            -R .gnu.lto_* -R .gnu.debuglto_* $<TARGET_FILE:${static}>)
    endif()

    foreach(target ${shared} ${static})
        target_include_directories(${target} INTERFACE
            "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
        target_compile_features(${target} INTERFACE c_std_23)
        target_compile_options(${target} INTERFACE ${arg_INTERFACE_OPTIONS})
        target_link_libraries(${target} PUBLIC Threads::Threads)
    endforeach()
    foreach(module ${modules})
        string(TOUPPER ${module} upper_module)
        target_compile_definitions(${objects} PRIVATE GYRE_HAVE_${upper_module})
        target_include_directories(${objects} SYSTEM PRIVATE ${gyre_${module}_INCLUDE_DIRS})
        target_link_libraries(${shared} PRIVATE ${gyre_${module}_LINK_LIBRARIES})
        target_link_libraries(${static} PUBLIC ${gyre_${module}_LINK_LIBRARIES})
        set_property(GLOBAL APPEND PROPERTY GYRE_DEPENDENCIES ${gyre_${module}_LINK_LIBRARIES})
    endforeach()
    # A program's RUNPATH does not apply to the dependencies of its libraries.
    if(arg_USES)
        set_property(TARGET ${shared} APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
    endif()
    set(dependency_targets "")
    foreach(dependency ${arg_USES})
        target_link_libraries(${shared} PUBLIC gyre::${dependency})
        target_link_libraries(${static} PUBLIC gyre::${dependency}_static)
        get_target_property(dependency_target gyre::${dependency} ALIASED_TARGET)
        list(APPEND dependency_targets ${dependency_target})
    endforeach()
    # A static link needs each library before its dependencies.
    set(GYRE_STATIC_LIBRARIES ${static} ${GYRE_STATIC_LIBRARIES} PARENT_SCOPE)

    if(TARGET gyre_libraries)
        add_dependencies(gyre_libraries ${shared} ${static})
    endif()
    if(GYRE_INSTALL)
        gyre_install_library(${shared} ${static} "${arg_DESCRIPTION}" "${dependency_targets}"
            "${modules}" "${arg_INTERFACE_OPTIONS}")
    endif()
endfunction()
