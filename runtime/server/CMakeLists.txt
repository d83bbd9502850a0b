moec_part(moerun_http_parser SOURCES http/parser.c USES moec_base)

moec_string_literal(chat_page.html chat_page_bytes)
configure_file(chat_page.c.in chat_page.c @ONLY)

moec_part(moerun_server
  SOURCES cors.c exchange.c loading.c log.c mailbox.c metrics.c readers.c request_log.c routes.c
          stepper.c upkeep.c http/http.c http/listener.c "${CMAKE_CURRENT_BINARY_DIR}/chat_page.c"
  USES moerun_http_parser moerun_protocol dep::event Threads::Threads)
# In the program itself, since the linker has passed this library when it comes to libevent.
target_sources(moerun_server INTERFACE arc4random.c)
