/* A constraint of one's own: choose PLAN TEXT OPTION... continues the text with one of the options.
 *
 * The mask callback allows a token if the output, with that token, starts an option. It tries every
 * token, which is simple; one that is to keep up with a GPU would walk a trie of them. */
#include <moerun.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    const moerun_plan *plan;
    char **options; /* Ended by NULL. */
    moerun_error error;
} chooser;

/* What is left of `text` after a token, or NULL if it does not start with it. */
static const char *after_token(const moerun_plan *plan, const char *text, int32_t id)
{
    size_t size = 0;
    const char *bytes = moerun_token_bytes(plan, id, &size);
    bool matches = size > 0 && size <= strlen(text) && memcmp(text, bytes, size) == 0;
    return matches && !moerun_token_is_special(plan, id) ? text + size : NULL;
}

static void allow(const moerun_mask *mask, int32_t id)
{
    mask->allowed[id / 32] |= 1U << id % 32;
}

static moerun_status make_mask(void *context, const moerun_mask *mask, moerun_error *err)
{
    (void)err;
    const chooser *self = context;
    const moerun_plan_info *info = moerun_describe_plan(self->plan);
    for (char **option = self->options; *option; option++) {
        const char *rest = *option;
        for (size_t at = mask->prompt_count; rest && at < mask->token_count; at++)
            rest = after_token(self->plan, rest, mask->tokens[at]);
        for (int32_t id = 0; rest && id < (int32_t)info->vocabulary; id++) {
            if (after_token(self->plan, rest, id))
                allow(mask, id);
        }
        for (uint32_t index = 0; rest && !*rest && index < info->stop_token_count; index++)
            allow(mask, info->stop_tokens[index]);
    }
    return MOERUN_OK;
}

static void print_text(void *context, const moerun_event *event)
{
    moerun_error *error = context;
    if (event->kind == MOERUN_EVENT_CONTENT)
        fwrite(event->text, 1, event->text_size, stdout);
    if (event->kind == MOERUN_EVENT_DONE && event->status != MOERUN_OK)
        snprintf(error->message, sizeof error->message, "%s", event->message);
}

int main(int count, char **arguments)
{
    if (count < 4) {
        fputs("usage: choose PLAN TEXT OPTION...\n", stderr);
        return 2;
    }
    moerun_plan *plan = NULL;
    moerun_engine *engine = NULL;
    chooser self = {.options = arguments + 3};
    moerun_load_options options = {.size = sizeof options, .context = 2048, .max_sequences = 1};
    moerun_request request = {
        .size = sizeof request,
        .text = arguments[2],
        .on_event = print_text,
        .context = &self.error,
        .mask = make_mask,
        .mask_context = &self,
    };
    if (moerun_open(arguments[1], &plan, &self.error) == MOERUN_OK &&
        moerun_load(plan, &options, &engine, &self.error) == MOERUN_OK &&
        moerun_submit(engine, &request, NULL, &self.error) == MOERUN_OK) {
        self.plan = plan;
        moerun_run(engine, &self.error);
    }
    moerun_unload(engine);
    moerun_close(plan);
    if (self.error.message[0]) {
        fprintf(stderr, "%s\n", self.error.message);
        return 1;
    }
    putchar('\n');
    return 0;
}
