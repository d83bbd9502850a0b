/* A file that appears under its name only when it is whole. Until then an older one stays. */
#ifndef MOEC_WRITER_OUTPUT_H
#define MOEC_WRITER_OUTPUT_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "runtime/base/error.h"

typedef struct {
    const char *path; /* As the user wrote it, for messages. */
    int descriptor;
    char final_path[PATH_MAX]; /* With symbolic links followed. */
    char folder[PATH_MAX];
    char partial_path[PATH_MAX + 64];
    bool has_partial_name;
    char *mapping; /* Of the first `mapped_bytes`, or NULL. */
    size_t mapped_bytes;
} output_file;

/* Call output_close afterwards, even on failure. */
MOEC_MUST_USE moec_status output_open(const char *path, output_file *out_file, moec_error *err);
/* Sets the size, so that a limit on the size of files shows before the long work. */
MOEC_MUST_USE moec_status output_expect(output_file *file, uint64_t size, moec_error *err);
/* Thread-safe. */
MOEC_MUST_USE moec_status output_write_at(const output_file *file, uint64_t offset,
                                          const void *data, size_t size, moec_error *err);
MOEC_MUST_USE moec_status output_commit(output_file *file, moec_error *err);
/* Drops whatever was not committed. */
void output_close(output_file *file);

#endif
