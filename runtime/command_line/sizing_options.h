/* The options that decide how much memory a model takes. moerun loads by them, and `moec fit`
 * answers for them, so both programs have these same rows in their tables. */
#ifndef MOEC_COMMAND_LINE_SIZING_OPTIONS_H
#define MOEC_COMMAND_LINE_SIZING_OPTIONS_H

#include "runtime/command_line/values.h"

typedef struct {
    whole_option memory;    /* Given, but 0, with a percentage. */
    double memory_fraction; /* 0 without one. */
    whole_option context;
    whole_option max_sequences;
    whole_option max_step_tokens;
    whole_option cache_tokens;
    whole_option draft_tokens;
    whole_option host_memory; /* UINT64_MAX for auto. */
    whole_option expert_slots;
    bool no_prefix_cache;
    bool no_sketch;
} sizing_options;

extern const option_row SIZING_OPTION_ROWS[];

#endif
