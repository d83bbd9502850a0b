#include "runtime/command_line/sizing_options.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/units.h"
#include "runtime/include/moerun.h"

/* It fills two fields, so its row's offset is that of the whole struct. */
static moec_status parse_memory(const char *flag, const char *text, void *field, moec_error *err)
{
    sizing_options *options = field;
    char *unit = NULL;
    double percent = strtod(text, &unit);
    options->memory_fraction = 0;
    if (!*unit && percent > 0 && percent < 1) /* As vLLM's share of the memory is written. */
        return moec_fail(err, MOEC_BAD_ARGUMENT, "%s takes a share as a percentage: write %g%%",
                         flag, percent * 100);
    if (strcmp(unit, "%") != 0)
        return parse_size(flag, text, &options->memory, err);
    if (!(percent > 0 && percent <= 100))
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "%s takes a percentage above 0 and up to 100, not '%s'", flag, text);
    options->memory = (whole_option){.given = true};
    options->memory_fraction = percent / 100;
    return MOEC_OK;
}

static moec_status parse_draft_tokens(const char *flag, const char *text, void *field,
                                      moec_error *err)
{
    return parse_whole_between(flag, text, 1, MOERUN_MAX_DRAFT_TOKENS, field, err);
}

static moec_status parse_host_memory(const char *flag, const char *text, void *field,
                                     moec_error *err)
{
    whole_option *size = field;
    *size = (whole_option){.given = true, .value = strcmp(text, "auto") == 0 ? UINT64_MAX : 0};
    if (size->value > 0 || strcmp(text, "0") == 0 || size_from_words(text, &size->value))
        return MOEC_OK;
    return moec_fail(err, MOEC_BAD_ARGUMENT, "%s takes auto, 0 or a size such as 48G, not '%s'",
                     flag, text);
}

#define FIELD(name) offsetof(sizing_options, name)

const option_row SIZING_OPTION_ROWS[] = {
    {"--memory", "SIZE", parse_memory, 0,
     "for each rank, as 80G or 512M; moerun also takes 90% of what is free"},
    {"--host-memory", "SIZE|auto", parse_host_memory, FIELD(host_memory),
     "for each rank: experts that do not fit the GPU may lie in this much of the host's memory"},
    {"--expert-slots", "N", parse_count, FIELD(expert_slots),
     "with --host-memory: the GPU caches at most so many experts"},
    {"--context", "N", parse_tokens, FIELD(context),
     "the most tokens in a sequence, as 4096 or 32k"},
    {"--max-sequences", "N", parse_count, FIELD(max_sequences), "the most that run at once"},
    {"--max-step-tokens", "N", parse_tokens, FIELD(max_step_tokens), "the most tokens in one step"},
    {"--cache-tokens", "N", parse_tokens, FIELD(cache_tokens), "the size of the KV cache"},
    {"--no-prefix-cache", NULL, parse_switch, FIELD(no_prefix_cache),
     "compute every prompt from its start"},
    {"--draft-tokens", "N", parse_draft_tokens, FIELD(draft_tokens),
     "draft so many tokens a step; default: as many as pay, for each batch size"},
    {"--no-sketch", NULL, parse_switch, FIELD(no_sketch),
     "spend no memory on the sketch of the head, and read all of the head"},
    {0},
};
