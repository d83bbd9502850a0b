/* moec's command lines. A failure here is wrong usage, unless it is MOEC_UNSUPPORTED. */
#ifndef MOEC_CLI_OPTIONS_H
#define MOEC_CLI_OPTIONS_H

#include "compiler/families/model.h"
#include "passes/ir/module.h"
#include "runtime/command_line/sizing_options.h"
#include "runtime/executor/sizing.h"

typedef enum {
    COMMAND_COMPILE,
    COMMAND_PREPARE,
    COMMAND_FIT,
    COMMAND_INSPECT,
    COMMAND_LIST,
    COMMAND_REMOVE,
} command_kind;

typedef struct {
    command_kind command;
    char *const *arguments; /* Those after the command's name, up to a NULL. */
    const char *model;      /* For inspect, the plan. */
    const char *output;
    const char *nvrtc_path;
    bool random_weights;
    bool dry_run;
    bool autotunes;
    const char *tuning_path; /* These two may be NULL. */
    const char *saved_tuning_path;
    bool spreads_experts; /* As asked. `module.split` has it only where it makes a difference. */
    int layers;           /* 0 for all. */
    precision_wishes precision;
    draft_wish draft;
    const char *draft_model; /* With DRAFT_WISH_EAGLE. */
    bool looks_up_drafts;    /* These two are how fit would have the plan loaded. */
    bool leaves_out_draft;
    module_options module; /* A NULL target asks for auto. */
    /* Only for fit. */
    sizing_options sizing;
    sizing_wishes wishes; /* What `sizing` asks for. */
    bool json;
    bool is_for_cache; /* Set by prepare, which then compiles. */
    bool removes_download;
} compile_options;

typedef struct {
    const char *plan;
    bool json;
} inspect_options;

/* `arguments` start with the command's name, and end with NULL. */
MOEC_MUST_USE moec_status parse_options(char *const *arguments, compile_options *out_options,
                                        moec_error *err);

/* Asks for the model in `folder` as the options describe it. `weights` may be set later, and
 * so must the files of a named draft. */
model_request model_request_for(const compile_options *options, const char *folder,
                                checkpoint *weights);

void print_usage(void);

#endif
