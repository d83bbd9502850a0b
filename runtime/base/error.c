#include "runtime/base/error.h"

#include <stdarg.h>
#include <stdio.h>

void moec_error_set(moec_error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    /* Names from files may hold control characters, and an error is one line. */
    for (char *at = err->message; *at; at++)
        if ((unsigned char)*at < ' ')
            *at = ' ';
}

void moec_error_prefix(moec_error *err, const char *format, ...)
{
    char context[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    moec_error cause = *err;
    moec_error_set(err, "%s: %s", context, cause.message);
}
