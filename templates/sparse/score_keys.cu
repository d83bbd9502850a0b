/* The indexer's score of every block that a row can choose, where each has one entry.
 *
 * Computes  the sum over the heads of weight[h] * max(q[h] . entry, 0), after turning q.
 * Layout    See key_scores.cuh and index_products.cuh. The grid is (row of the batch, split), and a
 *           row's warps take the tiles in turn.
 * Bound by  DRAM in decode. In prefill by L2, from which each row reads the entries again. */
#include "templates/sparse/index_products.cuh"
#include "templates/sparse/key_scores.cuh"

CONSTANT(WEIGHT_PITCH, 64); /* With 0, every weight is 1. */

struct Arguments {
    u64 *clock;
    IndexData data;
    const float *weights;
};

struct Heads {
    HeadGroup groups[HEAD_GROUPS];
    float weights[HEAD_GROUPS][2];

    DEVICE Heads(const Shared &shared, const float *row_weights)
    {
#pragma unroll
        for (int group = 0; group < HEAD_GROUPS; group++) {
            groups[group].load(shared, group);
#pragma unroll
            for (int i = 0; i < 2; i++) {
                int head = min(group * 8 + lane_index() % 4 * 2 + i, HEADS - 1);
                weights[group][i] = WEIGHT_PITCH > 0 ? row_weights[head] : 1;
            }
        }
    }

    /* Of entries g and g + 8. */
    DEVICE TwoFloats score(const KeyTile &keys) const
    {
        float scores[2] = {};
#pragma unroll
        for (int group = 0; group < HEAD_GROUPS; group++) {
            FourFloats sums = groups[group].multiply(keys);
#pragma unroll
            for (int i = 0; i < 4; i++)
                scores[i / 2] += weights[group][i % 2] * fmaxf(sums.value[i], 0);
        }
        return {sum_lanes<1, 4>(scores[0]), sum_lanes<1, 4>(scores[1])};
    }
};

KERNEL(score_keys, THREADS, 255, sizeof(Shared))
{
    const IndexData &data = arguments.data;
    int row = data.first_row + static_cast<int>(blockIdx.x);
    int position = row < data.step->row_count ? rows_of(data.step)[row].position : 0;
    int last = end_block_of(position) - 1;
    int first = static_cast<int>(blockIdx.y) * INDEX_WARPS * KEY_CHUNK;
    wait_for_inputs(arguments.clock);
    if (keeps_all(position) || first > last)
        return;
    const int *pages = pages_of_row(data.step, data.page_tables, CACHE_KIND, row);
    int stride = static_cast<int>(gridDim.y) * INDEX_WARPS * KEY_CHUNK;
    first += warp_index() * KEY_CHUNK;
    KeyTile next;
    next.load(data.cache, pages, first, last);
    Shared &shared = shared_as<Shared>();
    stage_queries(data, row, shared);
    Heads heads(shared, arguments.weights + static_cast<u64>(row) * WEIGHT_PITCH);
    u32 *out = scores_of_list(data.scores, 0);
    for (; first <= last; first += stride) {
        KeyTile keys = next;
        next.load(data.cache, pages, first + stride, last);
        TwoFloats scores = heads.score(keys);
        int side = lane_index() % 4;
        int block = first + side * 8 + lane_index() / 4;
        bool is_seen = block >= first_block_of(position) && block <= last;
        if (side < 2)
            out[block] = is_seen ? ordered_bits(side == 0 ? scores.first : scores.second) : 0;
    }
    let_next_launch_start();
}
