/* The work of head_part.cuh for prefill. In decode, attend_decode.cu does it.
 *
 * Computes  Finished queries, and keys and values appended to the cache.
 * Layout    queries bf16 [rows, QUERY_HEADS, HEAD_SIZE]. The grid is (row, BLOCK_HEADS heads).
 * Bound by  DRAM or L2: 6 bytes for each element. */
#include "templates/head_part.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    HeadsData data;
    bf16 *queries;
};

KERNEL(heads, BLOCK_HEADS *HEAD_LANES, 64, 0)
{
    int row = static_cast<int>(blockIdx.x);
    bool live = row < arguments.step->row_count;
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (!live)
        return;
    const step_row &own = rows_of(arguments.step)[row];
    HeadPart part;
    part.start(arguments.data, row,
               static_cast<int>(blockIdx.y) * BLOCK_HEADS + thread_index() / HEAD_LANES);
    part.fetch(arguments.data);
    part.finish(arguments.data, own.position);
    part.store(part.is_query() ? arguments.queries + head_start(row, part.head)
                               : part.in_cache(arguments.data, own.cache_place[CACHE_KIND]));
}
