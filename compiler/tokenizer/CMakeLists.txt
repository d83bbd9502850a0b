moec_part(moec_tokenizer_tables
  SOURCES tables.c tables_added.c tables_decoder.c tables_draft.c tables_merges.c tables_model.c
          tables_pattern.c tables_pipeline.c tiktoken.c vocab_and_merges.c
  USES moec_base moec_checkpoint moec_text dep::crypto)

moec_part(moec_chat_settings SOURCES chat_settings.c USES moec_jinja)
