/* moerun batch: every line runs at once, and the answers come out in the order of the lines. */
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/cli/openai.h"
#include "runtime/cli/program.h"

typedef struct {
    const moerun_plan *plan;
    const char *line;
    size_t line_size;
    size_t line_number;
    openai_settings settings;
    reply answer;
    cJSON *logprobs;
} batch_job;

/* Ends each line with a NUL, and skips blank ones. */
static moec_status split_lines(const program *self, moec_bytes *input, moec_bytes *out_jobs,
                               moec_error *err)
{
    size_t line_number = 0;
    for (size_t start = 0; start < input->size;) {
        char *line = input->data + start;
        const char *end = memchr(line, '\n', input->size - start);
        size_t size = end ? (size_t)(end - line) : input->size - start;
        line[size] = '\0';
        start += size + 1;
        batch_job job = {
            .plan = self->plan, .line = line, .line_size = size, .line_number = ++line_number};
        if (strspn(line, " \t\r") < size)
            bytes_append(out_jobs, &job, sizeof job);
    }
    return bytes_check(out_jobs, err);
}

static void on_event(void *context, const moerun_event *event)
{
    batch_job *job = context;
    reply_take(&job->answer, event);
    if (event->kind == MOERUN_EVENT_TOKEN && job->logprobs)
        cJSON_AddItemToArray(job->logprobs, openai_logprob(job->plan, event));
}

static moec_status submit(program *self, batch_job *job, moec_error *err)
{
    openai_settings *settings = &job->settings;
    settings->sampling = program_sampling(self);
    settings->max_tokens = (uint32_t)self->options.max_tokens.value;
    cJSON *parsed = NULL;
    MOEC_TRY(json_parse(job->line, job->line_size, &parsed, err));
    moec_status status = openai_read_settings(parsed, settings, err);
    cJSON_Delete(parsed);
    MOEC_TRY(status);
    if (settings->logprobs)
        job->logprobs = cJSON_CreateArray();
    moerun_request request = {
        .size = sizeof request,
        .chat = job->line,
        .on_event = on_event,
        .context = job,
        .sampling = &settings->sampling,
        .max_tokens = settings->max_tokens,
        .top_logprobs = settings->top_logprobs,
        .ignore_stop_tokens = settings->ignore_stop_tokens,
    };
    return program_check(self, moerun_submit(self->engine, &request, NULL, &self->library_error),
                         err);
}

static void free_job(batch_job *job)
{
    reply_free(&job->answer);
    bytes_free(&job->settings.biases);
    cJSON_Delete(job->logprobs);
    job->logprobs = NULL;
}

static moec_status answer_all(program *self, batch_job *jobs, size_t count, moec_error *err)
{
    for (size_t index = 0; index < count; index++) {
        reply *answer = &jobs[index].answer;
        answer->status = submit(self, &jobs[index], &answer->cause);
        answer->is_done = answer->status != MOEC_OK;
    }
    size_t failures = 0;
    moec_error first_cause = {0};
    for (batch_job *job = jobs; job < jobs + count; job++) {
        /* A failure of the device reaches each request as its own error. */
        while (!job->answer.is_done)
            moerun_step(self->engine, NULL);
        moec_error cause;
        moec_status status = reply_check(&job->answer, &cause);
        if (status == MOEC_OK) {
            cJSON *response = openai_response(self->info->name, job->line_number, &job->answer,
                                              &job->settings, job->logprobs);
            job->logprobs = NULL;
            MOEC_TRY(print_json(response, err));
        } else {
            MOEC_TRY(print_json(openai_error(status, cause.message), err));
            if (failures++ == 0)
                moec_error_set(&first_cause, "line %zu: %s", job->line_number, cause.message);
        }
        free_job(job);
    }
    if (failures == 0)
        return MOEC_OK;
    return moec_fail(err, MOEC_BAD_INPUT, "%zu of %zu requests failed, first %s", failures, count,
                     first_cause.message);
}

/* As many sequences as there are requests, or fewer if that many do not fit. */
static moec_status load_for(program *self, size_t count, moec_error *err)
{
    uint32_t sequences = count < self->info->max_sequences ? (uint32_t)count : 0;
    moec_status status = program_load(self, 0, sequences, err);
    if (status == MOEC_NO_MEMORY && sequences > 1)
        status = program_load(self, 0, 0, err);
    MOEC_TRY(status);
    const moerun_engine_info *loaded = moerun_describe_engine(self->engine);
    fprintf(stderr, "moerun: %zu requests, %u at a time, with a cache of %llu tokens\n", count,
            loaded->max_sequences, (unsigned long long)loaded->cache_tokens);
    return MOEC_OK;
}

static void mention_pauses(const program *self)
{
    moerun_statistics statistics = {.size = sizeof statistics};
    moerun_read_statistics(self->engine, &statistics);
    if (statistics.pauses > 0)
        fprintf(stderr, "moerun: the cache ran full: sequences were paused %llu times\n",
                (unsigned long long)statistics.pauses);
}

moec_status command_batch(program *self, moec_error *err)
{
    if (!self->info->has_chat_template)
        return moec_fail(err, MOEC_UNSUPPORTED, "%s: batch needs a plan with a chat template",
                         self->options.plan);
    moec_bytes input = {0};
    moec_bytes job_bytes = {0};
    moec_status status = read_stream(stdin, "standard input", &input, err);
    drop_byte_order_mark(&input);
    if (status == MOEC_OK)
        status = split_lines(self, &input, &job_bytes, err);
    batch_job *jobs = (batch_job *)job_bytes.data;
    size_t count = job_bytes.size / sizeof *jobs;
    if (status == MOEC_OK && count > 0)
        status = load_for(self, count, err);
    if (status == MOEC_OK && count > 0) {
        status = answer_all(self, jobs, count, err);
        mention_pauses(self);
    }
    program_unload(self);
    for (size_t index = 0; index < count; index++)
        free_job(&jobs[index]);
    bytes_free(&job_bytes);
    bytes_free(&input);
    return status;
}
