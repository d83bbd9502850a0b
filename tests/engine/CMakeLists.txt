moec_part(engine_mock
  SOURCES client.c mock_executor.c mock_model.c scene.c
  USES moec_engine dep::cmocka)

foreach(name engine masks prefix_cache replicas scheduler sizing)
  moec_test(test_${name} SOURCES test_${name}.c USES engine_mock)
endforeach()

add_subdirectory("${PROJECT_SOURCE_DIR}/examples" "${PROJECT_BINARY_DIR}/examples")
moec_test(test_stops SOURCES test_stops.c USES moec_engine)

add_executable(logits_driver logits_driver.c)
target_link_libraries(logits_driver PRIVATE moec_engine)
