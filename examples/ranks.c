/* A plan for several GPUs: ranks PLAN TEXT continues the text, with a process for each GPU. */
#include <moerun.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_RANKS = 256
};

static void print_text(void *context, const moerun_event *event)
{
    if (event->kind == MOERUN_EVENT_CONTENT)
        fwrite(event->text, 1, event->text_size, stdout);
    if (event->kind == MOERUN_EVENT_DONE && event->status != MOERUN_OK)
        snprintf(context, sizeof(moerun_error), "%s", event->message);
}

static void close_all(const int *sockets, size_t count)
{
    for (size_t index = 0; index < count; index++)
        close(sockets[index]);
}

/* Forking is safe because nothing has touched CUDA or started a thread. Yields how many started. */
static size_t start_followers(const moerun_plan *plan, int *out_sockets)
{
    size_t count = 0;
    for (; count + 1 < moerun_describe_plan(plan)->ranks && count < MOST_RANKS; count++) {
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
            break;
        out_sockets[count] = ends[0];
        if (fork() == 0) {
            close_all(out_sockets, count + 1); /* Or it could not tell when rank 0 is gone. */
            moerun_load_options own = {.size = sizeof own, .device = (int32_t)count + 1};
            _exit(moerun_follow(plan, ends[1], &own, NULL) == MOERUN_OK ? 0 : 1);
        }
        close(ends[1]);
    }
    return count;
}

int main(int count, char **arguments)
{
    if (count != 3) {
        fputs("usage: ranks PLAN TEXT\n", stderr);
        return 2;
    }
    moerun_plan *plan = NULL;
    moerun_engine *engine = NULL;
    moerun_error error = {""};
    int sockets[MOST_RANKS];
    moerun_load_options options = {
        .size = sizeof options, .max_sequences = 1, .cache_tokens = 2048, .rank_sockets = sockets};
    moerun_request request = {
        .size = sizeof request,
        .text = arguments[2],
        .max_tokens = 16,
        .on_event = print_text,
        .context = error.message,
    };
    if (moerun_open(arguments[1], &plan, &error) == MOERUN_OK) {
        options.rank_socket_count = start_followers(plan, sockets);
        if (moerun_load(plan, &options, &engine, &error) == MOERUN_OK &&
            moerun_submit(engine, &request, NULL, &error) == MOERUN_OK)
            moerun_run(engine, &error);
    }
    moerun_unload(engine);
    close_all(sockets, options.rank_socket_count);
    while (wait(NULL) > 0)
        continue;
    moerun_close(plan);
    if (error.message[0]) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    putchar('\n');
    return 0;
}
