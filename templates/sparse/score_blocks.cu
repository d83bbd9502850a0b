/* Each index head's score of every block that a row can choose, where each token has an entry.
 *
 * Computes  the highest q[h] . entry within the block, after turning q.
 * Layout    See key_scores.cuh and index_products.cuh. The grid is (row of the batch, split), and a
 *           row's warps take the blocks in turn.
 * Bound by  DRAM in decode. In prefill by L2, from which each row reads the entries again. */
#include "templates/sparse/index_products.cuh"
#include "templates/sparse/key_scores.cuh"

static_assert(HEAD_GROUPS == 1, "one mma serves all heads");

struct Arguments {
    u64 *clock;
    IndexData data;
};

/* Of heads 2t and 2t + 1, in lane 4g + t. */
DEVICE TwoFloats score_block(const bf16 *cache, const int *pages, const HeadGroup &heads, int block)
{
    TwoFloats highest = {negative_infinity(), negative_infinity()};
#pragma unroll 4
    for (int first = 0; first < BLOCK_TOKENS; first += KEY_CHUNK) {
        KeyTile keys;
        keys.load(cache, pages, block * BLOCK_TOKENS + first, (block + 1) * BLOCK_TOKENS - 1);
        FourFloats sums = heads.multiply(keys);
        highest = {fmaxf(highest.first, fmaxf(sums.value[0], sums.value[2])),
                   fmaxf(highest.second, fmaxf(sums.value[1], sums.value[3]))};
    }
#pragma unroll
    for (int mask = 4; mask < WARP; mask *= 2)
        highest = {fmaxf(highest.first, shuffle_xor(highest.first, mask)),
                   fmaxf(highest.second, shuffle_xor(highest.second, mask))};
    return highest;
}

KERNEL(score_blocks, THREADS, 255, sizeof(Shared))
{
    const IndexData &data = arguments.data;
    int row = data.first_row + static_cast<int>(blockIdx.x);
    int position = row < data.step->row_count ? rows_of(data.step)[row].position : 0;
    int last = end_block_of(position) - 1;
    int first = static_cast<int>(blockIdx.y) * INDEX_WARPS;
    wait_for_inputs(arguments.clock);
    if (keeps_all(position) || first > last)
        return;
    const int *pages = pages_of_row(data.step, data.page_tables, CACHE_KIND, row);
    Shared &shared = shared_as<Shared>();
    stage_queries(data, row, shared);
    HeadGroup heads;
    heads.load(shared, 0);
    int head = lane_index() % 4 * 2 + lane_index() / 4;
    for (int block = first + warp_index(); block <= (last | 3);
         block += static_cast<int>(gridDim.y) * INDEX_WARPS) {
        TwoFloats scores = score_block(data.cache, pages, heads, min(block, last));
        if (lane_index() < 8 && head < HEADS)
            scores_of_list(data.scores, head)[block] =
                block <= last ? ordered_bits(head % 2 == 0 ? scores.first : scores.second) : 0;
    }
    let_next_launch_start();
}
