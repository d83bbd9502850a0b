#include "runtime/protocol/job.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/allocation.h"
#include "runtime/base/numbers.h"

enum {
    /* With fewer slots than this, one that is kept free would cost too much of the throughput. */
    LEAST_SLOTS_TO_SPARE_ONE = 4,
    CACHE_FRACTION_FOR_PROMPTS = 4,
    PAGE_TOKENS = 64,
};

/* Whether memory has run out since `failures` were counted. That outranks any earlier failure,
 * which may be its consequence. */
static bool fail_if_memory_ran_out(openai_job *self, uint64_t failures)
{
    if (allocation_failures() == failures)
        return false;
    job_fail(self, MOEC_NO_MEMORY, "");
    self->status = moec_out_of_memory(&self->cause);
    return true;
}

static size_t prompt_count(const openai_job *self)
{
    return self->prompts.size / sizeof(openai_prompt);
}

static openai_prompt *prompt_at(const openai_job *self, size_t index)
{
    return (openai_prompt *)self->prompts.data + index;
}

static const openai_endpoint *suitable_endpoint(const cJSON *request)
{
    if (json_member(request, "messages"))
        return &CHAT_ENDPOINT;
    if (json_member(request, "input"))
        return &RESPONSES_ENDPOINT;
    return json_member(request, "prompt") ? &COMPLETIONS_ENDPOINT : &CHAT_ENDPOINT;
}

static moec_status check_ids(const openai_job *self, const moec_bytes *ids, moec_error *err)
{
    uint32_t vocabulary = moerun_describe_plan(self->service->plan)->vocabulary;
    if (ids->size == 0)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "the prompt is empty");
    for (size_t at = 0; at < id_count(ids); at++) {
        int32_t id = ((const int32_t *)ids->data)[at];
        if (id < 0 || (uint32_t)id >= vocabulary)
            return moec_fail(err, MOEC_BAD_ARGUMENT,
                             "token id %d is outside the vocabulary, which is 0 to %u", id,
                             vocabulary - 1);
    }
    return MOEC_OK;
}

/* The engine checks each prompt too, but only once it gets it, when a stream may have begun. */
static moec_status check_prompts(const openai_job *self, moec_error *err)
{
    uint32_t context = moerun_describe_engine(self->service->engine)->context;
    uint64_t total = 0;
    for (size_t index = 0; index < prompt_count(self); index++) {
        size_t count = id_count(&prompt_at(self, index)->ids);
        /* Agents and proxies know an overflow by these first words, and then shorten the history.
         */
        if (count + !self->settings.only_scores > context)
            return moec_fail(err, MOEC_TOO_LONG,
                             "This model's maximum context length is %u tokens, and the prompt "
                             "has %zu%s",
                             context, count,
                             count == context ? ", which leaves no room for an answer" : "");
        MOEC_TRY(check_ids(self, &prompt_at(self, index)->ids, err));
        total += (uint64_t)count * self->settings.choices;
    }
    bool scores = self->settings.echo && self->settings.logprobs;
    uint64_t limit = scores ? JOB_MAX_SCORED_TOKENS : JOB_MAX_PROMPT_TOKENS;
    if (total > limit)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "n times the prompts' tokens is %" PRIu64
                         ", more than the limit of %" PRIu64 "%s",
                         total, limit, scores ? " for echo with logprobs" : "");
    return MOEC_OK;
}

static moec_status make_choices(openai_job *self, moec_error *err)
{
    uint64_t count = (uint64_t)prompt_count(self) * self->settings.choices;
    if (count > JOB_MAX_SEQUENCES)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "n times the number of prompts is %" PRIu64 ", more than the limit of %d",
                         count, JOB_MAX_SEQUENCES);
    MOEC_TRY(check_prompts(self, err));
    self->choices = calloc(MOEC_MAX(count, 1), sizeof *self->choices);
    if (!self->choices)
        return moec_out_of_memory(err);
    self->choice_count = (uint32_t)count;
    for (uint32_t index = 0; index < count; index++)
        self->choices[index] = (openai_choice){
            .job = self, .index = index, .prompt = prompt_at(self, index / self->settings.choices)};
    return job_check_logprobs(self, err);
}

static moec_status read_request(openai_job *self, const char *body, size_t size, moec_error *err)
{
    MOEC_TRY(body_parse(body, size, &self->request, err));
    if (!self->endpoint)
        self->endpoint = suitable_endpoint(self->request);
    MOEC_TRY(self->endpoint->read(self, body, size, err));
    return self->result ? MOEC_OK : make_choices(self, err);
}

void job_read(openai_job *self, const char *body, size_t size)
{
    static const char *const BULKY[] = {"messages", "input", "prompt", "tokens"};
    self->created = time(NULL);
    self->layout.grammar.cache = self->service->schemas;
    self->settings.sampling = self->service->sampling;
    self->settings.max_tokens = self->service->max_tokens;
    uint64_t failures = allocation_failures();
    self->status = read_request(self, body, size, &self->cause);
    fail_if_memory_ran_out(self, failures);
    /* A request may wait long, and its ids say all that these do. The keys stay, for errors. */
    for (size_t row = 0; row < MOEC_COUNT(BULKY); row++) {
        if (json_member(self->request, BULKY[row])) {
            cJSON_DeleteItemFromObjectCaseSensitive(self->request, BULKY[row]);
            cJSON_AddTrueToObject(self->request, BULKY[row]);
        }
    }
}

static void submit(openai_choice *choice)
{
    openai_job *job = choice->job;
    const openai_settings *settings = &job->settings;
    moerun_sampling sampling = settings->sampling;
    /* The first of n gets the seed itself, so that n does not change it. */
    uint32_t sibling = choice->index % settings->choices;
    sampling.seed ^= sibling ? mix_bits(sibling) : 0;
    moerun_request request = {
        .size = sizeof request,
        .tokens = (const int32_t *)choice->prompt->ids.data,
        .token_count = id_count(&choice->prompt->ids),
        .on_event = job->on_event,
        .context = choice,
        .sampling = &sampling,
        .max_tokens = settings->max_tokens,
        .top_logprobs = settings->top_logprobs,
        .no_logprobs = !settings->logprobs,
        .tokens_are_chat = settings->is_chat,
        .ignore_stop_tokens = settings->ignore_stop_tokens,
        .score_prompt = settings->echo && settings->logprobs,
        .score_only = settings->only_scores,
        .stop_texts = (const char *const *)settings->stop_texts.data,
        .stop_text_count = settings->stop_texts.size / sizeof(const char *),
        .stop_tokens = (const int32_t *)settings->stop_tokens.data,
        .stop_token_count = id_count(&settings->stop_tokens),
        .min_tokens = settings->min_tokens,
        .offers_tools = settings->offers_tools,
        .skip_special_tokens = settings->skip_special_tokens,
        .cache_salt = settings->cache_salt,
        .tools = job->offered_tools.data,
    };
    if (job->layout.vocabulary)
        choice->guide.layout = &job->layout;
    /* A budget that the answer's own limit makes moot would only cost time. */
    if (settings->reasoning_budget < (settings->max_tokens ? settings->max_tokens : UINT32_MAX))
        choice->guide.budget =
            (thought_budget){job->service->vocabulary, settings->reasoning_budget};
    if (choice->guide.layout || choice->guide.budget.vocabulary) {
        request.mask = guide_mask;
        request.mask_takes_drafts = true;
        request.mask_context = &choice->guide;
    }
    moerun_error error;
    moerun_status status = moerun_submit(job->service->engine, &request, &choice->request, &error);
    if (status != MOERUN_OK) {
        job_fail(job, (moec_status)status, error.message);
        return;
    }
    job->running++;
    /* Every sequence needs a page, and siblings find the rest in the prefix cache. */
    choice->queued_tokens = sibling ? PAGE_TOKENS : MOEC_MAX(request.token_count, PAGE_TOKENS);
    job->queued_tokens += choice->queued_tokens;
}

static void submit_more(openai_job *self)
{
    const moerun_engine_info *engine = moerun_describe_engine(self->service->engine);
    uint32_t slots = engine->max_sequences;
    /* A later request has to wait until these have found room in the cache. */
    uint64_t most_queued = engine->cache_tokens / CACHE_FRACTION_FOR_PROMPTS;
    /* A job that needs several turns anyway leaves a slot free, so that others need not wait for
     * one of its choices to end. */
    bool spares_one = self->choice_count > slots && slots >= LEAST_SLOTS_TO_SPARE_ONE;
    while (job_count_held_back(self) > 0 && self->running < slots - spares_one &&
           self->queued_tokens <= most_queued)
        submit(&self->choices[self->submitted++]);
}

/* Calls `write`, or else streams the choice's news. If memory runs out, it takes back the events
 * that this added, since they may lack members, and gives false. */
static bool write_events(openai_job *self, void (*write)(openai_job *), openai_choice *choice)
{
    uint64_t failures = allocation_failures();
    size_t size = self->events.size;
    uint32_t count = self->event_count;
    if (write)
        write(self);
    else
        self->endpoint->stream_news(self, choice);
    if (!fail_if_memory_ran_out(self, failures))
        return true;
    bytes_truncate(&self->events, size);
    self->events.failed = false;
    self->event_count = count;
    return false;
}

void job_start(openai_job *self, void (*on_event)(void *choice, const moerun_event *event))
{
    self->on_event = on_event;
    submit_more(self);
    if (self->status == MOEC_OK && self->settings.stream && self->endpoint->open_stream)
        write_events(self, self->endpoint->open_stream, NULL);
    if (self->status != MOEC_OK)
        self->settings.stream = false;
}

void job_fail(openai_job *self, moec_status status, const char *message)
{
    if (self->status != MOEC_OK)
        return;
    self->status = moec_fail(&self->cause, status, "%s", message);
    for (uint32_t index = 0; index < self->choice_count; index++) {
        const openai_choice *choice = &self->choices[index];
        if (choice->request && !choice->is_done)
            moerun_cancel(self->service->engine, choice->request);
    }
}

static void stream_news(openai_job *self, openai_choice *choice)
{
    if (!self->settings.stream || !choice->has_news || self->status != MOEC_OK)
        return;
    write_events(self, NULL, choice);
    choice->has_news = false;
    choice->has_streamed = true;
}

static void end_choice(openai_job *self, const moerun_event *event)
{
    self->running--;
    if (event->finish == MOERUN_FINISH_ERROR)
        job_fail(self, (moec_status)event->status, event->message);
    else if (event->finish == MOERUN_FINISH_CANCELLED)
        job_fail(self, MOEC_INTERRUPTED, "the request was cancelled");
}

void job_take(openai_choice *choice, const moerun_event *event)
{
    openai_job *job = choice->job;
    /* Benchmarks time the chunks, so each token gets its own, however late it is read. */
    if (event->kind == MOERUN_EVENT_TOKEN)
        stream_news(job, choice);
    choice->has_news |= event->kind != MOERUN_EVENT_SCORE;
    if (!choice_take(choice, &job->settings, event))
        job_fail(job, MOEC_NO_MEMORY, "out of host memory");
    if (event->kind == MOERUN_EVENT_TOKEN || event->kind == MOERUN_EVENT_DONE) {
        job->queued_tokens -= choice->queued_tokens;
        choice->queued_tokens = 0;
    }
    if (event->kind == MOERUN_EVENT_DONE)
        end_choice(job, event);
    submit_more(job);
}

void job_flush(openai_job *self)
{
    for (uint32_t index = 0; index < self->choice_count; index++)
        stream_news(self, &self->choices[index]);
    if (job_is_done(self))
        job_close_stream(self);
}

void job_close_stream(openai_job *self)
{
    /* If memory runs out for the last events, the second try reports that in their place. */
    if (!write_events(self, self->endpoint->close_stream, NULL))
        self->events.failed = !write_events(self, self->endpoint->close_stream, NULL);
}

static cJSON *describe_outcome(openai_job *self)
{
    if (self->status != MOEC_OK)
        return job_describe_error(self);
    cJSON *result = self->result;
    self->result = NULL;
    return result ? result : self->endpoint->respond(self);
}

static bool print_outcome(openai_job *self, moec_bytes *out_json)
{
    uint64_t failures = allocation_failures();
    size_t size = out_json->size;
    cJSON *root = describe_outcome(self);
    json_print(root, out_json);
    cJSON_Delete(root);
    /* cJSON also gives up on a text of 2 GiB. */
    if (out_json->failed)
        allocation_note_failure();
    if (!fail_if_memory_ran_out(self, failures))
        return true;
    bytes_truncate(out_json, size);
    out_json->failed = false;
    return false;
}

void job_print(openai_job *self, moec_bytes *out_json)
{
    /* If memory runs out for the answer, the second try reports that in its place. */
    if (!print_outcome(self, out_json))
        out_json->failed = !print_outcome(self, out_json);
}

void job_free(openai_job *self)
{
    for (uint32_t index = 0; index < self->choice_count; index++)
        choice_free(&self->choices[index]);
    free(self->choices);
    for (size_t index = 0; index < prompt_count(self); index++) {
        bytes_free(&prompt_at(self, index)->ids);
        bytes_free(&prompt_at(self, index)->text);
    }
    bytes_free(&self->prompts);
    settings_free(&self->settings);
    layout_free(&self->layout);
    cJSON_Delete(self->request);
    cJSON_Delete(self->tools);
    bytes_free(&self->offered_tools);
    cJSON_Delete(self->result);
    bytes_free(&self->warning);
    bytes_free(&self->events);
    *self = (openai_job){0};
}

token_counts job_count_tokens(const openai_job *self)
{
    token_counts counts = {0};
    for (size_t index = 0; index < prompt_count(self); index++)
        counts.prompt += id_count(&prompt_at(self, index)->ids);
    for (uint32_t index = 0; index < self->choice_count; index++) {
        /* A prompt counts once, however many choices it has. */
        if (index % self->settings.choices == 0)
            counts.cached += self->choices[index].cached_tokens;
        counts.output += id_count(&self->choices[index].token_ids);
        counts.reasoning += self->choices[index].reasoning_tokens;
    }
    return counts;
}

void job_put_id(const openai_job *self, cJSON *object, const char *key, const char *prefix,
                uint64_t index)
{
    char id[64];
    snprintf(id, sizeof id, "%s%016" PRIx64 "%" PRIx64, prefix, self->number, index);
    cJSON_AddStringToObject(object, key, id);
}

void job_emit(openai_job *self, const char *name, cJSON *data)
{
    if (name)
        bytes_format(&self->events, "event: %s\n", name);
    bytes_append_text(&self->events, "data: ");
    json_print(data, &self->events);
    bytes_append_text(&self->events, "\n\n");
    cJSON_Delete(data);
    self->event_count++;
}
