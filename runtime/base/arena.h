/* Many small allocations that are freed in one go. Start from {0}. Not thread-safe. */
#ifndef MOEC_BASE_ARENA_H
#define MOEC_BASE_ARENA_H

#include <stddef.h>

#include "runtime/base/error.h"

typedef struct {
    struct arena_block *newest;
    size_t total_bytes;
} moec_arena;

/* Zeroed and aligned for any type. These three give NULL when memory runs out. */
void *arena_allocate(moec_arena *arena, size_t size);
/* The copy is followed by a NUL. */
void *arena_copy(moec_arena *arena, const void *data, size_t size);
char *arena_format(moec_arena *arena, const char *format, ...) MOEC_PRINTF(2);

void arena_free(moec_arena *arena);

#endif
