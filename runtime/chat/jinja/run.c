/* The limits and the first failure of a run. */
#include <stdarg.h>
#include <stdio.h>

#include "runtime/chat/jinja/value.h"

void jinja_run_start(jinja_run *run)
{
    *run = (jinja_run){.steps_left = JINJA_MAX_STEPS};
}

moec_status jinja_run_finish(jinja_run *run, moec_error *err)
{
    arena_free(&run->arena);
    if (!jinja_ok(run))
        moec_error_set(err, "%s", run->error.message);
    return run->status;
}

static void record(jinja_run *run, moec_status status, const char *format, va_list arguments)
{
    if (!jinja_ok(run))
        return;
    char what[sizeof run->error.message];
    vsnprintf(what, sizeof what, format, arguments);
    run->status = status;
    moec_error_set(&run->error, "%s%s", what,
                   status == MOEC_UNSUPPORTED ? " is not supported" : "");
    if (run->line > 0)
        moec_error_prefix(&run->error, "line %d", run->line);
}

jinja_value jinja_fail(jinja_run *run, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    record(run, MOEC_BAD_INPUT, format, arguments);
    va_end(arguments);
    return jinja_undefined("value");
}

jinja_value jinja_refuse(jinja_run *run, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    record(run, MOEC_UNSUPPORTED, format, arguments);
    va_end(arguments);
    return jinja_undefined("value");
}

void jinja_fail_memory(jinja_run *run)
{
    if (jinja_ok(run))
        run->status = moec_out_of_memory(&run->error);
}

void *jinja_allocate(jinja_run *run, size_t size)
{
    if (size > JINJA_MAX_MEMORY_BYTES || run->arena.total_bytes + size > JINJA_MAX_MEMORY_BYTES)
        jinja_fail(run, "more than %d MiB of memory is needed", JINJA_MAX_MEMORY_BYTES >> 20);
    if (!jinja_ok(run))
        return NULL;
    void *memory = arena_allocate(&run->arena, size);
    if (!memory)
        jinja_fail_memory(run);
    return memory;
}

bool jinja_spend(jinja_run *run, size_t steps)
{
    if (steps > run->steps_left)
        jinja_fail(run, "more than %d steps are needed", JINJA_MAX_STEPS);
    else
        run->steps_left -= steps;
    return jinja_ok(run);
}

bool jinja_enter(jinja_run *run)
{
    if (run->depth >= JINJA_MAX_DEPTH)
        jinja_fail(run, "nested more than %d deep", JINJA_MAX_DEPTH);
    if (!jinja_spend(run, 1))
        return false;
    run->depth++;
    return true;
}

void jinja_leave(jinja_run *run)
{
    run->depth--;
}
