/* The KV pages of one cache kind, and which sequence holds which. Only numbers: the keys and values
 * are on the device. */
#ifndef MOEC_ENGINE_PAGES_H
#define MOEC_ENGINE_PAGES_H

#include <stdint.h>

#include "runtime/base/error.h"

/* A slot holds entries [first, end) of its table. Entry i is for positions from i * PAGE_TOKENS. */
typedef struct {
    uint32_t first;
    uint32_t end;
    uint32_t written_end; /* Entries from here on have yet to reach the device. */
} page_span;

typedef struct {
    uint32_t window; /* 0: a sequence keeps every position. */
    uint32_t page_count;
    uint32_t free_count;
    uint32_t table_entries;
    int32_t *free_pages;  /* A stack, so that a lightly used pool touches little memory. */
    uint32_t *references; /* [page_count] */
    int32_t *tables;      /* [slots, table_entries] */
    page_span *spans;     /* [slots] */
} page_pool;

/* Close the pool after a failure too. */
MOEC_MUST_USE moec_status page_pool_open(page_pool *pool, uint32_t window, uint32_t page_count,
                                         uint32_t slots, uint32_t table_entries, moec_error *err);
void page_pool_close(page_pool *pool);

int32_t *page_pool_table(const page_pool *pool, uint32_t slot);

/* How many positions the slot would have room for, given every free page. */
uint64_t page_pool_reach(const page_pool *pool, uint32_t slot);
/* Gives the slot pages for the positions below `end`, which is within its reach. */
void page_pool_extend(page_pool *pool, uint32_t slot, uint32_t end);
/* Lets go of the pages that no row from `position` on can see. */
void page_pool_slide(page_pool *pool, uint32_t slot, uint32_t position);
void page_pool_clear(page_pool *pool, uint32_t slot);

#endif
