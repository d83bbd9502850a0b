#include "runtime/engine/drafts/step_cost.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/executor/hosting.h"

/* The rows of a chain read the same keys at about the same time, so caches serve most of them. */
static const double KEYS_OF_DRAFT = 0.4;

static const double USUAL_LINK_BYTES_PER_S = 25e9; /* PCIe 4. */

static void add_body_traffic(step_costs *self, const plan_launch *launch)
{
    const plan_traffic *traffic = &launch->traffic;
    self->expert_bytes += (double)traffic->expert_bytes;
    self->state_bytes += (double)traffic->state_bytes;
    /* Sparse attention reads little, however long the context is. */
    if (traffic->cache_bytes > 0 && launch->most_keys == 0)
        self->key_bytes[traffic->cache_kind] += traffic->cache_bytes;
}

moec_status step_costs_open(step_costs *self, const plan_file *plan, moec_error *err)
{
    *self = (step_costs){plan, calloc(plan->program_count, sizeof *self->program_seconds)};
    if (!self->program_seconds)
        return moec_out_of_memory(err);
    for (size_t index = 0; index < plan->program_count; index++) {
        const plan_program *program = &plan->programs[index];
        for (uint32_t i = 0; i < program->launch_count; i++) {
            const plan_launch *launch = &plan->launches[program->first_launch + i];
            const plan_traffic *traffic = &launch->traffic;
            if (launch->use != PLAN_USE_ALWAYS)
                continue;
            self->program_seconds[index] +=
                plan->drafting->seconds_per_launch +
                plan->drafting->seconds_per_byte * (double)traffic->weight_bytes;
            if (index == 0) /* All decode bodies have the same layers. */
                add_body_traffic(self, launch);
        }
    }
    return MOEC_OK;
}

void step_costs_close(step_costs *self)
{
    free(self->program_seconds);
}

double uniform_experts(const plan_file *plan, double rows)
{
    const plan_model *model = plan->model;
    if (model->experts == 0)
        return 0;
    double passed_over = 1 - (double)model->experts_per_token / model->experts;
    return plan->share.experts * (1 - pow(passed_over, rows));
}

static double varying_bytes(const step_costs *self, step_shape step)
{
    const plan_model *model = self->plan->model;
    double routed_rows = step.sequences + CHAIN_EXPERTS_OF_DRAFT * step.drafts;
    double bytes = self->expert_bytes * uniform_experts(self->plan, routed_rows) +
                   self->state_bytes * (step.sequences + step.drafting_sequences);
    for (uint32_t kind = 0; kind < model->cache_kind_count; kind++) {
        uint32_t window = model->cache_kinds[kind].window;
        uint32_t keys = window > 0 ? MOEC_MIN(window, step.mean_position) : step.mean_position;
        bytes += self->key_bytes[kind] * keys * (step.sequences + KEYS_OF_DRAFT * step.drafts);
    }
    return bytes;
}

double step_costs_estimate(const step_costs *self, const engine_sizes *sizes, step_shape step)
{
    const plan_file *plan = self->plan;
    uint32_t rows = step.sequences + step.drafts;
    program_list programs = {0};
    if (step.drafts > 0)
        programs_add_placing(plan, step.passes, step.drafting_sequences, &programs);
    int body = programs_find(plan, PLAN_PROGRAM_DECODE, rows);
    int sketched = programs_find_sketched_head(plan, sizes, body);
    programs_add_body(plan, sizes, body, &programs);
    programs_add_head(plan, sketched >= 0 ? sketched : programs_find(plan, PLAN_PROGRAM_HEAD, rows),
                      step.drafts > 0, &programs);
    double seconds = plan->drafting->seconds_per_byte * varying_bytes(self, step);
    for (uint32_t index = 0; index < programs.count; index++)
        seconds += self->program_seconds[programs.items[index]];
    /* A rejected draft brings in experts from the host like any other row. */
    double link_seconds = hosting_missed_bytes(plan, sizes->hosting) / USUAL_LINK_BYTES_PER_S;
    return seconds + (plan->drafting->seconds_per_row + link_seconds) * rows;
}
