moec_part(engine_mock
  SOURCES client.c mock_executor.c mock_model.c mock_programs.c scene.c
  USES moec_engine moec_cpu dep::cmocka)

foreach(name drafts engine hosted_sizing masks prefix_cache replicas scheduler sizing)
  moec_test(test_${name} SOURCES test_${name}.c USES engine_mock)
endforeach()

add_subdirectory("${PROJECT_SOURCE_DIR}/examples" "${PROJECT_BINARY_DIR}/examples")
moec_test(test_stops SOURCES test_stops.c USES moec_engine)

add_executable(logits_driver logits_driver.c draft_tap.c)
target_link_libraries(logits_driver PRIVATE moec_engine)
