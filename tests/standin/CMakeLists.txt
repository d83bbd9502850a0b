find_path(CUDA_H_FOLDER cuda.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_H_FOLDER)
  moec_test(test_driver_declarations SOURCES test_driver_declarations.c USES moec_base)
  target_include_directories(test_driver_declarations SYSTEM PRIVATE "${CUDA_H_FOLDER}")
else()
  message(STATUS "No cuda.h: the runtime's declarations of the driver will not be checked")
endif()

# The stand-in leans on how g++ instruments code, whichever compiler builds the rest.
find_program(STANDIN_COMPILER g++)
if(NOT STANDIN_COMPILER OR NOT MOEC_HAS_CUDA)
  message(STATUS "Without g++ and the CUDA side of the compiler, the stand-in driver is not built")
  return()
endif()

add_library(standin SHARED
  driver/barriers.c driver/calls.c driver/copies.c driver/cubin.c driver/device_calls.c
  driver/fiber.c driver/following.c driver/graph_calls.c driver/launch.c driver/memory.c
  driver/module.c driver/races.c driver/settings.c driver/stream.c driver/stream_calls.c)
target_link_libraries(standin PRIVATE moec_base dep::xxhash ${CMAKE_DL_LIBS})
target_link_options(standin PRIVATE -Wl,--exclude-libs,ALL)
# Sanitizers cannot follow its fibers, and it has to be quick in every kind of build.
target_compile_options(standin PRIVATE -O3 -fno-sanitize=all)
target_compile_definitions(standin PRIVATE
  STANDIN_COMPILER="${STANDIN_COMPILER}"
  MOEC_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  STANDIN_CACHE="${CMAKE_CURRENT_BINARY_DIR}/cache")
set_target_properties(standin PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_library(standin_nccl SHARED nccl/calls.c nccl/peers.c)
target_include_directories(standin_nccl PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(standin_nccl PRIVATE standin)
set_target_properties(standin_nccl PROPERTIES
  OUTPUT_NAME nccl SUFFIX .so.2 LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

moec_part(test_device SOURCES device.c USES moec_cuda moec_nvrtc)
target_compile_definitions(test_device PRIVATE MOEC_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(test_device standin)

moec_test(test_standin SOURCES test_standin.c USES test_device)
moec_test(test_twins SOURCES test_twins.c USES test_device)
set_tests_properties(test_twins PROPERTIES LABELS gpu)
add_test(NAME twins_standin COMMAND test_twins standin)
set_tests_properties(twins_standin PROPERTIES SKIP_RETURN_CODE 77)

moec_test(test_best_scores SOURCES test_best_scores.c USES test_device)
set_tests_properties(test_best_scores PROPERTIES LABELS gpu)
add_test(NAME best_scores_standin COMMAND test_best_scores standin)
set_tests_properties(best_scores_standin PROPERTIES SKIP_RETURN_CODE 77)
