/* A cubin, and the same source compiled for the host. */
#ifndef MOEC_STANDIN_MODULE_H
#define MOEC_STANDIN_MODULE_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tests/standin/twins/machine.h"

typedef struct {
    char symbol[128];
    uint32_t argument_bytes;
    uint32_t max_threads;
    uint32_t max_shared_bytes;
    char source_path[PATH_MAX];
    const char *name; /* The source's file name. */
    char library_path[PATH_MAX];
    void *library; /* NULL until the kernel first runs. */
    const standin_exports *exports;
} standin_module;

/* Reads the cubin's one entry point and finds its source. These report their own failures. */
bool module_open(standin_module *module, const void *cubin);
/* Compiles those that the cache lacks, in parallel, and loads them. They may repeat. */
bool modules_prepare(standin_module *const *modules, size_t count);
void module_close(standin_module *module);

void module_print_source_lines(const standin_module *module, const void *site);

#endif
