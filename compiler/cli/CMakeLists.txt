add_executable(moec
  autotune.c choices.c compile.c draft_files.c fit.c fit_hosting.c folders.c inspect.c inspect_json.c inspect_ranks.c
  inspect_step.c inspect_words.c list_and_remove.c machine.c main.c options.c plan_cache.c
  preflight.c prepare.c report.c)
target_link_libraries(moec PRIVATE
  moec_answers moec_chat moec_chat_settings moec_command_line moec_cuda moec_families moec_hub
  moec_nvrtc moec_plan moec_tokenizer_tables moec_tuning moec_writer)
install(TARGETS moec COMPONENT compiler)
