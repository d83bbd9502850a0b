/* moerun PLAN on a terminal. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "runtime/base/units.h"
#include "runtime/cli/turn.h"

static volatile sig_atomic_t interrupted;
/* Readable after Ctrl-C, so that a wait for input ends even if the signal came just before it. */
static int interrupt_event = -1;

static void on_interrupt(int number)
{
    (void)number;
    int saved = errno;
    interrupted = 1;
    eventfd_write(interrupt_event, 1);
    errno = saved;
}

static void forget_interrupts(void)
{
    eventfd_t count = 0;
    eventfd_read(interrupt_event, &count);
    interrupted = 0;
}

/* False after Ctrl-C or the timeout. */
static bool wait_for_input(int timeout_ms)
{
    struct pollfd sources[] = {{STDIN_FILENO, POLLIN}, {interrupt_event, POLLIN}};
    int ready = poll(sources, MOEC_COUNT(sources), timeout_ms);
    while (ready < 0 && errno == EINTR)
        ready = poll(sources, MOEC_COUNT(sources), timeout_ms);
    return ready != 0 && !sources[1].revents;
}

/* Lines that arrive together were pasted, and make one message. False at the end of input. */
static bool read_message(moec_bytes *out_text)
{
    enum {
        PASTE_GAP_MS = 10
    };
    int timeout_ms = -1;
    while (wait_for_input(timeout_ms)) {
        char block[4096];
        ssize_t count = read(STDIN_FILENO, block, sizeof block);
        if (count <= 0 && out_text->size == 0)
            return false;
        if (count <= 0)
            break;
        bytes_append(out_text, block, (size_t)count);
        timeout_ms = block[count - 1] == '\n' ? PASTE_GAP_MS : -1;
    }
    if (interrupted) {
        fputs("\n(Ctrl-D leaves)\n", stderr);
        bytes_truncate(out_text, 0);
    }
    while (out_text->size > 0 && out_text->data[out_text->size - 1] == '\n')
        bytes_truncate(out_text, out_text->size - 1);
    return true;
}

/* A message that cannot be answered is reported and left out of the history, and the chat goes on.
 */
static moec_status take_turn(program *self, cJSON *conversation, const moec_bytes *text,
                             moec_error *err)
{
    uint32_t context = moerun_describe_engine(self->engine)->context;
    prompt_ids prompt = {0};
    reply answer = {0};
    moec_status status = turn_prompt(self, conversation, text, &prompt, err);
    if (status == MOEC_OK)
        status = turn_answer(self, &prompt, &interrupted, &answer, err);
    if (status == MOEC_OK && answer.content.size > 0)
        conversation_add(conversation, "assistant", &answer.content);
    else
        conversation_drop_last(conversation);

    bool filled_context = answer.finish == MOERUN_FINISH_LENGTH &&
                          answer.prompt_tokens + answer.output_tokens == context;
    if (status == MOEC_TOO_LONG || filled_context)
        fprintf(stderr, "The context of %u tokens is full. /clear starts a new conversation.\n",
                context);
    else if (status == MOEC_OK && answer.finish == MOERUN_FINISH_CANCELLED)
        fputs("(stopped)\n", stderr);
    else if (status == MOEC_BAD_ARGUMENT || status == MOEC_BAD_INPUT)
        fprintf(stderr, "moerun: %s\n", err->message);
    reply_free(&answer);
    moerun_free(prompt.ids);
    bool goes_on =
        status == MOEC_TOO_LONG || status == MOEC_BAD_ARGUMENT || status == MOEC_BAD_INPUT;
    return goes_on ? MOEC_OK : status;
}

static void greet(const program *self)
{
    const moerun_engine_info *loaded = moerun_describe_engine(self->engine);
    fprintf(stderr, "%s on %s, with a context of %u tokens in %s\n", self->info->name,
            loaded->device, loaded->context, size_in_words(loaded->memory_bytes).text);
    if (self->info->random_weights)
        fputs("Its weights are random, so its answers mean nothing.\n", stderr);
    fputs("Ctrl-C stops an answer, /clear forgets the conversation, Ctrl-D leaves.\n", stderr);
}

moec_status command_chat(program *self, moec_error *err)
{
    MOEC_TRY(turn_check_plan(self, err));
    MOEC_TRY(program_load(self, 0, 1, err));
    interrupt_event = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (interrupt_event < 0)
        return moec_fail(err, MOEC_IO, "Ctrl-C cannot be watched for: %s", strerror(errno));
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    greet(self);

    cJSON *conversation = conversation_start(&self->options);
    moec_bytes text = {0};
    moec_status status = MOEC_OK;
    while (status == MOEC_OK) {
        forget_interrupts();
        bytes_truncate(&text, 0);
        fputs("\n> ", stderr);
        if (!read_message(&text) || strcmp(bytes_text(&text), "/exit") == 0)
            break;
        status = bytes_check(&text, err);
        if (strcmp(bytes_text(&text), "/clear") == 0) {
            cJSON_Delete(conversation);
            conversation = conversation_start(&self->options);
        } else if (status == MOEC_OK && text.size > 0) {
            status = take_turn(self, conversation, &text, err);
        }
    }
    fputc('\n', stderr);
    bytes_free(&text);
    cJSON_Delete(conversation);
    return status;
}
