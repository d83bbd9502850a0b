# Looks for libclang, and sets MOEC_HAS_CUDA to 1 if the CUDA side of the compiler can be built.

set(MOEC_HAS_CUDA 0 CACHE INTERNAL "")
if(NOT MOEC_CUDA)
  message(STATUS "moec: MOEC_CUDA is off, so moec will compile for the CPU only")
  return()
endif()

file(GLOB llvm_roots /usr/lib/llvm-* /usr/lib/llvm/* /usr/lib64/llvm*)
list(SORT llvm_roots COMPARE NATURAL ORDER DESCENDING)
find_path(libclang_INCLUDE_DIR clang-c/Index.h PATHS ${llvm_roots} PATH_SUFFIXES include)
find_library(libclang_LIBRARY clang HINTS "${libclang_INCLUDE_DIR}/../lib")
if(NOT libclang_INCLUDE_DIR OR NOT libclang_LIBRARY)
  message(WARNING "libclang is missing, so moec will compile for the CPU only. "
                  "On Debian and Ubuntu: apt install libclang-dev")
  return()
endif()
set(MOEC_HAS_CUDA 1 CACHE INTERNAL "")

# Adds kernel_tables.c and kernel_tables.h, generated from the templates, to a target.
function(moec_add_kernel_tables target)
  set(root "${PROJECT_SOURCE_DIR}")
  add_executable(moec_generate "${root}/templates/glue/generate.c")
  target_include_directories(moec_generate SYSTEM PRIVATE "${libclang_INCLUDE_DIR}")
  target_link_libraries(moec_generate PRIVATE moec_base "${libclang_LIBRARY}")
  set_target_properties(moec_generate PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

  set(templates "${MOEC_SOURCE_PATTERN}/templates")
  file(GLOB_RECURSE kernels CONFIGURE_DEPENDS "${templates}/*.cu")
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS "${templates}/*.cuh" "${templates}/*.h")
  set(output "${CMAKE_CURRENT_BINARY_DIR}/kernel_tables")
  add_custom_command(
    OUTPUT "${output}.c" "${output}.h"
    COMMAND moec_generate "${root}" "${output}" ${kernels}
    DEPENDS moec_generate ${kernels} ${headers} "${root}/runtime/plan/step.h"
            "${root}/runtime/plan/state_places.h" "${root}/runtime/plan/chains.h"
            "${root}/runtime/plan/expert_cache.h"
    COMMENT "Generating the kernel tables"
    VERBATIM)
  target_sources(${target} PRIVATE "${output}.c" "${output}.h")
  target_include_directories(${target} PUBLIC "${CMAKE_CURRENT_BINARY_DIR}")
endfunction()
