#include "compiler/tuning/stopwatch.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"

enum {
    PROMPT_TOKENS = 1024, /* Decode is timed after prompts of this length. */
    WARM_UP_STEPS = 4,
    DECODE_STEPS = 48,
    /* A prefill bucket is repeated until it has run this many tokens, within these bounds. */
    PREFILL_TOKENS = 16384,
    FEWEST_PREFILL_STEPS = 6,
    MOST_PREFILL_STEPS = 24,
};

typedef struct {
    const moec_module *module;
    moec_tuning *trial;
    moerun_engine *engine;
    int32_t *tokens; /* Room for a whole context. */
    uint64_t random;
    /* The programs that are being timed. A prefill body has no head here. */
    const module_program *body;
    const module_program *head;
    uint64_t step;
    size_t launch; /* Counts through the step's body and then its head. */
    int timed_steps;
    moerun_error error;
} stopwatch;

static moec_status from_library(const stopwatch *self, moerun_status status, moec_error *err)
{
    return status == MOERUN_OK
               ? MOEC_OK
               : moec_fail(err, MOEC_DEVICE, "--autotune failed: %s", self->error.message);
}

static tuning_entry *entry_of(const stopwatch *self, const module_program *program, size_t launch)
{
    return tuning_find(self->trial, program->kind, program->rows,
                       &program->launches.items[launch].site);
}

/* A kernel that gets a warning is of no use, however fast it may be. */
static void rule_out_flawed_kernels(const stopwatch *self, const module_program *program)
{
    for (size_t i = 0; i < program->launches.count; i++) {
        const module_launch *launch = &program->launches.items[i];
        tuning_entry *entry = entry_of(self, program, i);
        const module_kernel *kernel = &self->module->kernels.items[launch->kernel];
        bool is_varied = entry->tiles > 0 || entry->backend > 0;
        if (is_varied && (kernel->spill_bytes > 0 || kernel->serialisation > 0))
            entry->seconds = INFINITY;
    }
}

/* `number` counts the launches that run with all weights on the card. Gives NULL past the last. */
static tuning_entry *entry_of_timed(const stopwatch *self, size_t number)
{
    const module_program *programs[] = {self->body, self->head};
    for (size_t part = 0; part < MOEC_COUNT(programs) && programs[part]; part++)
        for (size_t i = 0; i < programs[part]->launches.count; i++)
            if (programs[part]->launches.items[i].use == PLAN_USE_ALWAYS && number-- == 0)
                return entry_of(self, programs[part], i);
    return NULL;
}

static void add_launch(void *context, const moerun_launch *launch)
{
    stopwatch *self = context;
    bool is_decode = launch->phase == MOERUN_PHASE_DECODE;
    if (!self->body || is_decode != (self->body->kind == PLAN_PROGRAM_DECODE) ||
        launch->tokens != (uint32_t)self->body->rows)
        return;
    self->launch = launch->step == self->step ? self->launch + 1 : 0;
    self->step = launch->step;
    self->timed_steps += self->launch == 0;
    tuning_entry *entry = entry_of_timed(self, self->launch);
    if (entry)
        entry->seconds += (double)(int64_t)(launch->end_ns - launch->start_ns) * 1e-9;
}

static void start_timing(stopwatch *self, const module_program *body)
{
    self->body = body;
    self->head = NULL;
    self->timed_steps = 0;
    for (size_t i = 0; body->kind == PLAN_PROGRAM_DECODE && i < self->module->programs.count; i++) {
        const module_program *program = &self->module->programs.items[i];
        if (program->kind == PLAN_PROGRAM_HEAD && program->rows == body->rows)
            self->head = program;
    }
}

static void stop_timing(stopwatch *self)
{
    for (size_t i = 0; i < self->trial->count; i++) {
        tuning_entry *entry = &self->trial->items[i];
        bool is_timed =
            entry->kind == self->body->kind || (self->head && entry->kind == PLAN_PROGRAM_HEAD);
        if (is_timed && entry->rows == self->body->rows)
            entry->seconds /= MOEC_MAX(self->timed_steps, 1);
    }
    self->body = NULL;
}

static void ignore_event(void *context, const moerun_event *event)
{
    (void)context;
    (void)event;
}

/* Every trial gets the same tokens. Sampling keeps the sequences, and so their experts, apart. */
static moec_status submit(stopwatch *self, uint32_t prompt_tokens, uint32_t max_tokens,
                          moerun_request_id *out_id, moec_error *err)
{
    for (uint32_t i = 0; i < prompt_tokens; i++)
        self->tokens[i] = (int32_t)(mix_bits(self->random++) % self->module->model.vocabulary);
    moerun_sampling sampling = {sizeof sampling, .temperature = 1, .seeded = true,
                                .seed = self->random};
    moerun_request request = {sizeof request,
                              .tokens = self->tokens,
                              .token_count = prompt_tokens,
                              .on_event = ignore_event,
                              .sampling = &sampling,
                              .max_tokens = max_tokens,
                              .ignore_stop_tokens = true};
    return from_library(self, moerun_submit(self->engine, &request, out_id, &self->error), err);
}

static moec_status run_steps(stopwatch *self, int steps, moec_error *err)
{
    for (int i = 0; i < steps; i++)
        MOEC_TRY(from_library(self, moerun_step(self->engine, &self->error), err));
    return MOEC_OK;
}

static moec_status run_prompts(stopwatch *self, int rows, moec_error *err)
{
    uint32_t longest = moerun_describe_engine(self->engine)->context - 1;
    for (uint32_t left = (uint32_t)rows; left > 0; left -= MOEC_MIN(left, longest))
        MOEC_TRY(submit(self, MOEC_MIN(left, longest), 1, NULL, err));
    return from_library(self, moerun_run(self->engine, &self->error), err);
}

static moec_status time_prefill(stopwatch *self, const module_program *body, moec_error *err)
{
    MOEC_TRY(run_prompts(self, body->rows, err));
    start_timing(self, body);
    int steps =
        MOEC_MAX(MOEC_MIN(PREFILL_TOKENS / body->rows, MOST_PREFILL_STEPS), FEWEST_PREFILL_STEPS);
    for (int i = 0; i < steps; i++)
        MOEC_TRY(run_prompts(self, body->rows, err));
    stop_timing(self);
    return MOEC_OK;
}

static moec_status run_until_decoding(stopwatch *self, moec_error *err)
{
    moerun_statistics before = {sizeof before};
    moerun_read_statistics(self->engine, &before);
    moerun_statistics now = before;
    while (now.decode_steps == before.decode_steps && moerun_has_work(self->engine, 0)) {
        MOEC_TRY(run_steps(self, 1, err));
        moerun_read_statistics(self->engine, &now);
    }
    return MOEC_OK;
}

/* The buckets come in rising order, and each adds sequences to those of the one before. */
static moec_status time_decode(stopwatch *self, const module_program *body, int *running,
                               moec_error *err)
{
    const moerun_engine_info *engine = moerun_describe_engine(self->engine);
    if ((uint32_t)body->rows > engine->max_sequences)
        return MOEC_OK;
    for (; *running < body->rows; ++*running)
        MOEC_TRY(submit(self, MOEC_MIN(PROMPT_TOKENS, engine->context / 2), 0, NULL, err));
    MOEC_TRY(run_steps(self, 2, err)); /* A decode step from before may still be under way. */
    MOEC_TRY(run_until_decoding(self, err));
    MOEC_TRY(run_steps(self, WARM_UP_STEPS, err));
    start_timing(self, body);
    MOEC_TRY(run_steps(self, DECODE_STEPS, err));
    stop_timing(self);
    return MOEC_OK;
}

static moec_status time_programs(stopwatch *self, moec_error *err)
{
    const moec_module *module = self->module;
    self->tokens = calloc(moerun_describe_engine(self->engine)->context, sizeof *self->tokens);
    if (!self->tokens)
        return moec_out_of_memory(err);
    MOEC_TRY(from_library(self, moerun_sample_steps(self->engine, 1, true, &self->error), err));
    moerun_watch_launches(self->engine, add_launch, self);
    for (size_t i = 0; i < module->programs.count; i++)
        if (module->programs.items[i].kind == PLAN_PROGRAM_PREFILL)
            MOEC_TRY(time_prefill(self, &module->programs.items[i], err));
    int running = 0;
    for (size_t i = 0; i < module->programs.count; i++)
        if (module->programs.items[i].kind == PLAN_PROGRAM_DECODE)
            MOEC_TRY(time_decode(self, &module->programs.items[i], &running, err));
    return MOEC_OK;
}

/* Room for the longest prompt, and for every step of the first decoding sequence. */
static uint32_t context_for(const moec_module *module)
{
    uint32_t longest_prompt = 0;
    uint32_t decoded = 2 * PROMPT_TOKENS;
    for (size_t i = 0; i < module->programs.count; i++) {
        const module_program *program = &module->programs.items[i];
        longest_prompt = MOEC_MAX(longest_prompt, (uint32_t)program->rows);
        decoded += program->kind == PLAN_PROGRAM_DECODE ? WARM_UP_STEPS + DECODE_STEPS : 0;
    }
    return MOEC_MIN(MOEC_MAX(longest_prompt + 1, decoded), module->model.max_context);
}

moec_status stopwatch_run(const moerun_plan *plan, const moec_module *module, bool checks_answers,
                          moec_tuning *trial, moec_error *err)
{
    stopwatch self = {module, trial, .step = UINT64_MAX};
    if (trial->count == 0)
        MOEC_TRY(module_list_sites(module, trial, err));
    for (size_t i = 0; i < trial->count; i++)
        trial->items[i].seconds = 0;
    for (size_t i = 0; i < module->programs.count; i++)
        if (module->programs.items[i].kind <= PLAN_PROGRAM_HEAD)
            rule_out_flawed_kernels(&self, &module->programs.items[i]);
    moerun_load_options options = {sizeof options, .context = context_for(module),
                                   .no_prefix_cache = true};
    if (checks_answers)
        MOEC_TRY(from_library(&self, moerun_verify(plan, &options, NULL, NULL, &self.error), err));
    MOEC_TRY(from_library(&self, moerun_load(plan, &options, &self.engine, &self.error), err));
    moec_status status = time_programs(&self, err);
    self.body = NULL;
    moerun_unload(self.engine);
    free(self.tokens);
    return status;
}
