moec_part(moerun_openai
  SOURCES chat.c choice.c completions.c constraint.c envelope.c error.c fields.c job.c logprobs.c prompts.c
          responses_input.c responses_output.c responses_tools.c settings.c
  USES moerun_guide moec_engine dep::utf8proc)
