#include "runtime/engine/meter.h"

#include "runtime/base/numbers.h"
#include "runtime/engine/drafts/step_cost.h"

static const char *kernel_name(const plan_file *plan, size_t kernel)
{
    return plan->strings + plan->kernels[kernel].name;
}

moec_status meter_restart(meter *self, const plan_file *plan, uint32_t period, bool time_kernels,
                          moec_error *err)
{
    meter_close(self);
    if (period == 0)
        return MOEC_OK;
    moec_arena *arena = &self->arena;
    self->first_of_name = arena_allocate(arena, plan->kernel_count * sizeof(uint32_t));
    self->distinct_experts = arena_allocate(arena, plan->model->moe_layers * sizeof(uint32_t));
    self->expert_is_chosen = arena_allocate(arena, plan->model->experts * sizeof(bool));
    bool allocated = self->first_of_name && self->distinct_experts && self->expert_is_chosen;
    for (size_t phase = 0; phase < METER_PHASES; phase++) {
        self->phases[phase].kernels =
            arena_allocate(arena, plan->kernel_count * sizeof(kernel_totals));
        allocated = allocated && self->phases[phase].kernels;
    }
    if (!allocated)
        return moec_out_of_memory(err);
    for (size_t kernel = 0; kernel < plan->kernel_count; kernel++) {
        while (strcmp(kernel_name(plan, self->first_of_name[kernel]), kernel_name(plan, kernel)) !=
               0)
            self->first_of_name[kernel]++;
    }
    self->plan = plan;
    self->period = period;
    self->time_kernels = time_kernels;
    return MOEC_OK;
}

void meter_close(meter *self)
{
    arena_free(&self->arena);
    *self = (meter){0};
}

bool meter_wants(meter *self, const step_choice *choice)
{
    if (self->period == 0)
        return false;
    if (choice->prompt_row_count > 0)
        return self->time_kernels;
    return self->decode_steps++ % self->period == 0;
}

/* Returns the mean over the layers. */
static double count_experts(meter *self, const step_sample *sample)
{
    const plan_model *model = self->plan->model;
    const plan_share *own = &self->plan->share;
    double sum = 0;
    for (uint32_t layer = 0; layer < model->moe_layers; layer++) {
        uint32_t distinct = 0;
        memset(self->expert_is_chosen, 0, model->experts * sizeof(bool));
        for (size_t row = 0; row < sample->choice->row_count && distinct < model->experts; row++) {
            const int32_t *chosen =
                sample->routing + (row * model->moe_layers + layer) * model->experts_per_token;
            for (uint32_t rank = 0; rank < model->experts_per_token; rank++) {
                uint32_t expert = (uint32_t)chosen[rank];
                if (expert - own->first_expert >= own->experts || self->expert_is_chosen[expert])
                    continue;
                self->expert_is_chosen[expert] = true;
                distinct++;
            }
        }
        self->distinct_experts[layer] = distinct;
        sum += distinct;
    }
    return sum / model->moe_layers;
}

static uint64_t keys_in_sight(const step_choice *choice, uint32_t window, bool chunked)
{
    uint64_t keys = 0;
    for (uint32_t index = 0; index < choice->part_count; index++) {
        const step_part *part = &choice->parts[index];
        uint32_t earlier = part->first_position;
        if (window > 0)
            earlier = chunked ? earlier % window : MOEC_MIN(earlier, window - 1);
        keys += part->row_count + part->draft_count + earlier;
    }
    return keys;
}

static double launch_bytes(const meter *self, const plan_launch *launch, const step_sample *sample)
{
    const plan_traffic *traffic = &launch->traffic;
    const plan_model *model = self->plan->model;
    const step_choice *choice = sample->choice;
    double bytes = (double)traffic->weight_bytes +
                   (double)traffic->state_bytes * choice->part_count +
                   (double)traffic->refined_bytes * sample->refined_parts;
    if (traffic->moe_layer < model->moe_layers)
        bytes += (double)traffic->expert_bytes * self->distinct_experts[traffic->moe_layer];
    if (traffic->cache_bytes > 0 && traffic->cache_kind < model->cache_kind_count) {
        uint32_t window = model->cache_kinds[traffic->cache_kind].window;
        uint64_t keys = keys_in_sight(choice, window, traffic->chunked);
        if (launch->most_keys > 0)
            keys = MOEC_MIN(keys, (uint64_t)launch->most_keys * choice->row_count);
        bytes += (double)traffic->cache_bytes * (double)keys;
    }
    return bytes;
}

/* The clock entry that follows the last launch of the step's program at `place`. It is out of range
 * when there is none. */
static uint64_t end_clock(const plan_file *plan, const program_list *programs, uint32_t place)
{
    const plan_program *own = &plan->programs[programs->items[place]];
    if (plan_records_its_end(own->kind))
        return (uint64_t)plan->launches[own->first_launch + own->launch_count - 1].clock + 1;
    if (place + 1 == programs->count)
        return UINT64_MAX;
    const plan_program *next = &plan->programs[programs->items[place + 1]];
    return next->launch_count > 0 ? plan->launches[next->first_launch].clock : UINT64_MAX;
}

/* A collective has no clock, so its time counts as that of the kernel before it. A launch that runs
 * beside others counts only as far as it holds them up. */
static bool is_timed(const plan_launch *launch, const step_sample *sample)
{
    return launch->kind == PLAN_LAUNCH_KERNEL &&
           (launch->use == PLAN_USE_ALWAYS ||
            (launch->use == PLAN_USE_WITH_CACHE && sample->has_expert_cache));
}

static uint32_t next_kernel(const step_sample *sample, const plan_launch *launches, uint32_t index,
                            uint32_t count)
{
    while (index < count && !is_timed(&launches[index], sample))
        index++;
    return index;
}

static moerun_phase phase_of(const step_sample *sample)
{
    return sample->choice->prompt_row_count > 0 ? MOERUN_PHASE_PREFILL : MOERUN_PHASE_DECODE;
}

static void add_program(const meter *self, const step_sample *sample, uint32_t place,
                        phase_totals *totals)
{
    const plan_file *plan = self->plan;
    const program_list *programs = &sample->programs;
    int program = programs->items[place];
    /* Of a program that runs several times, the clocks have the last. */
    bool runs_again = place + 1 < programs->count && programs->items[place + 1] == program;
    const plan_launch *launches = plan->launches + plan->programs[program].first_launch;
    uint32_t count = plan->programs[program].launch_count;
    for (uint32_t index = next_kernel(sample, launches, 0, count), next; index < count;
         index = next) {
        next = next_kernel(sample, launches, index + 1, count);
        kernel_totals *kernel = &totals->kernels[self->first_of_name[launches[index].kernel]];
        double bytes = launch_bytes(self, &launches[index], sample);
        totals->bytes += bytes;
        kernel->bytes += bytes;
        kernel->launches++;

        uint64_t start = launches[index].clock;
        uint64_t end = next < count ? launches[next].clock : end_clock(plan, programs, place);
        if (runs_again || start >= sample->clock_count || end >= sample->clock_count)
            continue;
        /* Signed, so that the times of launches that overlap still add up to the step's. */
        kernel->seconds += (double)(int64_t)(sample->clocks[end] - sample->clocks[start]) * 1e-9;
        kernel->timed_launches++;
        moerun_launch launch = {
            .name = kernel_name(plan, launches[index].kernel),
            .phase = phase_of(sample),
            .tokens = sample->choice->row_count,
            .step =
                self->phases[MOERUN_PHASE_DECODE].steps + self->phases[MOERUN_PHASE_PREFILL].steps,
            .start_ns = sample->clocks[start],
            .end_ns = sample->clocks[end],
            .bytes = bytes,
        };
        if (self->on_launch)
            self->on_launch(self->launch_context, &launch);
    }
}

void meter_add(meter *self, const step_sample *sample)
{
    if (self->period == 0)
        return;
    const plan_model *model = self->plan->model;
    phase_totals *totals = &self->phases[phase_of(sample)];
    totals->steps++;
    totals->rows += sample->choice->row_count;
    if (model->moe_layers > 0) {
        totals->experts += count_experts(self, sample);
        totals->uniform_experts += uniform_experts(self->plan, sample->choice->row_count);
    }
    for (uint32_t place = 0; place < sample->programs.count; place++)
        add_program(self, sample, place, totals);
}

static bool has_samples(const meter *self, moerun_phase phase)
{
    return (unsigned)phase < METER_PHASES && self->phases[phase].steps > 0;
}

moerun_step_profile meter_step_profile(const meter *self, moerun_phase phase)
{
    if (!has_samples(self, phase))
        return (moerun_step_profile){0};
    const phase_totals *totals = &self->phases[phase];
    double steps = (double)totals->steps;
    return (moerun_step_profile){
        .steps = totals->steps,
        .tokens_per_step = totals->rows / steps,
        .bytes_per_step = totals->bytes / steps,
        .experts_per_layer = totals->experts / steps,
        .uniform_experts_per_layer = totals->uniform_experts / steps,
    };
}

bool meter_kernel_profile(const meter *self, moerun_phase phase, size_t index,
                          moerun_kernel_profile *out_profile)
{
    if (!has_samples(self, phase))
        return false;
    size_t seen = 0;
    for (size_t kernel = 0; kernel < self->plan->kernel_count; kernel++) {
        const kernel_totals *totals = &self->phases[phase].kernels[kernel];
        if (totals->launches == 0 || seen++ < index)
            continue;
        *out_profile = (moerun_kernel_profile){
            .name = kernel_name(self->plan, kernel),
            .launches_per_step = (double)totals->launches / (double)self->phases[phase].steps,
            .seconds_per_launch = totals->seconds / (double)MOEC_MAX(totals->timed_launches, 1),
            .bytes_per_launch = totals->bytes / (double)totals->launches,
        };
        return true;
    }
    return false;
}
