/* moerun's command line. */
#ifndef MOEC_OPTIONS_OPTIONS_H
#define MOEC_OPTIONS_OPTIONS_H

#include "runtime/command_line/sizing_options.h"
#include "runtime/include/moerun.h"
#include "runtime/server/request_log.h"

typedef enum {
    COMMAND_GENERATE, /* No command word: chat, or one prompt. */
    COMMAND_TOKENIZE,
    COMMAND_SCORE,
    COMMAND_BATCH,
    COMMAND_BENCH,
    COMMAND_SERVE,
    COMMAND_VERIFY,
} command_kind;

typedef struct {
    command_kind command;
    bool help;
    bool version;
    bool json;
    bool raw;
    bool append_stdin;
    bool chat;
    bool profile;
    bool no_dependent_launch;
    bool share_device;
    const char *plan;

    const char *prompt;
    const char *system;
    const char *reasoning_effort;
    const char *chat_template;
    const char *template_variables;
    bool literal_template;
    const char *json_schema;
    whole_option max_tokens;
    real_option temperature;
    whole_option top_k;
    real_option top_p;
    real_option min_p;
    whole_option seed;

    const char *tokens;
    const char *text;
    const char *logits;
    const char *routing;
    whole_option prefill;
    whole_option copies;

    whole_option input;
    whole_option output;
    whole_option concurrency;
    whole_option requests;
    whole_option turns;
    const char *trace;
    real_option acceptance;
    bool text_routing;

    const char *host;
    whole_option port;
    const char *api_key;
    const char *model_name;
    const char *cors;
    log_style log;
    bool vllm_metrics;
    whole_option max_queue;
    real_option header_timeout;
    real_option stall_timeout;

    sizing_options sizing;
    moerun_draft draft;
    whole_option device;
    whole_option threads;
} cli_options;

/* Any failure is wrong usage. */
MOEC_MUST_USE moec_status options_parse(int count, char **arguments, cli_options *out_options,
                                        moec_error *err);

/* Whether any option changes how chats are rendered. */
bool options_shape_chats(const cli_options *options);

/* The options of the command that was named, or of all commands. */
void options_print_help(const cli_options *options);

#endif
