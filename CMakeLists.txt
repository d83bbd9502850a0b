cmake_minimum_required(VERSION 3.22)
project(moec VERSION 0.1.0 LANGUAGES C)

option(MOEC_TESTS "Build the tests (needs cmocka)" OFF)
option(MOEC_WERROR "Treat warnings as errors" OFF)
option(MOEC_CUDA "Build the CUDA side of the compiler where libclang is found" ON)
set(MOEC_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(GNUInstallDirs)
include(Settings)
include(Dependencies)

add_subdirectory(runtime)
add_subdirectory(passes)
add_subdirectory(compiler)

if(MOEC_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
