/* bench's figures as JSON, and as a table made from that JSON. What was not measured is null. */
#include <math.h>
#include <stdlib.h>

#include "runtime/cli/commands/bench.h"

static const char *const LATENCY_KEYS[LATENCY_KINDS] = {"ttft_ms", "tpot_ms", "itl_ms", "e2e_ms",
                                                        "next_turn_ttft_ms"};
static const char *const LATENCY_LABELS[LATENCY_KINDS] = {
    "first token", "per token", "between tokens", "end to end", "first token of a later turn"};
static const char *const PHASE_KEYS[] = {
    [MOERUN_PHASE_DECODE] = "decode", [MOERUN_PHASE_PREFILL] = "prefill"};

static double ratio(double amount, double per)
{
    return per > 0 ? amount / per : NAN;
}

static void add(cJSON *object, const char *key, double value)
{
    if (isfinite(value))
        cJSON_AddNumberToObject(object, key, value);
    else
        cJSON_AddNullToObject(object, key);
}

static double get(const cJSON *object, const char *key)
{
    const cJSON *member = json_member(object, key);
    return member ? member->valuedouble : NAN;
}

static int compare_doubles(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

/* Interpolates between neighbours, as NumPy does. */
static double quantile(const double *sorted, size_t count, double share)
{
    if (count == 0)
        return NAN;
    double place = share * (double)(count - 1);
    size_t below = (size_t)place;
    size_t above = below + 1 < count ? below + 1 : below;
    return sorted[below] + (sorted[above] - sorted[below]) * (place - (double)below);
}

static void add_latency(cJSON *root, const char *key, moec_bytes *samples)
{
    double *seconds = (double *)samples->data;
    size_t count = samples->size / sizeof *seconds;
    double sum = 0;
    for (size_t index = 0; index < count; index++)
        sum += seconds[index];
    if (count > 0)
        qsort(seconds, count, sizeof *seconds, compare_doubles);
    cJSON *summary = cJSON_AddObjectToObject(root, key);
    add(summary, "mean", 1e3 * ratio(sum, (double)count));
    add(summary, "median", 1e3 * quantile(seconds, count, 0.5));
    add(summary, "p99", 1e3 * quantile(seconds, count, 0.99));
}

static void add_profile(cJSON *phases, const moerun_engine *engine, moerun_phase phase,
                        double read_bytes_per_s)
{
    moerun_step_profile steps = {.size = sizeof steps};
    moerun_read_step_profile(engine, phase, &steps);
    cJSON *profile = cJSON_AddObjectToObject(phases, PHASE_KEYS[phase]);
    cJSON *kernels = cJSON_AddArrayToObject(profile, "kernels");
    double step_seconds = 0;
    moerun_kernel_profile kernel = {.size = sizeof kernel};
    for (size_t index = 0; moerun_read_kernel_profile(engine, phase, index, &kernel); index++) {
        double seconds = kernel.seconds_per_launch * kernel.launches_per_step;
        double bytes = kernel.bytes_per_launch * kernel.launches_per_step;
        cJSON *row = cJSON_CreateObject();
        cJSON_AddStringToObject(row, "name", kernel.name);
        add(row, "launches_per_step", kernel.launches_per_step);
        add(row, "us_per_launch", 1e6 * kernel.seconds_per_launch);
        add(row, "us_per_step", 1e6 * seconds);
        add(row, "bytes_per_step", bytes);
        add(row, "floor_share", ratio(ratio(bytes, read_bytes_per_s), seconds));
        cJSON_AddItemToArray(kernels, row);
        step_seconds += seconds;
    }
    add(profile, "sampled_steps", (double)steps.steps);
    add(profile, "tokens_per_step", steps.tokens_per_step);
    add(profile, "us_per_step", 1e6 * step_seconds);
    add(profile, "bytes_per_step", steps.bytes_per_step);
    add(profile, "floor_share", ratio(ratio(steps.bytes_per_step, read_bytes_per_s), step_seconds));
}

static void add_rates(cJSON *root, const program *self, const bench_results *results)
{
    const moerun_statistics *before = &results->before;
    const moerun_statistics *after = &results->after;
    double output = (double)(after->output_tokens - before->output_tokens);
    double input = (double)results->prompt_tokens;
    double decoded = (double)(after->decode_tokens - before->decode_tokens);
    double decode_rate = ratio(decoded, after->decode_seconds - before->decode_seconds);
    add(root, "output_tokens_per_s", ratio(output, results->seconds));
    add(root, "total_tokens_per_s", ratio(input + output, results->seconds));
    add(root, "prefill_tokens_per_s",
        ratio((double)(after->prefill_tokens - before->prefill_tokens),
              after->prefill_seconds - before->prefill_seconds));
    add(root, "decode_tokens_per_s", decode_rate);

    moerun_step_profile steps = {.size = sizeof steps};
    moerun_read_step_profile(self->engine, MOERUN_PHASE_DECODE, &steps);
    double bandwidth = results->read_bytes_per_s > 0 ? results->read_bytes_per_s : NAN;
    double accepted = (double)(after->accepted_tokens - before->accepted_tokens);
    double drafted = (double)(after->drafted_tokens - before->drafted_tokens);
    double sequence_steps = decoded - accepted;
    double step_count = (double)(after->decode_steps - before->decode_steps);
    double sequences = ratio(sequence_steps, step_count);
    /* The profile has only rank 0's rows, and the other replicas run theirs in the same time. Of
     * drafted rows, only some give a token. */
    double floor_rows =
        self->info->ranks > 1 || drafted > 0 ? ratio(decoded, step_count) : steps.tokens_per_step;
    add(root, "tokens_per_step", ratio(decoded, sequence_steps));
    add(root, "draft_tokens", ratio(drafted, sequence_steps));
    double floor_rate = ratio(bandwidth, steps.bytes_per_step) * floor_rows;
    add(root, "decode_sequences_per_step", sequences);
    add(root, "decode_bytes_per_step", steps.steps ? steps.bytes_per_step : NAN);
    add(root, "read_bytes_per_s", bandwidth);
    add(root, "floor_tokens_per_s", floor_rate);
    add(root, "floor_share", ratio(decode_rate, floor_rate));
    add(root, "experts_per_layer", steps.steps ? steps.experts_per_layer : NAN);
    add(root, "uniform_experts_per_layer", steps.steps ? steps.uniform_experts_per_layer : NAN);
    add(root, "pauses", (double)(after->pauses - before->pauses));
    add(root, "cached_tokens", (double)(after->cached_tokens - before->cached_tokens));
}

static void add_hosting(cJSON *root, const moerun_engine_info *loaded, const bench_results *results)
{
    const moerun_expert_traffic *before = &results->experts_before;
    const moerun_expert_traffic *after = &results->experts_after;
    double chosen = (double)(after->chosen_experts - before->chosen_experts);
    double missed = (double)(after->missed_experts - before->missed_experts);
    double rate = ratio((double)(after->missed_bytes - before->missed_bytes),
                        results->after.decode_seconds - results->before.decode_seconds);
    add(root, "host_bytes", (double)loaded->host_bytes);
    add(root, "expert_slots", loaded->expert_slots);
    add(root, "expert_hit_rate", ratio(chosen - missed, chosen));
    add(root, "link_bytes_per_s", loaded->link_bytes_per_s > 0 ? loaded->link_bytes_per_s : NAN);
    add(root, "link_share", ratio(rate, loaded->link_bytes_per_s));
}

static cJSON *as_json(const program *self, bench_results *results)
{
    const moerun_engine_info *loaded = moerun_describe_engine(self->engine);
    cJSON *root = cJSON_CreateObject();
    cJSON_AddStringToObject(root, "model", self->info->name);
    cJSON_AddBoolToObject(root, "random_weights", self->info->random_weights);
    cJSON_AddStringToObject(root, "device", loaded->device);
    cJSON_AddItemToObject(root, "draft",
                          loaded->draft ? cJSON_CreateString(loaded->draft) : cJSON_CreateNull());
    add(root, "forced_acceptance", round(1e6 * real_or(self->options.acceptance, NAN)) / 1e6);
    cJSON_AddBoolToObject(root, "forced_text_routing", self->options.text_routing);
    add(root, "input", results->work.input);
    add(root, "output", results->work.output);
    add(root, "concurrency", results->work.concurrency);
    add(root, "requests", results->work.requests);
    add(root, "turns", results->work.turns);
    add(root, "load_s", results->load_seconds);
    add(root, "memory_bytes", (double)loaded->memory_bytes);
    add(root, "cache_tokens", (double)loaded->cache_tokens);
    add_rates(root, self, results);
    add_hosting(root, loaded, results);
    for (size_t kind = 0; kind < LATENCY_KINDS; kind++)
        add_latency(root, LATENCY_KEYS[kind], &results->latencies[kind]);
    if (self->options.profile) {
        cJSON *phases = cJSON_AddObjectToObject(root, "profile");
        add_profile(phases, self->engine, MOERUN_PHASE_DECODE, results->read_bytes_per_s);
        add_profile(phases, self->engine, MOERUN_PHASE_PREFILL, results->read_bytes_per_s);
    }
    return root;
}

static void print_cell(double value, int decimals)
{
    if (isfinite(value))
        printf(" %11.*f", decimals, value);
    else
        printf(" %11s", "-");
}

static void print_figure(const char *label, double value, const char *unit)
{
    if (isfinite(value))
        printf("%-28s %11.2f%s%s\n", label, value, *unit ? " " : "", unit);
}

static void print_profile_row(const char *name, const cJSON *row)
{
    printf("%-28s", name);
    print_cell(get(row, "launches_per_step"), 1);
    print_cell(get(row, "us_per_launch"), 2);
    print_cell(get(row, "us_per_step"), 1);
    print_cell(get(row, "bytes_per_step") / 1e6, 2);
    print_cell(get(row, "floor_share") * 100, 1);
    putchar('\n');
}

static void print_profile(const cJSON *profile)
{
    if (get(profile, "sampled_steps") == 0)
        return;
    printf("\n%s: %.0f sampled steps of %.1f tokens\n", profile->string,
           get(profile, "sampled_steps"), get(profile, "tokens_per_step"));
    printf("%-28s %11s %11s %11s %11s %11s\n", "kernel", "launches", "us/launch", "us/step",
           "MB/step", "% of floor");
    const cJSON *kernels = json_member(profile, "kernels");
    for (const cJSON *row = kernels ? kernels->child : NULL; row; row = row->next)
        print_profile_row(cJSON_GetStringValue(json_member(row, "name")), row);
    print_profile_row("all", profile);
}

static void print_table(const program *self, const workload *work, const cJSON *root)
{
    printf("%s%s on %s\n", self->info->name, self->info->random_weights ? " (random weights)" : "",
           moerun_describe_engine(self->engine)->device);
    printf("%u tokens in, %u out; %u at a time, %u in all\n", work->input, work->output,
           work->concurrency, work->requests);
    if (self->options.acceptance.given)
        printf("Forced: each draft stands with a chance of %g\n", self->options.acceptance.value);
    if (self->options.text_routing)
        puts("Forced: a sequence's tokens share experts as in real text");
    putchar('\n');
    print_figure("load", get(root, "load_s"), "s");
    print_figure("output", get(root, "output_tokens_per_s"), "tokens/s");
    print_figure("input and output", get(root, "total_tokens_per_s"), "tokens/s");
    print_figure("prefill", get(root, "prefill_tokens_per_s"), "tokens/s");
    if (work->turns > 1)
        print_figure("  taken from the cache", get(root, "cached_tokens"), "tokens");
    print_figure("decode", get(root, "decode_tokens_per_s"), "tokens/s");
    if (moerun_describe_engine(self->engine)->draft) {
        print_figure("  drafted for a sequence", get(root, "draft_tokens"), "tokens/step");
        print_figure("  gained by a sequence", get(root, "tokens_per_step"), "tokens/step");
    }
    print_figure("  its floor", get(root, "floor_tokens_per_s"), "tokens/s");
    print_figure("  share of the floor reached", get(root, "floor_share") * 100, "%");
    print_figure("  bytes to read", get(root, "decode_bytes_per_step") / 1e6, "MB/step");
    print_figure("  read bandwidth", get(root, "read_bytes_per_s") / 1e9, "GB/s");
    if (self->info->moe_layers > 0) {
        print_figure("  experts per layer", get(root, "experts_per_layer"), "");
        print_figure("  with uniform routing", get(root, "uniform_experts_per_layer"), "");
    }
    print_figure("  found on the card", get(root, "expert_hit_rate") * 100, "%");
    print_figure("  link from the host", get(root, "link_bytes_per_s") / 1e9, "GB/s");
    print_figure("  share of the link reached", get(root, "link_share") * 100, "%");
    printf("\n%-28s %11s %11s %11s\n", "latency, ms", "mean", "median", "p99");
    for (size_t kind = 0; kind < LATENCY_KINDS; kind++) {
        if (kind == LATENCY_NEXT_TURN && work->turns == 1)
            continue;
        const cJSON *summary = json_member(root, LATENCY_KEYS[kind]);
        printf("%-28s", LATENCY_LABELS[kind]);
        print_cell(get(summary, "mean"), 3);
        print_cell(get(summary, "median"), 3);
        print_cell(get(summary, "p99"), 3);
        putchar('\n');
    }
    const cJSON *phases = json_member(root, "profile");
    for (const cJSON *phase = phases ? phases->child : NULL; phase; phase = phase->next)
        print_profile(phase);
}

moec_status bench_report(const program *self, bench_results *results, moec_error *err)
{
    cJSON *root = as_json(self, results);
    if (self->options.json)
        return print_json(root, err);
    print_table(self, &results->work, root);
    cJSON_Delete(root);
    return MOEC_OK;
}
