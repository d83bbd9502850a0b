#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/server/server.h"

static const double SECONDS[HISTOGRAM_BOUNDS] = {0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1,
                                                 2.5,   5,    10,    30,   60,  120,  300, 900};
static const double GAP_SECONDS[HISTOGRAM_BOUNDS] = {0.001, 0.002, 0.003, 0.005, 0.0075, 0.01,
                                                     0.015, 0.025, 0.05,  0.075, 0.1,    0.25,
                                                     0.5,   1,     2.5,   10};
static const double TOKENS[HISTOGRAM_BOUNDS] = {
    5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000, 20000, 50000, 100000, 200000, 500000};

typedef struct {
    const char *name;
    const char *vllm_name;
    const double *bounds;
    const char *help;
} histogram_row;

static const histogram_row HISTOGRAMS[HISTOGRAM_KINDS] = {
    [FIRST_TOKEN_SECONDS] = {"first_token_seconds", "time_to_first_token_seconds", SECONDS,
                             "From a request's arrival to its first token."},
    [REQUEST_SECONDS] = {"request_seconds", "e2e_request_latency_seconds", SECONDS,
                         "From a request's arrival to its last token."},
    [QUEUE_SECONDS] = {"queue_seconds", "request_queue_time_seconds", SECONDS,
                       "How long a sequence waited for a slot."},
    [PREFILL_SECONDS] = {"prompt_seconds", "request_prefill_time_seconds", SECONDS,
                         "From then to its first token."},
    [DECODE_SECONDS] = {"output_seconds", "request_decode_time_seconds", SECONDS,
                        "From a sequence's first token to its last."},
    [TOKEN_GAP_SECONDS] = {"token_gap_seconds", "inter_token_latency_seconds", GAP_SECONDS,
                           "Between two tokens of a sequence."},
    [PROMPT_LENGTH] = {"prompt_length_tokens", "request_prompt_tokens", TOKENS,
                       "The length of a sequence's prompt."},
    [OUTPUT_LENGTH] = {"output_length_tokens", "request_generation_tokens", TOKENS,
                       "The length of a sequence's output."},
};

void metrics_observe(server_metrics *self, histogram_kind kind, double value)
{
    size_t bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && value > HISTOGRAMS[kind].bounds[bucket])
        bucket++;
    self->histograms[kind].counts[bucket]++;
    self->histograms[kind].sum += value;
}

void metrics_take_event(server_metrics *self, const moerun_event *event)
{
    if (event->kind == MOERUN_EVENT_TOKEN && event->output_tokens == 1) {
        metrics_observe(self, QUEUE_SECONDS, event->queue_seconds);
        metrics_observe(self, PREFILL_SECONDS, event->prefill_seconds);
    } else if (event->kind == MOERUN_EVENT_TOKEN) {
        metrics_observe(self, TOKEN_GAP_SECONDS, event->gap_seconds);
    } else if (event->kind == MOERUN_EVENT_DONE) {
        self->finished[event->finish]++;
        metrics_observe(self, PROMPT_LENGTH, event->prompt_tokens);
        metrics_observe(self, OUTPUT_LENGTH, event->output_tokens);
        if (event->output_tokens > 0)
            metrics_observe(self, DECODE_SECONDS, event->decode_seconds);
    }
}

/* One set of names: moerun's own, or vLLM's. */
typedef struct {
    const char *prefix;
    const char *labels; /* That every sample has. May be empty. */
    moec_bytes *out;
} printer;

static void declare(const printer *self, const char *name, const char *type, const char *help)
{
    bytes_format(self->out, "# HELP %s%s %s\n# TYPE %s%s %s\n", self->prefix, name, help,
                 self->prefix, name, type);
}

/* `labels` are this sample's own, and may be empty. */
static void print_sample(const printer *self, const char *name, const char *suffix,
                         const char *labels, double value)
{
    bytes_format(self->out, "%s%s%s", self->prefix, name, suffix);
    if (*self->labels || *labels)
        bytes_format(self->out, "{%s%s%s}", self->labels, *self->labels && *labels ? "," : "",
                     labels);
    bytes_format(self->out, " %.15g\n", value);
}

static void print_histogram(const printer *self, const char *name, const histogram_row *row,
                            const histogram *values)
{
    declare(self, name, "histogram", row->help);
    uint64_t count = 0;
    for (size_t bucket = 0; bucket <= HISTOGRAM_BOUNDS; bucket++) {
        char bound[32] = "le=\"+Inf\"";
        if (bucket < HISTOGRAM_BOUNDS)
            snprintf(bound, sizeof bound, "le=\"%g\"", row->bounds[bucket]);
        count += values->counts[bucket];
        print_sample(self, name, "_bucket", bound, (double)count);
    }
    print_sample(self, name, "_sum", "", values->sum);
    print_sample(self, name, "_count", "", (double)count);
}

typedef struct {
    const char *name;
    const char *type;
    double value;
    const char *help;
} number_row;

static void print_numbers(const printer *self, const number_row *rows, size_t count)
{
    for (const number_row *row = rows; row < rows + count; row++) {
        declare(self, row->name, row->type, row->help);
        print_sample(self, row->name, "", "", row->value);
    }
}

/* `labels` has one for each moerun_finish. */
static void print_finishes(const printer *self, const char *name, const char *const *labels,
                           const server_metrics *own)
{
    declare(self, name, "counter", "Sequences that have ended, by the reason.");
    for (size_t reason = 0; reason < FINISH_REASONS; reason++)
        print_sample(self, name, "", labels[reason], (double)own->finished[reason]);
}

static void print_responses(const printer *self, const http_server *http)
{
    declare(self, "http_responses_total", "counter", "Responses, by status.");
    for (int status = 0; status < HTTP_STATUS_LIMIT; status++) {
        if (http->responses[status] == 0)
            continue;
        char code[24];
        snprintf(code, sizeof code, "code=\"%d\"", status);
        print_sample(self, "http_responses_total", "", code, (double)http->responses[status]);
    }
}

static void print_own_names(const server *self, moerun_statistics engine, moec_bytes *out)
{
    static const char *const REASONS[FINISH_REASONS] = {"reason=\"stop\"", "reason=\"length\"",
                                                        "reason=\"cancelled\"", "reason=\"error\""};
    const server_metrics *own = &self->metrics;
    const number_row rows[] = {
        {"connections", "gauge", self->http.connection_count, "Open connections."},
        {"sequences_running", "gauge", engine.running, "Sequences that hold a slot."},
        {"sequences_waiting", "gauge", engine.waiting, "Sequences that wait for one."},
        {"cache_pages_used", "gauge", engine.used_pages, "Pages of the KV cache in use."},
        {"cache_pages_idle", "gauge", engine.idle_pages, "Pages that only hold a cached prefix."},
        {"cache_pages", "gauge", engine.total_pages, "Pages of the KV cache."},
        {"pauses_total", "counter", engine.pauses, "Sequences paused for lack of pages."},
        {"prompt_tokens_total", "counter", engine.prefill_tokens, "Prompt tokens computed."},
        {"cached_tokens_total", "counter", engine.cached_tokens, "Prompt tokens found cached."},
        {"output_tokens_total", "counter", engine.output_tokens, "Tokens generated."},
        {"prefill_steps_total", "counter", engine.prefill_steps, "Steps that held a prompt."},
        {"prefill_seconds_total", "counter", engine.prefill_seconds, "Time in those steps."},
        {"decode_steps_total", "counter", engine.decode_steps, "Steps that held no prompt."},
        {"decode_seconds_total", "counter", engine.decode_seconds, "Time in those steps."},
        {"verify_steps_total", "counter", engine.verify_steps, "Steps of a sequence with drafts."},
        {"drafted_tokens_total", "counter", engine.drafted_tokens, "Tokens guessed in those."},
        {"accepted_tokens_total", "counter", engine.accepted_tokens, "Guesses that stood."},
        {"requests_accepted_total", "counter", own->accepted, "Requests given to the engine."},
        {"requests_answered_total", "counter", own->answered, "Accepted, and answered in full."},
        {"requests_failed_total", "counter", own->failed, "Accepted, and ended by an error."},
        {"requests_abandoned_total", "counter", own->abandoned, "Accepted, and the client left."},
    };
    const printer names = {"moerun_", "", out};
    print_numbers(&names, rows, MOEC_COUNT(rows));
    print_responses(&names, &self->http);
    print_finishes(&names, "sequences_finished_total", REASONS, own);
    for (size_t kind = 0; kind < HISTOGRAM_KINDS; kind++)
        print_histogram(&names, HISTOGRAMS[kind].name, &HISTOGRAMS[kind], &own->histograms[kind]);
}

static void append_vllm_labels(const char *model_name, moec_bytes *out)
{
    bytes_append_text(out, "engine=\"0\",model_name=\"");
    for (const char *at = model_name; *at; at++) {
        bytes_append_text(out, strchr("\\\"\n", *at) ? "\\" : "");
        bytes_append(out, *at == '\n' ? "n" : at, 1);
    }
    bytes_append_text(out, "\"");
}

/* Gateways read from this how many tokens of prefixes a server can hold. */
static void print_vllm_cache_size(const printer *self, const moerun_engine *engine)
{
    char labels[96];
    snprintf(labels, sizeof labels, "block_size=\"%d\",num_gpu_blocks=\"%" PRIu64 "\"",
             MOERUN_PAGE_TOKENS, moerun_describe_engine(engine)->cache_tokens / MOERUN_PAGE_TOKENS);
    declare(self, "cache_config_info", "gauge", "The size of the KV cache, in its labels.");
    print_sample(self, "cache_config_info", "", labels, 1);
}

static void print_vllm_names(const server *self, moerun_statistics engine, moec_bytes *out)
{
    static const char *const REASONS[FINISH_REASONS] = {
        "finished_reason=\"stop\"", "finished_reason=\"length\"", "finished_reason=\"abort\"",
        "finished_reason=\"error\""};
    double usage = (double)engine.used_pages / (double)MOEC_MAX(engine.total_pages, 1);
    double prompt_tokens = (double)(engine.prefill_tokens + engine.cached_tokens);
    const number_row rows[] = {
        {"num_requests_running", "gauge", engine.running, "Sequences that hold a slot."},
        {"num_requests_waiting", "gauge", engine.waiting, "Sequences that wait for one."},
        {"kv_cache_usage_perc", "gauge", usage, "The share of the KV cache in use, up to 1."},
        {"gpu_cache_usage_perc", "gauge", usage, "The same, under its older name."},
        {"num_preemptions_total", "counter", engine.pauses, "Sequences paused for lack of pages."},
        {"prompt_tokens_total", "counter", prompt_tokens, "Prompt tokens, computed or cached."},
        {"prefix_cache_queries_total", "counter", prompt_tokens, "Prompt tokens looked for."},
        {"prefix_cache_hits_total", "counter", engine.cached_tokens, "Prompt tokens found cached."},
        {"generation_tokens_total", "counter", engine.output_tokens, "Tokens generated."},
        {"spec_decode_num_drafts_total", "counter", engine.verify_steps, "Steps with drafts."},
        {"spec_decode_num_draft_tokens_total", "counter", engine.drafted_tokens, "Tokens guessed."},
        {"spec_decode_num_accepted_tokens_total", "counter", engine.accepted_tokens,
         "Guesses that stood."},
    };
    moec_bytes labels = {0};
    append_vllm_labels(self->service.model_name, &labels);
    out->failed |= labels.failed;
    const printer names = {"vllm:", bytes_text(&labels), out};
    const histogram *histograms = self->metrics.histograms;
    print_numbers(&names, rows, MOEC_COUNT(rows));
    print_vllm_cache_size(&names, self->service.engine);
    print_finishes(&names, "request_success_total", REASONS, &self->metrics);
    for (size_t kind = 0; kind < HISTOGRAM_KINDS; kind++)
        print_histogram(&names, HISTOGRAMS[kind].vllm_name, &HISTOGRAMS[kind], &histograms[kind]);
    /* Older dashboards know the gaps by this name. */
    print_histogram(&names, "time_per_output_token_seconds", &HISTOGRAMS[TOKEN_GAP_SECONDS],
                    &histograms[TOKEN_GAP_SECONDS]);
    bytes_free(&labels);
}

void metrics_print(server *self, moec_bytes *out_text)
{
    moerun_statistics engine = {.size = sizeof engine};
    moerun_read_statistics(self->service.engine, &engine);
    engine.waiting += (uint32_t)exchanges_count_held_back(self);
    print_own_names(self, engine, out_text);
    if (self->metrics.adds_vllm_names)
        print_vllm_names(self, engine, out_text);
}
