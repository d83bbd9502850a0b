#include "runtime/engine/pages.h"

#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/plan/step.h"

moec_status page_pool_open(page_pool *pool, uint32_t window, uint32_t page_count, uint32_t slots,
                           uint32_t table_entries, moec_error *err)
{
    *pool = (page_pool){
        .window = window,
        .page_count = page_count,
        .free_count = page_count,
        .table_entries = table_entries,
        .free_pages = calloc(page_count, sizeof *pool->free_pages),
        .references = calloc(page_count, sizeof *pool->references),
        .tables = calloc((size_t)slots * table_entries, sizeof *pool->tables),
        .spans = calloc(slots, sizeof *pool->spans),
    };
    if (!pool->free_pages || !pool->references || !pool->tables || !pool->spans)
        return moec_out_of_memory(err);
    for (uint32_t index = 0; index < page_count; index++)
        pool->free_pages[index] = (int32_t)(page_count - 1 - index);
    return MOEC_OK;
}

void page_pool_close(page_pool *pool)
{
    free(pool->free_pages);
    free(pool->references);
    free(pool->tables);
    free(pool->spans);
}

int32_t *page_pool_table(const page_pool *pool, uint32_t slot)
{
    return pool->tables + (size_t)slot * pool->table_entries;
}

uint64_t page_pool_reach(const page_pool *pool, uint32_t slot)
{
    return ((uint64_t)pool->spans[slot].end + pool->free_count) * PAGE_TOKENS;
}

void page_pool_extend(page_pool *pool, uint32_t slot, uint32_t end)
{
    page_span *span = &pool->spans[slot];
    while (span->end < divide_up(end, PAGE_TOKENS)) {
        int32_t page = pool->free_pages[--pool->free_count];
        pool->references[page] = 1;
        page_pool_table(pool, slot)[span->end++] = page;
    }
}

static void release_before(page_pool *pool, uint32_t slot, uint32_t entry)
{
    for (page_span *span = &pool->spans[slot]; span->first < entry; span->first++) {
        int32_t page = page_pool_table(pool, slot)[span->first];
        if (--pool->references[page] == 0)
            pool->free_pages[pool->free_count++] = page;
    }
}

void page_pool_slide(page_pool *pool, uint32_t slot, uint32_t position)
{
    if (pool->window != 0 && position >= pool->window)
        release_before(pool, slot, (position - pool->window + 1) / PAGE_TOKENS);
}

void page_pool_clear(page_pool *pool, uint32_t slot)
{
    release_before(pool, slot, pool->spans[slot].end);
    pool->spans[slot] = (page_span){0};
}
