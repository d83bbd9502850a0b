/* Runs requests one after another on one engine, for tests that need the logits of cached prompts.
 *
 *   logits_driver PLAN CONTEXT LOGITS SLOTS [DRAFTS]
 *
 * A line of standard input is a token limit, a count of tokens after which to cancel (0: never),
 * the prompt's length, and ids. The line that answers it has the generated ids, then the counts of
 * cached tokens and of experts that have been missed so far. Unless SLOTS is 0, experts lie on the
 * host. The file LOGITS then holds a row of f32 for each generated id.
 *
 * With DRAFTS, steps have three drafts, and that file gets what draft_tap_save() writes. If the ids
 * go on after the prompt, they are the guesses. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/engine/draft_tap.h"

enum {
    MOST_NUMBERS = 8192
};

typedef struct {
    moerun_engine *engine;
    uint32_t vocabulary;
    uint32_t cancel_after;
    FILE *logits;
    const char *drafts_path; /* May be NULL. */
} driver;

static void require(bool condition, const char *message)
{
    if (condition)
        return;
    fprintf(stderr, "logits_driver: %s\n", message);
    exit(1);
}

static void on_event(void *context, const moerun_event *event)
{
    const driver *self = context;
    if (event->kind == MOERUN_EVENT_TOKEN) {
        fwrite(event->logits, sizeof(float), self->vocabulary, self->logits);
        printf("%d ", event->token);
        if (event->output_tokens == self->cancel_after)
            moerun_cancel(self->engine, event->request);
    } else if (event->kind == MOERUN_EVENT_DONE) {
        require(event->status == MOERUN_OK, event->message);
        printf("%u ", event->cached_tokens);
    }
}

static void answer(driver *self, char *line, const char *logits_path)
{
    static int32_t numbers[MOST_NUMBERS];
    size_t count = 0;
    while (*line != '\n' && count < MOST_NUMBERS)
        numbers[count++] = (int32_t)strtol(line, &line, 10);
    require(count > 3 && *line == '\n', "a line is malformed");
    self->cancel_after = numbers[1];
    self->logits = fopen(logits_path, "wb");
    require(self->logits, "the logits cannot be written");
    moerun_request request = {
        .size = sizeof request,
        .tokens = numbers + 3,
        .token_count = numbers[2],
        .on_event = on_event,
        .context = self,
        .sampling = &(moerun_sampling){.size = sizeof(moerun_sampling)},
        .max_tokens = numbers[0],
        .ignore_stop_tokens = true,
        .want_logits = true,
    };
    draft_tap_dictate(request.tokens, count - 3 > request.token_count ? count - 3 : 0);
    moerun_error error;
    require(moerun_submit(self->engine, &request, NULL, &error) == MOERUN_OK, error.message);
    require(moerun_run(self->engine, &error) == MOERUN_OK, error.message);
    moerun_expert_traffic traffic = {sizeof traffic};
    require(moerun_read_expert_traffic(self->engine, &traffic, &error) == MOERUN_OK, error.message);
    printf("%llu\n", (unsigned long long)traffic.missed_experts);
    fclose(self->logits);
    require(!self->drafts_path || draft_tap_save(self->drafts_path),
            "the drafts cannot be written");
    fflush(stdout);
}

int main(int count, char **arguments)
{
    require(count == 5 || count == 6, "usage: logits_driver PLAN CONTEXT LOGITS SLOTS [DRAFTS]");
    moerun_error error;
    moerun_plan *plan = NULL;
    require(moerun_open(arguments[1], &plan, &error) == MOERUN_OK, error.message);
    moerun_load_options options = {
        .size = sizeof options,
        .context = (uint32_t)strtoul(arguments[2], NULL, 10),
        .max_sequences = 1,
        .host_memory = UINT64_MAX,
        .expert_slots = (uint32_t)strtoul(arguments[4], NULL, 10),
        .draft = arguments[5] ? MOERUN_DRAFT_AUTO : MOERUN_DRAFT_OFF,
        .draft_tokens = arguments[5] ? 3 : 0,
    };
    driver self = {.vocabulary = moerun_describe_plan(plan)->vocabulary,
                   .drafts_path = arguments[5]};
    require(moerun_load(plan, &options, &self.engine, &error) == MOERUN_OK, error.message);
    if (self.drafts_path)
        draft_tap_attach(self.engine);
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0)
        answer(&self, line, arguments[3]);
    free(line);
    moerun_unload(self.engine);
    moerun_close(plan);
    return 0;
}
