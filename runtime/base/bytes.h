/* A growable run of bytes. Start from {0}.
 *
 * When memory runs out, `failed` is set and later appends do nothing, so a caller checks once,
 * after the last append. Once anything was appended, a NUL follows the data. */
#ifndef MOEC_BASE_BYTES_H
#define MOEC_BASE_BYTES_H

#include <stdbool.h>
#include <stddef.h>

#include "runtime/base/error.h"

typedef struct {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
} moec_bytes;

/* Appends `size` zero bytes and returns them, or NULL when memory ran out. */
void *bytes_extend(moec_bytes *bytes, size_t size);
void bytes_append(moec_bytes *bytes, const void *data, size_t size);
void bytes_append_text(moec_bytes *bytes, const char *text);
void bytes_format(moec_bytes *bytes, const char *format, ...) MOEC_PRINTF(2);
void bytes_truncate(moec_bytes *bytes, size_t size);
void bytes_free(moec_bytes *bytes);

/* The data as a C string; never NULL. */
const char *bytes_text(const moec_bytes *bytes);

MOEC_MUST_USE moec_status bytes_check(const moec_bytes *bytes, moec_error *err);

#endif
