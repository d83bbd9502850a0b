/* The products of one row's index queries with tiles of 16 entries.
 *
 * Entries are the A operand and come straight from the cache, each lane loading 16 bytes at a time.
 * That permutes the columns, so the queries are loaded alike. */
#pragma once

#include "templates/common/normed.cuh"
#include "templates/latent/rotated_end.cuh"
#include "templates/ptx/matrix.cuh"
#include "templates/sparse/entries.cuh"

CONSTANT(HEADS, 8);
CONSTANT(SIZE, 128);
CONSTANT(FIRST_ROTATED, 0);
CONSTANT(STRIDE, 1);
CONSTANT(QUERY_PITCH, 8192);
CONSTANT(CACHE_KIND, 0);

constexpr int THREADS = INDEX_WARPS * WARP;
constexpr int HEAD_GROUPS = (HEADS + 7) / 8;
constexpr int RUN_COLUMNS = 32; /* Four lanes load so many. */
constexpr int RUNS = SIZE / RUN_COLUMNS;

struct IndexData {
    const step_header *step;
    const int *page_tables;
    const bf16 *cache;
    const float *queries;
    const TwoFloats *angles;
    u32 *scores;
    int first_row; /* Of the batch. */
};

struct Shared {
    /* The padding spreads heads over the banks. */
    alignas(16) bf16 queries[HEAD_GROUPS * 8][SIZE + RUN_COLUMNS];
};

/* A lane's columns of entries g and g + 8. */
struct KeyTile {
    Words runs[2][RUNS];

    /* Entry `last` stands in for any after it. */
    DEVICE void load(const bf16 *cache, const int *pages, int first, int last)
    {
#pragma unroll
        for (int side = 0; side < 2; side++) {
            u64 place = entry_place<STRIDE>(pages, min(first + side * 8 + lane_index() / 4, last));
            const bf16 *entry = cache + place * SIZE + lane_index() % 4 * 8;
#pragma unroll
            for (int run = 0; run < RUNS; run++)
                runs[side][run] = *reinterpret_cast<const Words *>(entry + run * RUN_COLUMNS);
        }
    }
};

/* Heads of zeros fill up the last group. */
DEVICE void stage_queries(const IndexData &data, int row, Shared &shared)
{
    const float *queries = data.queries + static_cast<u64>(row) * QUERY_PITCH;
#pragma unroll
    for (int first = 0; first < HEAD_GROUPS * 8 * SIZE; first += THREADS * THREAD_COLUMNS) {
        int at = first + thread_index() * THREAD_COLUMNS;
        bf16 *staged = &shared.queries[at / SIZE][at % SIZE];
        if (HEADS % 8 != 0 && at >= HEADS * SIZE)
            store_rounded(staged, {});
        else if (at % SIZE < FIRST_ROTATED || at % SIZE >= FIRST_ROTATED + ROTATED)
            store_rounded(staged, four_at(queries + at));
    }
#pragma unroll
    for (int first = 0; first < HEADS * ROTATED_PAIRS; first += THREADS) {
        int head = (first + thread_index()) / max(ROTATED_PAIRS, 1);
        if (HEADS * ROTATED_PAIRS % THREADS == 0 || head < HEADS)
            turn_pair(queries + head * SIZE + FIRST_ROTATED, data.angles, row,
                      first + thread_index() - head * ROTATED_PAIRS,
                      shared.queries[head] + FIRST_ROTATED);
    }
    sync_block();
}

/* Eight heads, as a B operand. */
struct HeadGroup {
    Words runs[RUNS];

    DEVICE void load(const Shared &shared, int group)
    {
        const bf16 *query = shared.queries[group * 8 + lane_index() / 4] + lane_index() % 4 * 8;
#pragma unroll
        for (int run = 0; run < RUNS; run++)
            runs[run] = *reinterpret_cast<const Words *>(query + run * RUN_COLUMNS);
    }

    /* Lane 4g + t gets entry g with heads 2t and 2t + 1, and then entry g + 8 with the same. */
    DEVICE FourFloats multiply(const KeyTile &keys) const
    {
        FourFloats sums = {};
#pragma unroll
        for (int step = 0; step < 2 * RUNS; step++) {
            const u32 *upper = keys.runs[0][step / 2].word + step % 2 * 2;
            const u32 *lower = keys.runs[1][step / 2].word + step % 2 * 2;
            const u32 *query = runs[step / 2].word + step % 2 * 2;
            multiply_add(sums.value, {{upper[0], lower[0], upper[1], lower[1]}}, query[0],
                         query[1]);
        }
        return sums;
    }
};
