/* Where entries lie, and how a kernel finds a value's earlier rows.
 *
 * A cache with an entry for each STRIDE tokens is [pages, PAGE_TOKENS / STRIDE rounded up, width].
 * An entry lies in the page of its block's last token, so a page depends only on its own prefix. */
#pragma once

#include "templates/attention/block_numbering.cuh"

/* How many entries come before that of this block. */
template <int STRIDE>
DEVICE int entry_place(const int *pages, int block)
{
    constexpr int PAGE_ENTRIES = (PAGE_TOKENS + STRIDE - 1) / STRIDE;
    auto last_token = static_cast<u32>((block + 1) * STRIDE - 1);
    return pages[last_token / PAGE_TOKENS] * PAGE_ENTRIES +
           static_cast<int>(last_token % PAGE_TOKENS / STRIDE);
}

DEVICE const int *pages_of_row(const step_header *step, const int *page_tables, int kind, int row)
{
    return page_tables + step->sequences[sequence_of_row(step, row)].page_table[kind];
}

/* The first position of the row's sequence that is in this step. Other blocks may still be storing
 * those rows in the cache, so they are read from the kernel's input. Earlier ones are cached. */
DEVICE int first_position_in_step(const step_header *step, int row)
{
    return step->sequences[sequence_of_row(step, row)].first_position -
           drafts_up_to(rows_of(step)[row]);
}
