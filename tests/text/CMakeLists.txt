moec_test(test_tokenizer SOURCES test_tokenizer.c fixtures.c USES moec_tokenizer_tables)
moec_test(test_tokenizer_tables SOURCES test_tokenizer_tables.c fixtures.c
  USES moec_tokenizer_tables)

add_executable(tokenizer_probe tokenizer_probe.c)
target_link_libraries(tokenizer_probe PRIVATE moec_tokenizer_tables)
