moec_part(moec_engine
  SOURCES device.c engine.c inbox.c load.c masks.c measure.c meter.c queued_step.c replicas.c
          scheduler.c step_staging.c
          cache/pages.c cache/prefix_cache.c cache/prefix_tree.c cache/state_copies.c
          drafts/drafter.c drafts/step_cost.c
          interface/boundary.c interface/model.c
          request/lookup.c request/sampling.c request/sequence.c request/stops.c
          self_test/checker.c self_test/deviations.c self_test/verify.c
  USES moec_ranks moec_sizing moec_plan moec_cpu moec_cuda moec_chat moec_text moec_base dep::xxhash)

set(public_header "${PROJECT_SOURCE_DIR}/runtime/include/moerun.h")
set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

add_library(libmoerun SHARED $<TARGET_OBJECTS:moec_engine>)
add_library(moerun::moerun ALIAS libmoerun)
target_link_libraries(libmoerun PRIVATE moec_engine)
target_link_options(libmoerun PRIVATE "LINKER:--version-script=${exports}")
target_include_directories(libmoerun INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
set_target_properties(libmoerun PROPERTIES
  OUTPUT_NAME moerun EXPORT_NAME moerun LINK_DEPENDS "${exports}"
  VERSION ${PROJECT_VERSION} SOVERSION 0 INSTALL_RPATH "${MOEC_LIBRARY_RPATH}")

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/moerun")
include(CMakePackageConfigHelpers)
write_basic_package_version_file(moerunConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

# Relative to the file itself, so that an installed tree can be moved.
file(RELATIVE_PATH PREFIX_FROM_PKGCONFIG
  "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
string(REGEX REPLACE "/$" "" PREFIX_FROM_PKGCONFIG "${PREFIX_FROM_PKGCONFIG}")
file(RELATIVE_PATH LIBDIR_FROM_PREFIX "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_LIBDIR}")
file(RELATIVE_PATH INCLUDEDIR_FROM_PREFIX
  "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(moerun.pc.in moerun.pc @ONLY)

install(TARGETS libmoerun EXPORT moerun COMPONENT runtime)
install(FILES "${public_header}" TYPE INCLUDE COMPONENT runtime)
install(EXPORT moerun NAMESPACE moerun:: FILE moerunConfig.cmake DESTINATION "${package_folder}"
  COMPONENT runtime)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/moerunConfigVersion.cmake"
  DESTINATION "${package_folder}" COMPONENT runtime)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/moerun.pc"
  DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig" COMPONENT runtime)
