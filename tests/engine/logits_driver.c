/* Runs requests one after another on one engine, for tests that need the logits of cached prompts.
 *
 *   logits_driver PLAN CONTEXT LOGITS
 *
 * A line of standard input is a token limit, a count of tokens after which to cancel (0: never),
 * and a prompt's ids. The line that answers it has the generated ids, then the count of cached
 * tokens. The file LOGITS then holds a row of f32 for each generated id. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/include/moerun.h"

enum {
    MOST_NUMBERS = 8192
};

typedef struct {
    moerun_engine *engine;
    uint32_t vocabulary;
    uint32_t cancel_after;
    FILE *logits;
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
        printf("%u\n", event->cached_tokens);
    }
}

static void answer(driver *self, char *line, const char *logits_path)
{
    static int32_t numbers[MOST_NUMBERS];
    size_t count = 0;
    while (*line != '\n' && count < MOST_NUMBERS)
        numbers[count++] = (int32_t)strtol(line, &line, 10);
    require(count > 2 && *line == '\n', "a line is malformed");
    self->cancel_after = numbers[1];
    self->logits = fopen(logits_path, "wb");
    require(self->logits, "the logits cannot be written");
    moerun_request request = {
        .size = sizeof request,
        .tokens = numbers + 2,
        .token_count = count - 2,
        .on_event = on_event,
        .context = self,
        .sampling = &(moerun_sampling){.size = sizeof(moerun_sampling)},
        .max_tokens = numbers[0],
        .ignore_stop_tokens = true,
        .want_logits = true,
    };
    moerun_error error;
    require(moerun_submit(self->engine, &request, NULL, &error) == MOERUN_OK, error.message);
    require(moerun_run(self->engine, &error) == MOERUN_OK, error.message);
    fclose(self->logits);
    fflush(stdout);
}

int main(int count, char **arguments)
{
    require(count == 4, "usage: logits_driver PLAN CONTEXT LOGITS");
    moerun_error error;
    moerun_plan *plan = NULL;
    require(moerun_open(arguments[1], &plan, &error) == MOERUN_OK, error.message);
    moerun_load_options options = {
        .size = sizeof options,
        .context = (uint32_t)strtoul(arguments[2], NULL, 10),
        .max_sequences = 1,
    };
    driver self = {.vocabulary = moerun_describe_plan(plan)->vocabulary};
    require(moerun_load(plan, &options, &self.engine, &error) == MOERUN_OK, error.message);
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0)
        answer(&self, line, arguments[3]);
    free(line);
    moerun_unload(self.engine);
    moerun_close(plan);
    return 0;
}
