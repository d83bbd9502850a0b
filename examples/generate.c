/* The shortest generation: generate PLAN TEXT continues the text. */
#include <moerun.h>
#include <stdio.h>

static void print_text(void *context, const moerun_event *event)
{
    if (event->kind == MOERUN_EVENT_CONTENT)
        fwrite(event->text, 1, event->text_size, stdout);
    if (event->kind == MOERUN_EVENT_DONE && event->status != MOERUN_OK)
        snprintf(context, sizeof(moerun_error), "%s", event->message);
}

int main(int count, char **arguments)
{
    if (count != 3) {
        fputs("usage: generate PLAN TEXT\n", stderr);
        return 2;
    }
    moerun_plan *plan = NULL;
    moerun_engine *engine = NULL;
    moerun_error error = {""};
    moerun_load_options options = {
        .size = sizeof options, .max_sequences = 1, .cache_tokens = 2048};
    moerun_request request = {
        .size = sizeof request,
        .text = arguments[2],
        .max_tokens = 64,
        .on_event = print_text,
        .context = error.message,
    };
    if (moerun_open(arguments[1], &plan, &error) == MOERUN_OK &&
        moerun_load(plan, &options, &engine, &error) == MOERUN_OK &&
        moerun_submit(engine, &request, NULL, &error) == MOERUN_OK)
        moerun_run(engine, &error);
    moerun_unload(engine);
    moerun_close(plan);
    if (error.message[0]) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    putchar('\n');
    return 0;
}
