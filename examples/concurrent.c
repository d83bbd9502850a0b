/* Concurrent requests: concurrent PLAN TEXT... continues each text from a thread of its own. The
 * main thread steps the engine, which runs whatever has arrived as one batch. */
#include <moerun.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum {
    MOST_CLIENTS = 64
};

typedef struct {
    moerun_engine *engine;
    const char *prompt;
    pthread_t thread;
    bool has_thread;
    char text[4096];
    size_t text_size;
    moerun_error error;
} client;

static atomic_int unfinished;

static void finish(const client *self)
{
    unfinished--;
    moerun_wake(self->engine);
}

/* This runs on the thread that steps, whichever thread submitted. */
static void on_event(void *context, const moerun_event *event)
{
    client *self = context;
    if (event->kind == MOERUN_EVENT_CONTENT) {
        if (event->text_size <= sizeof self->text - self->text_size) {
            memcpy(self->text + self->text_size, event->text, event->text_size);
            self->text_size += event->text_size;
        } else {
            moerun_cancel(self->engine, event->request);
        }
    }
    if (event->kind != MOERUN_EVENT_DONE)
        return;
    if (event->status != MOERUN_OK)
        snprintf(self->error.message, sizeof self->error.message, "%s", event->message);
    finish(self);
}

static void *submit(void *context)
{
    client *self = context;
    moerun_request request = {
        .size = sizeof request,
        .text = self->prompt,
        .max_tokens = 64,
        .on_event = on_event,
        .context = self,
    };
    if (moerun_submit(self->engine, &request, NULL, &self->error) != MOERUN_OK)
        finish(self); /* A refused request gets no event. */
    return NULL;
}

static bool serve(moerun_engine *engine, char **prompts, int count)
{
    static client clients[MOST_CLIENTS];
    unfinished = count;
    for (int index = 0; index < count; index++) {
        client *each = &clients[index];
        *each = (client){.engine = engine, .prompt = prompts[index]};
        each->has_thread = pthread_create(&each->thread, NULL, submit, each) == 0;
        if (!each->has_thread)
            submit(each);
    }
    /* A step that fails ends every request with its error. */
    while (unfinished > 0)
        if (moerun_has_work(engine, -1))
            moerun_step(engine, NULL);

    bool is_well = true;
    for (client *each = clients; each < clients + count; each++) {
        if (each->has_thread)
            pthread_join(each->thread, NULL);
        if (each->error.message[0])
            fprintf(stderr, "%s\n", each->error.message);
        is_well &= !each->error.message[0];
        fwrite(each->text, 1, each->text_size, stdout);
        putchar('\n');
    }
    moerun_statistics statistics = {.size = sizeof statistics};
    moerun_read_statistics(engine, &statistics);
    fprintf(stderr, "%llu tokens in %llu steps\n", (unsigned long long)statistics.output_tokens,
            (unsigned long long)statistics.prefill_steps + statistics.decode_steps);
    return is_well;
}

int main(int count, char **arguments)
{
    if (count < 3 || count - 2 > MOST_CLIENTS) {
        fprintf(stderr, "usage: concurrent PLAN TEXT... (at most %d)\n", MOST_CLIENTS);
        return 2;
    }
    moerun_plan *plan = NULL;
    moerun_engine *engine = NULL;
    moerun_error error;
    moerun_load_options options = {.size = sizeof options, .cache_tokens = 16384};
    bool is_well = moerun_open(arguments[1], &plan, &error) == MOERUN_OK &&
                   moerun_load(plan, &options, &engine, &error) == MOERUN_OK;
    if (is_well)
        is_well = serve(engine, arguments + 2, count - 2);
    else
        fprintf(stderr, "%s\n", error.message);
    moerun_unload(engine);
    moerun_close(plan);
    return is_well ? 0 : 1;
}
