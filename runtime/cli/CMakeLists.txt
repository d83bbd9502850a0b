add_subdirectory(openai)
add_subdirectory(schema)
add_subdirectory(server)

# Linked statically, so that the program can be copied to another machine on its own.
add_executable(moerun
  batch.c bench.c bench_report.c chat.c main.c options.c program.c prompt.c reply.c score.c serve.c
  terminal.c tokenize.c turn.c progress.c verify.c crew.c launcher.c meeting.c)
target_link_libraries(moerun PRIVATE moerun_server moerun_openai moec_engine dep::utf8proc)
install(TARGETS moerun COMPONENT runtime)
