#include "compiler/cli/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/units.h"

static const char CLEAR_LINE[] = "\r\033[K";

void report(const char *format, ...)
{
    char text[sizeof(moec_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    moec_error line; /* Which keeps a file's control characters from the terminal. */
    moec_error_set(&line, "%s", text);
    fprintf(stderr, "%s\n", line.message);
}

void report_warnings(const moec_bytes *lines)
{
    for (const char *at = bytes_text(lines); *at;) {
        size_t length = strcspn(at, "\n");
        report("warning: %.*s", (int)length, at);
        at += length + (at[length] == '\n');
    }
}

write_meter meter_start(void)
{
    double now = monotonic_seconds();
    return (write_meter){.start = now, .next = now + 1, .on_terminal = isatty(STDERR_FILENO)};
}

void meter_update(void *meter_pointer, uint64_t done_bytes, uint64_t total_bytes)
{
    write_meter *meter = meter_pointer;
    double now = monotonic_seconds();
    if (now < meter->next)
        return;
    meter->next = now + (meter->on_terminal ? 0.2 : 10);
    meter->drawn = true;
    uint64_t rate = (uint64_t)((double)done_bytes / (now - meter->start));
    fprintf(stderr, "%sWriting weights: %s of %s, %s/s%s", meter->on_terminal ? CLEAR_LINE : "",
            size_in_words(done_bytes).text, size_in_words(total_bytes).text,
            size_in_words(rate).text, meter->on_terminal ? "" : "\n");
}

void meter_finish(const write_meter *meter)
{
    if (meter->drawn && meter->on_terminal)
        fputs(CLEAR_LINE, stderr);
}

version_words cuda_version_in_words(uint32_t version)
{
    version_words words;
    snprintf(words.text, sizeof words.text, "%u.%u", version / 1000, version % 1000 / 10);
    return words;
}
