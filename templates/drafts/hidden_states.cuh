/* Where a draft model keeps the hidden states that it goes on from.
 *
 * Layout    latest f32 [slots, CHAIN_MAX_ROWS, WIDTH], with position p in row p % CHAIN_MAX_ROWS;
 *           of_pages f32 [pages, WIDTH], for each page's last position. The grid is
 *           (row, ROW_THREADS * THREAD_COLUMNS columns).
 * Bound by  Latency for a few rows, and DRAM or L2 for many. */
#pragma once

#include "runtime/plan/chains.h"
#include "templates/common/normed.cuh"

CONSTANT(WIDTH, 2880); /* With its padding. */
CONSTANT(CACHE_KIND, 0);

/* A thread's columns of a row. */
template <class Float>
DEVICE Float *own_columns(Float *rows, int row)
{
    int column = (static_cast<int>(blockIdx.y) * ROW_THREADS + thread_index()) * THREAD_COLUMNS;
    return rows + static_cast<u64>(row) * WIDTH + column;
}

DEVICE bool has_columns(const step_header *step)
{
    return static_cast<int>(blockIdx.x) < step->row_count &&
           (blockIdx.y * ROW_THREADS + threadIdx.x) * THREAD_COLUMNS < WIDTH;
}

DEVICE int latest_row(int slot, int position)
{
    return slot * CHAIN_MAX_ROWS + position % CHAIN_MAX_ROWS;
}
