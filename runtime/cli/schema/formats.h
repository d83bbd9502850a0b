/* The values of `format` that are enforced, a character at a time. Dates and times are those of
 * RFC 3339, without leap seconds and the year 0, which Python refuses. */
#ifndef MOEC_CLI_SCHEMA_FORMATS_H
#define MOEC_CLI_SCHEMA_FORMATS_H

#include <stdbool.h>
#include <stdint.h>

enum {
    FORMAT_MAX_CHARACTERS = 36
};

typedef enum {
    FORMAT_NONE,
    FORMAT_DATE,
    FORMAT_TIME,
    FORMAT_DATE_TIME,
    FORMAT_UUID,
} string_format;

/* FORMAT_NONE for any other name. */
string_format format_find(const char *name);

/* `text` is `size` characters that the format has taken. */
bool format_takes(string_format format, const char *text, uint32_t size, uint32_t character);
bool format_is_whole(string_format format, const char *text, uint32_t size);

#endif
