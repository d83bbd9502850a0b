/* moerun bench: a fixed number of clients, each sending its next request when the last has ended.
 */
#include "runtime/cli/commands/bench.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/file.h"
#include "runtime/base/numbers.h"
#include "runtime/base/units.h"
#include "runtime/cli/commands/bench_trace.h"

enum {
    DEFAULT_INPUT = 1024,
    DEFAULT_OUTPUT = 256,
    NEXT_TURN_INPUT = 32,
    WARM_UP_OUTPUT = 4,
    SAMPLING_PERIOD = 16,
};

typedef struct {
    program *owner;
    workload work;
    moerun_sampling sampling;
    moec_bytes *latencies; /* NULL while warming up. */
    bench_trace *trace;    /* NULL without --trace. */
    uint64_t draws;
    uint64_t prompt_tokens;
    uint32_t submitted;
    moec_status status;
    moec_error cause;
} bench_run;

typedef struct {
    bench_run *run;
    int32_t *tokens; /* The conversation so far. */
    uint32_t token_count;
    uint32_t turn;
    double submitted_at;
    double first_token_at;
    double last_token_at;
} client;

static void on_event(void *context, const moerun_event *event);

static uint64_t conversation_tokens(workload work)
{
    uint64_t later_turns = (uint64_t)(work.turns - 1) * (NEXT_TURN_INPUT + work.output);
    return (uint64_t)work.input + work.output + later_turns;
}

static void submit_turn(client *sender)
{
    bench_run *run = sender->run;
    program *owner = run->owner;
    uint32_t input = sender->turn++ == 0 ? run->work.input : NEXT_TURN_INPUT;
    for (uint32_t added = 0; added < input; added++)
        sender->tokens[sender->token_count++] =
            (int32_t)(mix_bits(run->draws++) % owner->info->vocabulary);
    run->prompt_tokens += sender->token_count;
    run->sampling.seed++;
    moerun_request request = {
        .size = sizeof request,
        .tokens = sender->tokens,
        .token_count = sender->token_count,
        .on_event = on_event,
        .context = sender,
        .sampling = &run->sampling,
        .max_tokens = run->work.output,
        .ignore_stop_tokens = true,
        .no_logprobs = true,
    };
    sender->submitted_at = monotonic_seconds();
    run->status = program_check(
        owner, moerun_submit(owner->engine, &request, NULL, &owner->library_error), &run->cause);
}

static void submit_next(client *sender)
{
    bench_run *run = sender->run;
    if (run->submitted == run->work.requests || run->status != MOEC_OK)
        return;
    run->submitted++;
    sender->turn = 0;
    sender->token_count = 0;
    submit_turn(sender);
}

static void record(const bench_run *run, latency_kind kind, double seconds)
{
    if (run->latencies)
        bytes_append(&run->latencies[kind], &seconds, sizeof seconds);
}

static void on_token(client *sender, const moerun_event *event)
{
    double now = monotonic_seconds();
    sender->tokens[sender->token_count++] = event->token;
    if (event->output_tokens == 1) {
        sender->first_token_at = now;
        record(sender->run, sender->turn == 1 ? LATENCY_FIRST_TOKEN : LATENCY_NEXT_TURN,
               now - sender->submitted_at);
    } else {
        record(sender->run, LATENCY_BETWEEN_TOKENS, now - sender->last_token_at);
    }
    sender->last_token_at = now;
}

static void on_event(void *context, const moerun_event *event)
{
    client *sender = context;
    bench_run *run = sender->run;
    if (event->kind == MOERUN_EVENT_TOKEN)
        on_token(sender, event);
    if (event->kind != MOERUN_EVENT_DONE || run->status != MOEC_OK)
        return;
    if (event->status != MOERUN_OK) {
        run->status = moec_fail(&run->cause, event->status, "%s", event->message);
        return;
    }
    record(run, LATENCY_END_TO_END, sender->last_token_at - sender->submitted_at);
    if (event->output_tokens > 1)
        record(run, LATENCY_PER_TOKEN,
               (sender->last_token_at - sender->first_token_at) / (event->output_tokens - 1));
    if (sender->turn < run->work.turns)
        submit_turn(sender);
    else
        submit_next(sender);
}

static moec_status run_workload(bench_run *run, workload work, moec_error *err)
{
    program *owner = run->owner;
    client *clients = calloc(work.concurrency, sizeof *clients);
    size_t tokens_each = conversation_tokens(work);
    int32_t *tokens = calloc(work.concurrency, tokens_each * sizeof *tokens);
    if (!clients || !tokens) {
        free(clients);
        free(tokens);
        return moec_out_of_memory(err);
    }
    run->work = work;
    run->submitted = 0;
    run->prompt_tokens = 0;
    for (uint32_t index = 0; index < work.concurrency; index++) {
        clients[index] = (client){.run = run, .tokens = tokens + index * tokens_each};
        submit_next(&clients[index]);
    }
    moerun_status status = moerun_run(owner->engine, &owner->library_error);
    free(clients);
    free(tokens);
    if (run->status != MOEC_OK)
        return moec_fail(err, run->status, "%s", run->cause.message);
    return program_check(owner, status, err);
}

/* One prompt of at most a step, then a few steps with every client, on prompts of one token. */
static moec_status warm_up(bench_run *run, workload work, moec_error *err)
{
    const moerun_engine_info *loaded = moerun_describe_engine(run->owner->engine);
    uint32_t input = MOEC_MIN(work.input, loaded->max_step_tokens);
    uint32_t output = MOEC_MIN(work.output, WARM_UP_OUTPUT);
    uint32_t clients = MOEC_MIN(work.concurrency, loaded->max_sequences);
    MOEC_TRY(run_workload(run, (workload){input, output, 1, 1, MOEC_MIN(work.turns, 2)}, err));
    return clients > 1 ? run_workload(run, (workload){1, output, clients, clients, 1}, err)
                       : MOEC_OK;
}

static moerun_sampling choose_sampling(const program *self)
{
    const cli_options *options = &self->options;
    bool samples = options->temperature.given || options->top_k.given || options->top_p.given ||
                   options->min_p.given;
    moerun_sampling sampling = {.size = sizeof sampling};
    if (samples)
        sampling = program_sampling(self);
    sampling.seeded = true;
    return sampling;
}

static moec_status read_traffic(program *self, moerun_expert_traffic *out_traffic, moec_error *err)
{
    out_traffic->size = sizeof *out_traffic;
    return program_check(
        self, moerun_read_expert_traffic(self->engine, out_traffic, &self->library_error), err);
}

static moec_status measure(bench_run *run, bench_results *results, moec_error *err)
{
    program *self = run->owner;
    MOEC_TRY(warm_up(run, results->work, err));
    moerun_status probed =
        moerun_measure_bandwidth(self->engine, &results->read_bytes_per_s, &self->library_error);
    if (probed != MOERUN_UNSUPPORTED)
        MOEC_TRY(program_check(self, probed, err));
    uint32_t period = run->trace ? 1 : SAMPLING_PERIOD;
    bool times_kernels = self->options.profile || run->trace;
    MOEC_TRY(program_check(
        self, moerun_sample_steps(self->engine, period, times_kernels, &self->library_error), err));
    if (run->trace)
        moerun_watch_launches(self->engine, bench_trace_add, run->trace);
    run->latencies = results->latencies;
    moerun_read_statistics(self->engine, &results->before);
    MOEC_TRY(read_traffic(self, &results->experts_before, err));
    double start = monotonic_seconds();
    MOEC_TRY(run_workload(run, results->work, err));
    results->seconds = monotonic_seconds() - start;
    results->prompt_tokens = run->prompt_tokens;
    moerun_read_statistics(self->engine, &results->after);
    for (size_t kind = 0; kind < LATENCY_KINDS; kind++)
        MOEC_TRY(bytes_check(&results->latencies[kind], err));
    return read_traffic(self, &results->experts_after, err);
}

static moec_status load_for(program *self, workload work, moec_error *err)
{
    uint64_t needed = conversation_tokens(work);
    uint64_t context = option_or(self->options.sizing.context, self->info->max_context);
    if (needed > context && work.turns > 1)
        return moec_fail(err, MOEC_TOO_LONG,
                         "%u turns come to %llu tokens, more than the context of %llu", work.turns,
                         (unsigned long long)needed, (unsigned long long)context);
    if (needed > context)
        return moec_fail(err, MOEC_TOO_LONG,
                         "%u tokens in and %u out are more than the context of %llu", work.input,
                         work.output, (unsigned long long)context);
    /* Only conversations are there to measure the prefix cache. */
    self->options.sizing.no_prefix_cache |= work.turns == 1;
    return program_load(self, (uint32_t)needed, work.concurrency, err);
}

static moec_status force(program *self, moec_error *err)
{
    const cli_options *options = &self->options;
    moerun_forcing forcing = {sizeof forcing, options->acceptance.given, options->acceptance.value,
                              options->text_routing};
    if (!forcing.forces_acceptance && !forcing.text_routing)
        return MOEC_OK;
    return program_check(self, moerun_force(self->engine, &forcing, &self->library_error), err);
}

static moec_status bench(program *self, bench_trace *trace, moec_error *err)
{
    const cli_options *options = &self->options;
    workload work = {
        .input = (uint32_t)option_or(options->input, DEFAULT_INPUT),
        .output = (uint32_t)option_or(options->output, DEFAULT_OUTPUT),
        .concurrency = (uint32_t)option_or(options->concurrency, 1),
        .turns = (uint32_t)option_or(options->turns, 1),
    };
    work.requests = (uint32_t)option_or(options->requests, work.concurrency);
    work.concurrency = MOEC_MIN(work.concurrency, work.requests);
    MOEC_TRY(load_for(self, work, err));
    MOEC_TRY(force(self, err));

    bench_results results = {
        .work = work,
        .load_seconds = monotonic_seconds() - self->started_at,
        .before.size = sizeof results.before,
        .after.size = sizeof results.after,
    };
    bench_run run = {
        .owner = self,
        .trace = trace,
        .sampling = choose_sampling(self),
        .draws = mix_bits(options->seed.value),
    };
    moec_status status = measure(&run, &results, err);
    if (status == MOEC_OK)
        status = bench_report(self, &results, err);
    for (size_t kind = 0; kind < LATENCY_KINDS; kind++)
        bytes_free(&results.latencies[kind]);
    return status;
}

moec_status command_bench(program *self, moec_error *err)
{
    const char *path = self->options.trace;
    if (!path)
        return bench(self, NULL, err);
    if (file_is_same(path, self->options.plan))
        return moec_fail(err, MOEC_BAD_ARGUMENT, "--trace %s would overwrite the plan", path);
    FILE *file = fopen(path, "we");
    if (!file)
        return moec_fail(err, MOEC_IO, "%s: %s", path, strerror(errno));
    bench_trace trace = bench_trace_start(file);
    moec_status status = bench(self, &trace, err);
    program_unload(self);
    moec_error unused;
    moec_status written = bench_trace_finish(&trace, path, status == MOEC_OK ? err : &unused);
    return status == MOEC_OK ? written : status;
}
