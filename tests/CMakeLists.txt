# Each <dir>/NAME_test.c (cmocka) and <dir>/NAME_test.py (unittest) is the test <dir>/NAME_test.

# Sanitizer builds skip the tests in these directories, to which a sanitizer adds nothing.
set(unsanitized_dirs browser compat install model tools)
# Every other test runs on epoll, and again as NAME@io_uring.
set(loopless_dirs ${unsanitized_dirs} base buffer fuzz sim util)
# These run a third time, as NAME@simulator, which checks the simulator against the kernel.
string(JOIN "|" simulated_tests "channel/.*"
    "transport/(.*/)?(adopt|client|drain|eyeballs|file_region|link|server|server_memory)_test")
# These run again as NAME@http2: see http/server/http_version.h.
string(JOIN "|" http2_tests "fiber/http_test"
    "web/(files/(serve|transfer)|compression/filter)_test"
    "web/(form/(syntax|receive)|events/events|router/router)_test"
    "http/server/(completion|disconnect|exchange|filter|response|unanswered_request)_test")
# This one compiles each program once, and runs it on both back ends.
set(dual_backend_tests docs/programs_test)
# ctest starts these first, so that no long test runs alone at the end.
string(JOIN "|" long_tests "(compat|install|model|fuzz)/.*" docs/programs_test examples/echo_test)
# Ends a hang. Far above the duration of any test under a sanitizer on a loaded machine.
set(timeout 180)
# transport/handover/restart_test takes about three minutes on an emulated CPU.
if(CMAKE_CROSSCOMPILING)
    set(timeout 900)
endif()

find_package(PkgConfig REQUIRED)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
pkg_check_modules(libuv REQUIRED IMPORTED_TARGET libuv)

# LLD links the hundreds of test programs in less than half the time of GNU ld.
if(NOT CMAKE_CROSSCOMPILING)
    include(CheckLinkerFlag)
    check_linker_flag(C -fuse-ld=lld GYRE_HAS_LLD)
endif()
set(linker_option "")
# LLD cannot read the objects of GCC's link-time optimization.
if(GYRE_HAS_LLD AND NOT CMAKE_INTERPROCEDURAL_OPTIMIZATION AND NOT CMAKE_C_FLAGS MATCHES "-flto")
    set(linker_option -fuse-ld=lld)
endif()
add_link_options(${linker_option})

# Optimizing instrumented test code takes longer than it saves. The libraries stay optimized.
if(GYRE_SANITIZE)
    add_compile_options(-O0)
endif()

list(JOIN GYRE_SANITIZE_FLAGS " " sanitize_flags)
list(TRANSFORM GYRE_STATIC_LIBRARIES REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)
get_property(dependencies GLOBAL PROPERTY GYRE_DEPENDENCIES)
list(APPEND archives ${dependencies} ${linker_option})
list(JOIN archives ":" archives)
set(environment
    "GYRE_SOURCE_DIR=${PROJECT_SOURCE_DIR}"
    "GYRE_BUILD_DIR=${PROJECT_BINARY_DIR}"
    "GYRE_CC=${CMAKE_C_COMPILER}"
    "GYRE_SANITIZE_FLAGS=${sanitize_flags}"
    "GYRE_ARCHIVES=${archives}"
    "NOTIFY_SOCKET=" # so that no program of the docs notifies the caller's service manager
    "PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}"
    "PYTHONDONTWRITEBYTECODE=1")
# Prepended, so that options from the caller's environment win.
set(sanitizer_options
    "ASAN_OPTIONS=path_list_prepend:detect_stack_use_after_return=1:allocator_may_return_null=1"
    "UBSAN_OPTIONS=path_list_prepend:print_stacktrace=1"
    "TSAN_OPTIONS=path_list_prepend:halt_on_error=1:allocator_may_return_null=1")

foreach(program on_io_uring print_backend)
    add_executable(${program} ${program}.c)
    target_link_libraries(${program} PRIVATE gyre::gyre_static)
endforeach()

function(gyre_add_run name labels backend)
    add_test(NAME ${name} COMMAND ${ARGN})
    set_tests_properties(${name} PROPERTIES TIMEOUT ${timeout} LABELS "${labels};${backend}"
        ENVIRONMENT "${environment};GYRE_BACKEND=${backend}" SKIP_RETURN_CODE 77
        ENVIRONMENT_MODIFICATION "${sanitizer_options}")
    if(name MATCHES "^(${long_tests})(@.*)?$")
        set_property(TEST ${name} PROPERTY COST 1000)
    endif()
endfunction()

function(gyre_add_test source program)
    cmake_path(REMOVE_EXTENSION source OUTPUT_VARIABLE name)
    string(REGEX MATCH "^[^/]+" dir "${source}")
    set(labels ${dir})
    if(dir IN_LIST unsanitized_dirs)
        list(APPEND labels unsanitized)
    endif()
    # These compile the whole library.
    if(dir MATCHES "^(compat|install)$")
        set(timeout 600)
    endif()
    gyre_add_run(${name} "${labels}" epoll ${program} ${ARGN})
    if(NOT dir IN_LIST loopless_dirs AND NOT name IN_LIST dual_backend_tests)
        gyre_add_run(${name}@io_uring "${labels}" io_uring
            on_io_uring "$<TARGET_FILE:${program}>" ${ARGN})
    endif()
    if(name MATCHES "^(${simulated_tests})$")
        gyre_add_run(${name}@simulator "${labels}" simulator ${program} ${ARGN})
    endif()
    if(name MATCHES "^(${http2_tests})$")
        gyre_add_run(${name}@http2 "${labels}" epoll ${program} ${ARGN})
        set_property(TEST ${name}@http2 APPEND PROPERTY ENVIRONMENT GYRE_TEST_HTTP_VERSION=2)
    endif()
endfunction()

# Each other C file is a fixture. A test links only those that it references.
file(GLOB_RECURSE fixtures CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.c)
list(FILTER fixtures EXCLUDE REGEX "_test\\.c$|^(fuzz|install|interop)/|^[^/]+$")
add_library(gyre_test_fixtures STATIC ${fixtures})
target_include_directories(gyre_test_fixtures PUBLIC . "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(gyre_test_fixtures PUBLIC ${GYRE_STATIC_LIBRARIES} PkgConfig::cmocka m)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *_test.c)
foreach(source ${sources})
    cmake_path(GET source PARENT_PATH dir)
    cmake_path(GET source STEM name)
    string(REPLACE "/" "_" target ${dir}_${name})
    add_executable(${target} ${source})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${dir})
    target_link_libraries(${target} PRIVATE gyre_test_fixtures)
    if(source MATCHES "^interop/libuv_")
        target_link_libraries(${target} PRIVATE PkgConfig::libuv)
    endif()
    gyre_add_test(${source} ${target})
endforeach()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *_test.py)
foreach(source ${sources})
    gyre_add_test(${source} Python3::Interpreter
        "${PROJECT_SOURCE_DIR}/tools/run_unittest.py" "${CMAKE_CURRENT_SOURCE_DIR}/${source}")
endforeach()
