# A toolchain file for aarch64. Debian's cross GCC predates C23, so Clang compiles, and uses only
# that toolchain's linker and libraries.
# pkg-config finds the other libraries, so point PKG_CONFIG_LIBDIR at their arm64 files.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER clang-22)
set(CMAKE_C_COMPILER_TARGET aarch64-linux-gnu)
