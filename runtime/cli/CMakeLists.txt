# Linked statically, so that the program can be copied to another machine on its own.
add_executable(moerun
  batch.c bench.c bench_report.c chat.c main.c openai_request.c openai_response.c options.c
  program.c prompt.c reply.c score.c tokenize.c turn.c)
target_link_libraries(moerun PRIVATE moec_engine)
install(TARGETS moerun COMPONENT runtime)
