#include "tests/standin/driver/calls.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/standin/driver/settings.h"

enum {
    EXIT_LEAKED = 70
};

_Thread_local int context_depth;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *current_call;
static uint64_t call_count;
static long live_objects;
static bool lost;

static void trace(const char *name)
{
    FILE *file = settings.trace ? fopen(settings.trace, "ae") : NULL;
    if (file) {
        fprintf(file, "%s\n", name);
        fclose(file);
    }
}

cuda_result call_begin(const char *name, call_kind kind)
{
    pthread_mutex_lock(&lock);
    current_call = name;
    if (live_objects == 0 && strcmp(name, "cuInit") == 0) {
        settings_read();
        lost = false;
    }
    if (kind == CALL_RELEASES_CONTEXT)
        return DRIVER_SUCCESS;
    if (kind != CALL_ANYWHERE && context_depth == 0) {
        report("%s: no context is current", name);
        return call_end(DRIVER_INVALID_CONTEXT, 0);
    }
    if (kind == CALL_RELEASES)
        return DRIVER_SUCCESS;
    trace(name);
    if (++call_count == settings.failing_call)
        return call_end(kind == CALL_ALLOCATES ? DRIVER_OUT_OF_MEMORY : DRIVER_UNKNOWN, 0);
    lost |= call_count == settings.losing_call;
    return lost && kind != CALL_ANYWHERE ? call_end(DRIVER_LOST, 0) : DRIVER_SUCCESS;
}

cuda_result call_end(cuda_result result, int objects)
{
    lost |= result == DRIVER_LOST;
    live_objects += result == DRIVER_SUCCESS ? objects : 0;
    pthread_mutex_unlock(&lock);
    return result;
}

cuda_result call_refuse(const char *reason)
{
    report("%s: %s", current_call, reason);
    return call_end(DRIVER_INVALID_VALUE, 0);
}

__attribute__((destructor)) static void check_for_leaks(void)
{
    if (live_objects == 0)
        return;
    report("%ld allocations, handles or pushed contexts were never released", live_objects);
    fflush(NULL);
    _exit(EXIT_LEAKED);
}
