/* Writes a compiled module as a plan. Memory does not grow with the weights. */
#ifndef MOEC_WRITER_WRITER_H
#define MOEC_WRITER_WRITER_H

#include <stdatomic.h>

#include "compiler/writer/output.h"
#include "passes/ir/module.h"

typedef struct {
    const moec_module *module; /* With its kernels compiled and its `model` filled in. */
    const char *name;
    const char *family;
    uint32_t oldest_driver;
    const moec_bytes *tokenizer; /* An empty one of these three is left out. */
    const moec_bytes *chat;
    const moec_bytes *choices;
    moec_bytes answers;     /* Borrowed. Without them, the module's checks are left out too. */
    const char *draft_name; /* These two are NULL without a draft model. */
    const char *draft_sources;
} plan_contents;

typedef struct {
    const atomic_bool *interrupted;
    /* Called on the caller's thread. */
    void (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
    void *context;
} write_monitor;

/* The same contents give the same bytes. The caller commits the file. */
MOEC_MUST_USE moec_status plan_write(const plan_contents *contents, output_file *file,
                                     const write_monitor *monitor, uint64_t *out_file_bytes,
                                     moec_error *err);

#endif
