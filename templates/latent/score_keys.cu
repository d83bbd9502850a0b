/* The indexer's score of every token that a row sees.
 *
 * Computes  the sum over the heads of weight[h] * max(q[h] . key, 0), after turning q.
 * Layout    See key_scores.cuh. The grid is (row of the batch, split), and a row's warps take tiles
 *           of 16 keys in turn. Keys are the A operand and come straight from the cache, each lane
 *           loading 16 bytes at a time. That permutes the columns, so the queries are loaded alike.
 * Bound by  DRAM in decode. In prefill by L2, from which each row reads the keys again. */
#include "templates/attention/block_numbering.cuh"
#include "templates/common/normed.cuh"
#include "templates/latent/key_scores.cuh"
#include "templates/latent/rotated_end.cuh"
#include "templates/ptx/matrix.cuh"

CONSTANT(HEADS, 64);
CONSTANT(SIZE, 128);
CONSTANT(QUERY_PITCH, 8192);
CONSTANT(WEIGHT_PITCH, 64);
CONSTANT(CACHE_KIND, 0);

constexpr int WARPS = 8;
constexpr int THREADS = WARPS * WARP;
constexpr int HEAD_GROUPS = HEADS / 8;
constexpr int RUN_COLUMNS = 32; /* Four lanes load so many. */
constexpr int RUNS = SIZE / RUN_COLUMNS;

struct Arguments {
    u64 *clock;
    const step_header *step;
    const int *page_tables;
    const bf16 *cache;
    const float *queries;
    const float *weights;
    const TwoFloats *angles;
    u32 *scores;
    int first_row;
};

struct Shared {
    /* The padding spreads heads over the banks. */
    alignas(16) bf16 queries[HEADS][SIZE + RUN_COLUMNS];
};

/* A lane's columns of keys g and g + 8. */
struct KeyTile {
    Words runs[2][RUNS];

    DEVICE void load(const bf16 *cache, const int *pages, int first_key)
    {
        u64 place = static_cast<u64>(pages[first_key / PAGE_TOKENS]) * PAGE_TOKENS +
                    first_key % PAGE_TOKENS + lane_index() / 4;
        const bf16 *key = cache + place * SIZE + lane_index() % 4 * 8;
#pragma unroll
        for (int i = 0; i < 2 * RUNS; i++)
            runs[i / RUNS][i % RUNS] = *reinterpret_cast<const Words *>(key + i / RUNS * 8 * SIZE +
                                                                        i % RUNS * RUN_COLUMNS);
    }
};

DEVICE void stage_queries(const Arguments &arguments, int row, Shared &shared)
{
    const float *queries = arguments.queries + static_cast<u64>(row) * QUERY_PITCH;
#pragma unroll
    for (int first = 0; first < HEADS * SIZE; first += THREADS * THREAD_COLUMNS) {
        int at = first + thread_index() * THREAD_COLUMNS;
        if (at % SIZE >= ROTATED)
            store_rounded(&shared.queries[at / SIZE][at % SIZE], four_at(queries + at));
    }
#pragma unroll
    for (int first = 0; first < HEADS * ROTATED_PAIRS; first += THREADS) {
        int head = (first + thread_index()) / ROTATED_PAIRS;
        turn_pair(queries + head * SIZE, arguments.angles, row, thread_index() % ROTATED_PAIRS,
                  shared.queries[head]);
    }
    sync_block();
}

struct Heads {
    Words queries[HEAD_GROUPS][RUNS];
    TwoFloats weights[HEAD_GROUPS];

    DEVICE Heads(const Shared &shared, const float *row_weights)
    {
#pragma unroll
        for (int group = 0; group < HEAD_GROUPS; group++) {
            const bf16 *query = shared.queries[group * 8 + lane_index() / 4] + lane_index() % 4 * 8;
#pragma unroll
            for (int run = 0; run < RUNS; run++)
                queries[group][run] = *reinterpret_cast<const Words *>(query + run * RUN_COLUMNS);
            weights[group] = *reinterpret_cast<const TwoFloats *>(row_weights + group * 8 +
                                                                  lane_index() % 4 * 2);
        }
    }

    /* Of keys g and g + 8. */
    DEVICE TwoFloats score(const KeyTile &keys) const
    {
        TwoFloats scores = {};
#pragma unroll
        for (int group = 0; group < HEAD_GROUPS; group++) {
            float sums[4] = {};
#pragma unroll
            for (int step = 0; step < 2 * RUNS; step++) {
                const u32 *upper = keys.runs[0][step / 2].word + step % 2 * 2;
                const u32 *lower = keys.runs[1][step / 2].word + step % 2 * 2;
                const u32 *query = queries[group][step / 2].word + step % 2 * 2;
                multiply_add(sums, {{upper[0], lower[0], upper[1], lower[1]}}, query[0], query[1]);
            }
            TwoFloats weight = weights[group];
            scores.first += weight.first * fmaxf(sums[0], 0) + weight.second * fmaxf(sums[1], 0);
            scores.second += weight.first * fmaxf(sums[2], 0) + weight.second * fmaxf(sums[3], 0);
        }
        return {sum_lanes<1, 4>(scores.first), sum_lanes<1, 4>(scores.second)};
    }
};

KERNEL(score_keys, THREADS, 255, sizeof(Shared))
{
    const step_header *step = arguments.step;
    int row = arguments.first_row + static_cast<int>(blockIdx.x);
    int position = row < step->row_count ? rows_of(step)[row].position : 0;
    int block_key = static_cast<int>(blockIdx.y) * WARPS * KEY_CHUNK;
    wait_for_inputs(arguments.clock);
    if (keeps_all(position) || block_key > position)
        return;
    const int *pages =
        arguments.page_tables + step->sequences[sequence_of_row(step, row)].page_table[CACHE_KIND];
    int first = block_key + warp_index() * KEY_CHUNK;
    int stride = static_cast<int>(gridDim.y) * WARPS * KEY_CHUNK;
    int last = position / KEY_CHUNK * KEY_CHUNK;
    KeyTile next;
    next.load(arguments.cache, pages, min(first, last));
    Shared &shared = shared_as<Shared>();
    stage_queries(arguments, row, shared);
    Heads heads(shared, arguments.weights + static_cast<u64>(row) * WEIGHT_PITCH);
    u32 *out = arguments.scores + static_cast<u64>(blockIdx.x) * SCORE_PITCH;
    for (; first <= last; first += stride) {
        KeyTile keys = next;
        next.load(arguments.cache, pages, min(first + stride, last));
        TwoFloats scores = heads.score(keys);
        int side = lane_index() % 4;
        int key = first + side * 8 + lane_index() / 4;
        /* What is hidden gets the lowest bits, which fills the last tile. */
        bool is_seen = key >= first_visible_key(position) && key <= position;
        if (side < 2)
            out[key] = is_seen ? ordered_bits(side == 0 ? scores.first : scores.second) : 0;
    }
    let_next_launch_start();
}
