/* The launches of a decode step, in words. */
#include <stdlib.h>
#include <string.h>

#include "compiler/cli/inspect.h"
#include "runtime/plan/split.h"

typedef struct {
    const char *name;
    uint32_t count;
} launch_count;

/* An entry for each different name, in the order in which they first run. */
typedef struct {
    launch_count *entries;
    size_t count;
} launch_counts;

static const char *name_of(const plan_file *part, const plan_launch *launch)
{
    return launch->kind == PLAN_LAUNCH_KERNEL ? part->strings + part->kernels[launch->kernel].name
                                              : plan_collective_name(launch->kind);
}

static void count_launches(const plan_file *part, plan_program_kind kind, launch_counts *counts)
{
    const plan_program *program = smallest_program(part, kind);
    for (uint32_t i = 0; program && i < program->launch_count; i++) {
        const plan_launch *launch = &part->launches[program->first_launch + i];
        if (launch->use != PLAN_USE_ALWAYS)
            continue;
        const char *name = name_of(part, launch);
        size_t at = 0;
        while (at < counts->count && strcmp(counts->entries[at].name, name) != 0)
            at++;
        counts->count += at == counts->count;
        counts->entries[at].name = name;
        counts->entries[at].count++;
    }
}

static void describe_unfused(const cJSON *unfused, moec_bytes *out)
{
    if (!cJSON_IsObject(unfused))
        return;
    bytes_append_text(out, unfused->child ? "Unfused  " : "Unfused   nothing");
    for (const cJSON *entry = unfused->child; entry; entry = entry->next)
        bytes_format(out, " %d x %s%s", entry->valueint, entry->string, entry->next ? "," : "");
    bytes_append_text(out, "\n");
}

void describe_decode_step(const plan_file *plan, const cJSON *choices, moec_bytes *out_text)
{
    uint32_t launches = decode_step_launches(plan);
    launch_counts counts = {calloc((size_t)launches + 1, sizeof(launch_count))};
    out_text->failed |= !counts.entries;
    if (!counts.entries)
        return;
    for (const plan_file *part = plan; part; part = next_stage(part)) {
        count_launches(part, PLAN_PROGRAM_DECODE, &counts);
        count_launches(part, PLAN_PROGRAM_HEAD, &counts);
    }
    bytes_format(out_text, "\nA step of the smallest decode bucket has %u launches\n", launches);
    for (size_t i = 0; i < counts.count; i++)
        bytes_format(out_text, "  %4u x %s\n", counts.entries[i].count, counts.entries[i].name);
    describe_unfused(json_member(choices, "unfused"), out_text);
    free(counts.entries);
}
