/* moerun bench: a fixed number of clients, each sending its next request when the last has ended.
 */
#include "runtime/cli/bench.h"

#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/base/units.h"

enum {
    DEFAULT_INPUT = 1024,
    DEFAULT_OUTPUT = 256,
    WARM_UP_OUTPUT = 4,
    SAMPLING_PERIOD = 16,
};

typedef struct {
    program *owner;
    workload work;
    moerun_sampling sampling;
    moec_bytes *latencies; /* NULL while warming up. */
    int32_t *prompt;
    uint64_t draws;
    uint32_t submitted;
    moec_status status;
    moec_error cause;
} bench_run;

typedef struct {
    bench_run *run;
    double submitted_at;
    double first_token_at;
    double last_token_at;
} client;

static void on_event(void *context, const moerun_event *event);

static void submit_next(client *sender)
{
    bench_run *run = sender->run;
    program *owner = run->owner;
    if (run->submitted == run->work.requests || run->status != MOEC_OK)
        return;
    run->submitted++;
    run->sampling.seed++;
    for (uint32_t at = 0; at < run->work.input; at++)
        run->prompt[at] = (int32_t)(mix_bits(run->draws++) % owner->info->vocabulary);
    moerun_request request = {
        .size = sizeof request,
        .tokens = run->prompt,
        .token_count = run->work.input,
        .on_event = on_event,
        .context = sender,
        .sampling = &run->sampling,
        .max_tokens = run->work.output,
        .ignore_stop_tokens = true,
    };
    sender->submitted_at = monotonic_seconds();
    run->status = program_check(
        owner, moerun_submit(owner->engine, &request, NULL, &owner->library_error), &run->cause);
}

static void record(const bench_run *run, latency_kind kind, double seconds)
{
    if (run->latencies)
        bytes_append(&run->latencies[kind], &seconds, sizeof seconds);
}

static void on_token(client *sender, uint32_t output_tokens)
{
    double now = monotonic_seconds();
    if (output_tokens == 1) {
        sender->first_token_at = now;
        record(sender->run, LATENCY_FIRST_TOKEN, now - sender->submitted_at);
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
        on_token(sender, event->output_tokens);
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
    submit_next(sender);
}

static moec_status run_workload(bench_run *run, workload work, moec_error *err)
{
    program *owner = run->owner;
    client *clients = calloc(work.concurrency, sizeof *clients);
    if (!clients)
        return moec_out_of_memory(err);
    run->work = work;
    run->submitted = 0;
    for (uint32_t index = 0; index < work.concurrency; index++) {
        clients[index].run = run;
        submit_next(&clients[index]);
    }
    moerun_status status = moerun_run(owner->engine, &owner->library_error);
    free(clients);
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
    MOEC_TRY(run_workload(run, (workload){input, output, 1, 1}, err));
    return clients > 1 ? run_workload(run, (workload){1, output, clients, clients}, err) : MOEC_OK;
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

static moec_status measure(bench_run *run, bench_results *results, moec_error *err)
{
    program *self = run->owner;
    MOEC_TRY(warm_up(run, results->work, err));
    moerun_status probed =
        moerun_measure_bandwidth(self->engine, &results->read_bytes_per_s, &self->library_error);
    if (probed != MOERUN_UNSUPPORTED)
        MOEC_TRY(program_check(self, probed, err));
    MOEC_TRY(program_check(self,
                           moerun_sample_steps(self->engine, SAMPLING_PERIOD, self->options.profile,
                                               &self->library_error),
                           err));
    run->latencies = results->latencies;
    moerun_read_statistics(self->engine, &results->before);
    double start = monotonic_seconds();
    MOEC_TRY(run_workload(run, results->work, err));
    results->seconds = monotonic_seconds() - start;
    moerun_read_statistics(self->engine, &results->after);
    for (size_t kind = 0; kind < LATENCY_KINDS; kind++)
        MOEC_TRY(bytes_check(&results->latencies[kind], err));
    return MOEC_OK;
}

static moec_status load_for(program *self, workload work, moec_error *err)
{
    uint64_t needed = (uint64_t)work.input + work.output;
    uint64_t context = option_or(self->options.context, self->info->max_context);
    if (needed > context)
        return moec_fail(err, MOEC_TOO_LONG,
                         "%u tokens in and %u out are more than the context of %llu", work.input,
                         work.output, (unsigned long long)context);
    return program_load(self, (uint32_t)needed, work.concurrency, err);
}

moec_status command_bench(program *self, moec_error *err)
{
    const cli_options *options = &self->options;
    workload work = {
        .input = (uint32_t)option_or(options->input, DEFAULT_INPUT),
        .output = (uint32_t)option_or(options->output, DEFAULT_OUTPUT),
        .concurrency = (uint32_t)option_or(options->concurrency, 1),
    };
    work.requests = (uint32_t)option_or(options->requests, work.concurrency);
    work.concurrency = MOEC_MIN(work.concurrency, work.requests);
    MOEC_TRY(load_for(self, work, err));

    bench_results results = {
        .work = work,
        .load_seconds = monotonic_seconds() - self->started_at,
        .before.size = sizeof results.before,
        .after.size = sizeof results.after,
    };
    bench_run run = {
        .owner = self,
        .sampling = choose_sampling(self),
        .prompt = calloc(work.input, sizeof(int32_t)),
        .draws = mix_bits(options->seed.value),
    };
    moec_status status = run.prompt ? measure(&run, &results, err) : moec_out_of_memory(err);
    if (status == MOEC_OK)
        status = bench_report(self, &results, err);
    for (size_t kind = 0; kind < LATENCY_KINDS; kind++)
        bytes_free(&results.latencies[kind]);
    free(run.prompt);
    return status;
}
