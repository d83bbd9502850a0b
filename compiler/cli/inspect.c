#include "compiler/cli/inspect.h"

#include <stdio.h>
#include <string.h>

#include "compiler/cli/commands.h"
#include "runtime/plan/split.h"

void describe_buckets(const plan_file *plan, plan_program_kind kind, const char *separator,
                      moec_bytes *out_text)
{
    const char *before = "";
    for (size_t i = 0; i < plan->program_count; i++) {
        if (plan->programs[i].kind != kind)
            continue;
        bytes_format(out_text, "%s%u", before, plan->programs[i].rows);
        before = separator;
    }
}

const plan_program *smallest_program(const plan_file *part, plan_program_kind kind)
{
    for (size_t i = 0; i < part->program_count; i++)
        if (part->programs[i].kind == kind)
            return &part->programs[i];
    return NULL;
}

const plan_file *next_stage(const plan_file *part)
{
    uint32_t stage_parts = split_parts(&part->split) / split_size(&part->split, PLAN_AXIS_STAGE);
    for (uint32_t i = 0; part && i < stage_parts; i++)
        part = part->next;
    return part;
}

static uint32_t usual_launches(const plan_file *part, plan_program_kind kind)
{
    const plan_program *program = smallest_program(part, kind);
    uint32_t count = 0;
    for (uint32_t i = 0; program && i < program->launch_count; i++)
        count += part->launches[program->first_launch + i].use == PLAN_USE_ALWAYS;
    return count;
}

uint32_t decode_step_launches(const plan_file *plan)
{
    uint32_t launches = 0;
    for (const plan_file *part = plan; part; part = next_stage(part))
        launches +=
            usual_launches(part, PLAN_PROGRAM_DECODE) + usual_launches(part, PLAN_PROGRAM_HEAD);
    return launches;
}

static bool is_in_earlier_part(const kernel_walk *walk, const plan_kernel *kernel)
{
    const char *cubins = walk->part->cubins.data;
    for (const plan_file *part = walk->plan; part != walk->part; part = part->next) {
        for (size_t i = 0; cubins && i < part->kernel_count; i++) {
            const plan_kernel *other = &part->kernels[i];
            if (other->cubin_bytes == kernel->cubin_bytes && other->cubin_bytes > 0 &&
                memcmp((const char *)part->cubins.data + other->cubin_offset,
                       cubins + kernel->cubin_offset, kernel->cubin_bytes) == 0)
                return true;
        }
    }
    return false;
}

const plan_kernel *next_kernel(kernel_walk *walk)
{
    for (walk->part = walk->part ? walk->part : walk->plan; walk->part;
         walk->part = walk->part->next) {
        while (walk->next < walk->part->kernel_count) {
            const plan_kernel *kernel = &walk->part->kernels[walk->next++];
            if (!is_in_earlier_part(walk, kernel))
                return kernel;
        }
        walk->next = 0;
    }
    return NULL;
}

moec_status run_inspect(const inspect_options *options, moec_error *err)
{
    plan_file *plan = NULL;
    MOEC_TRY(plan_open(options->plan, &plan, err));
    cJSON *choices = NULL;
    moec_bytes text = {0};
    moec_status status = MOEC_OK;
    if (plan->choices.data)
        status = json_parse(plan->choices.data, plan->choices.size, &choices, err);
    if (status != MOEC_OK) {
        moec_error_prefix(err, "%s: its record of choices", options->plan);
        goto done;
    }
    if (options->json)
        describe_in_json(plan, choices, &text);
    else
        describe_in_words(plan, choices, &text);
    status = bytes_check(&text, err);
    if (status == MOEC_OK)
        fputs(bytes_text(&text), stdout);
done:
    bytes_free(&text);
    cJSON_Delete(choices);
    plan_close(plan);
    return status;
}
