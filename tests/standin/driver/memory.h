/* Device and pinned memory. A device address is a host address. */
#ifndef MOEC_STANDIN_MEMORY_H
#define MOEC_STANDIN_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tests/standin/driver/record.h"

typedef struct allocation {
    struct allocation *next;
    char *data;
    size_t size;
    bool pinned;
    bool is_registered; /* The host's own memory, which both copies and kernels may read. */
    bool written_by_kernel;
    word_record *writes;
    bool *page_poisoned;
} allocation;

/* NULL when the pretended device is full. */
void *memory_allocate(size_t size, bool pinned);
bool memory_free(void *data, bool pinned);
/* Both give false if the real driver would refuse. */
bool memory_register(void *data, size_t size);
bool memory_unregister(void *data);
uint64_t memory_free_bytes(void);

/* The allocation that holds the whole range, or NULL. Poisons what is touched for the first time,
 * so that a large buffer costs nothing until it is used. */
allocation *memory_touch(const void *address, size_t size, bool pinned);

/* Says where an address lies, or what it lies nearest to. Valid until the next call. */
const char *memory_describe(const void *address);

/* NaN as bf16 and as a float, and a wild index as an integer. */
void memory_poison(void *data, size_t size);

#endif
