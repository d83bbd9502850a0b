# A toolchain file: builds the runtime for 64-bit Arm with Debian's cross compiler.
# CMAKE_FIND_ROOT_PATH names a tree with the target's libraries, which scripts/aarch64-libraries
# makes.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE arm64)
set(MOEC_COMPILER OFF CACHE BOOL "Build moec")
