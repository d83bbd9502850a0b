add_subdirectory(jinja)

moec_part(moec_chat
  SOURCES calls.c format.c harmony.c messages.c probe.c prompt.c reply.c tools.c
  USES moec_jinja moec_text)
