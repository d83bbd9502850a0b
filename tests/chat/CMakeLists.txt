moec_part(chat_fixture
  SOURCES fixture.c
  USES moec_chat moec_chat_settings moec_tokenizer_tables)

add_executable(chat_driver chat_driver.c)
target_link_libraries(chat_driver PRIVATE chat_fixture)

moec_test(test_jinja SOURCES test_jinja.c USES moec_jinja)
moec_test(test_chat SOURCES test_chat.c USES chat_fixture)
