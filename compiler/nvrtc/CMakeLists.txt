file(GLOB_RECURSE embedded CONFIGURE_DEPENDS
  "${MOEC_SOURCE_PATTERN}/templates/*.cu"
  "${MOEC_SOURCE_PATTERN}/templates/*.cuh"
  "${MOEC_SOURCE_PATTERN}/templates/*.h")
list(APPEND embedded "${PROJECT_SOURCE_DIR}/runtime/plan/step.h"
  "${PROJECT_SOURCE_DIR}/runtime/plan/state_places.h" "${PROJECT_SOURCE_DIR}/runtime/plan/chains.h"
  "${PROJECT_SOURCE_DIR}/runtime/plan/expert_cache.h")
add_custom_command(
  OUTPUT embedded.c
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DFILES=${embedded}"
          -DOUTPUT=embedded.c -P "${PROJECT_SOURCE_DIR}/cmake/Embed.cmake"
  DEPENDS ${embedded} "${PROJECT_SOURCE_DIR}/cmake/Embed.cmake"
  COMMENT "Embedding the kernel templates"
  VERBATIM)

moec_part(moec_nvrtc
  SOURCES cache.c cubin.c kernels.c library.c "${CMAKE_CURRENT_BINARY_DIR}/embedded.c"
  USES moec_passes dep::xxhash ${CMAKE_DL_LIBS})
