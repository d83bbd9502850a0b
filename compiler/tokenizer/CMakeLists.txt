moec_part(moec_tokenizer_tables
  SOURCES tables.c tables_added.c tables_decoder.c tables_draft.c tables_merges.c tables_model.c
          tables_pattern.c tables_pipeline.c tiktoken.c vocab_and_merges.c
  USES moec_base moec_checkpoint moec_text dep::crypto)

moec_string_literal(deepseek_v4.jinja deepseek_v4_bytes)
configure_file(own_templates.c.in own_templates.c @ONLY)
moec_part(moec_chat_settings SOURCES chat_settings.c "${CMAKE_CURRENT_BINARY_DIR}/own_templates.c"
  USES moec_jinja)
