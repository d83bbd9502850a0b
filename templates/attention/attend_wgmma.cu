/* What attend_prefill.cu computes, on Hopper at head sizes 64, 128 and 256: persistent and
 * warp-specialised.
 *
 * Computes  softmax(scale * q k, sink) v over each row's window.
 * Layout    See attention.cuh and query_block.cuh. Each of WARPGROUPS warpgroups keeps 64 queries
 *           in registers. Two more warps copy keys, and two values, KEYS at a time. They
 *           also widen FP8 codes, since wgmma reads its second operand from shared memory.
 * Bound by  The tensor cores and the exponentials, which at a head size of 64 take as long. One
 *           warpgroup's exponentials run beside another's products. */
#include "templates/attention/query_block.cuh"
#include "templates/common/roles.cuh"
#include "templates/matmul/products.cuh"

CONSTANT(WARPGROUPS, 3);
CONSTANT(KEYS, 128);
CONSTANT(STAGES, 3);
/* Set if a warpgroup has the registers to run its exponentials beside its own products too. */
CONSTANT(OVERLAP, 1);

using Block = Roles<WARPGROUPS, 32>;
using Queries = QueryBlock<Block::COMPUTING_WARPS, 1>;
constexpr int HALVES = HEAD_SIZE / TILE_COLUMNS;
constexpr int VALUE_HALVES = VALUE_SIZE / TILE_COLUMNS;
constexpr int KEY_GROUPS = KEYS / GROUP_TOKENS;
static_assert(HEAD_SIZE % TILE_COLUMNS == 0 && KEYS % PAGE_TOKENS == 0, "tiles are whole");

struct Arguments {
    u64 *clock;
    AttentionData data;
};

/* A tile holds either keys or values. */
struct CacheTile {
    InputGroup groups[HALVES][KEY_GROUPS];
};

using Tiles = Ring<CacheTile, STAGES>;

struct Shared {
    Tiles rings[2]; /* The first is for keys and the second for values, as in a page. */
    Barrier turns[WARPGROUPS];
};

/* Rows from the last key on become zeros, as a NaN there would survive a probability of 0. */
DEVICE void copy_page(const Queries &queries, int side, int first_key, CacheTile &tile, int group)
{
    u32 row = threadIdx.x / ROW_LANES % GROUP_TOKENS;
    u32 piece = threadIdx.x % ROW_LANES;
    int rows = queries.end_key - first_key;
    u64 page = rows > 0 ? queries.pages[first_key / PAGE_TOKENS] : 0;
    const CacheElement *source = Cache::at(queries.data.cache, page, queries.kv_head, side, row) +
                                 side * queries.first_value + piece * COPY_ELEMENTS;
#pragma unroll
    for (int i = 0; i < PAGE_TOKENS / GROUP_TOKENS * HALVES; i++) {
        int first = i / HALVES * GROUP_TOKENS;
        if (i % HALVES >= VALUE_HALVES && side == 1)
            continue;
        copy_async_or_zero(tile.groups[i % HALVES][group + i / HALVES].piece(row, piece),
                           source + first * HEAD_SIZE + i % HALVES * TILE_COLUMNS,
                           first + static_cast<int>(row) < rows);
    }
}

/* A thread copies 16 codes at a time, to the first of the two pieces that they become. It can then
 * widen them without waiting for any other thread. */
struct CodePieces {
    static constexpr int ROUND_KEYS = GROUP_THREADS / (ROW_LANES / 2);
    CacheTile &tile;
    int halves;
    u32 row = threadIdx.x / (ROW_LANES / 2) % ROUND_KEYS;
    u32 first_piece = threadIdx.x % (ROW_LANES / 2) * 2;

    DEVICE Words *piece(int half, int key, int eight) const
    {
        return tile.groups[half][key / GROUP_TOKENS + row / GROUP_TOKENS].piece(
            row % GROUP_TOKENS, first_piece + eight);
    }

    DEVICE void request_page(const Queries &queries, int side, int tile_key, int first) const
    {
        int rows = queries.end_key - tile_key - first;
        u64 page = rows > 0 ? queries.pages[(tile_key + first) / PAGE_TOKENS] : 0;
        const CacheElement *source =
            Cache::at(queries.data.cache, page, queries.kv_head, side, row) +
            side * queries.first_value + first_piece * COPY_ELEMENTS;
#pragma unroll 1
        for (int half = 0; half < halves; half++, source += TILE_COLUMNS) {
#pragma unroll
            for (int key = 0; key < PAGE_TOKENS; key += ROUND_KEYS)
                copy_async_or_zero(piece(half, first + key, 0), source + key * HEAD_SIZE,
                                   key + static_cast<int>(row) < rows);
        }
    }

    DEVICE void widen(int half, int key, Words codes) const
    {
#pragma unroll
        for (int eight = 0; eight < 2; eight++)
            *piece(half, key, eight) = {
                {widen_codes(codes.word[0], eight), widen_codes(codes.word[1], eight),
                 widen_codes(codes.word[2], eight), widen_codes(codes.word[3], eight)}};
    }

    /* Two pieces are loaded at a time, so that the wait for one covers the other. */
    DEVICE void widen_all() const
    {
#pragma unroll 1
        for (int half = 0; half < halves; half++) {
#pragma unroll
            for (int key = 0; key < KEYS; key += 2 * ROUND_KEYS) {
                Words codes[2] = {*piece(half, key, 0), *piece(half, key + ROUND_KEYS, 0)};
                widen(half, key, codes[0]);
                widen(half, key + ROUND_KEYS, codes[1]);
            }
        }
    }
};

DEVICE void fetch_codes(const Queries &queries, int side, int key, Cursor<Tiles> &tiles)
{
    CodePieces pieces = {tiles.wait_until_empty(), side ? VALUE_HALVES : HALVES};
#pragma unroll 1
    for (int first = 0; first < KEYS; first += PAGE_TOKENS)
        pieces.request_page(queries, side, key, first);
    commit_copies();
    wait_for_copies<0>();
    pieces.widen_all();
    arrive(tiles.filled());
}

DEVICE void fetch_bf16(const Queries &queries, int side, int key, Cursor<Tiles> &tiles)
{
    CacheTile &tile = tiles.wait_until_empty();
#pragma unroll 1
    for (int first = 0; first < KEYS; first += PAGE_TOKENS)
        copy_page(queries, side, key + first, tile, first / GROUP_TOKENS);
    arrive_after_copies(tiles.filled());
}

/* The last queries see the most keys, so they come first. They are dealt to the blocks back and
 * forth, which evens out their work. */
template <class Work>
DEVICE void for_each_job(const AttentionData &data, Work work)
{
    constexpr u32 HEAD_PARTS = KV_HEADS * VALUE_PARTS;
    u32 jobs = Queries::Numbering::count(data.step) * HEAD_PARTS;
    for (u32 round = 0;; round++) {
        u32 place = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
        if (place >= jobs)
            return;
        u32 job = jobs - 1 - place;
        Queries queries = {data, static_cast<int>(job / HEAD_PARTS),
                           static_cast<int>(job % HEAD_PARTS)};
        if (!queries.is_empty())
            work(queries);
    }
}

DEVICE void fetch(const AttentionData &data, Shared &shared, int warp)
{
    int side = warp / (GROUP_THREADS / WARP);
    Cursor<Tiles> tiles = {shared.rings[side]};
    for_each_job(data, [&](const Queries &queries) {
        for (int key = queries.first_key(); key < queries.end_key; key += KEYS, tiles.advance()) {
            if constexpr (FP8_CACHE)
                fetch_codes(queries, side, key, tiles);
            else
                fetch_bf16(queries, side, key, tiles);
        }
    });
}

struct Attender {
    const Queries &queries;
    Cursor<Tiles> &keys;
    Cursor<Tiles> &values;
    Turn<WARPGROUPS> &turn;
    int earliest = queries.position_of(queries.warp_query);
    int latest = queries.position_of(queries.warp_query + QUERY_TILE - 1);
    int positions[1][2];
    Softmax<1> softmax;
    float scores[KEY_GROUPS][4];
    float decays[2];
    Words probabilities[KEYS / KEY_CHUNK];

    DEVICE void start_scores()
    {
        const CacheTile &tile = keys.wait_until_filled();
        publish_to_warpgroups();
        warpgroup_begin();
        warpgroup_multiply<KEY_GROUPS>(scores, softmax.queries[0][0], tile.groups[0], 0);
#pragma unroll
        for (int step = 1; step < HEAD_SIZE / 16; step++)
            warpgroup_multiply_add<KEY_GROUPS>(scores, softmax.queries[0][step],
                                               tile.groups[step / 4], step % 4);
        warpgroup_commit();
        keys.advance();
    }

    DEVICE void wait_for_values() const
    {
        values.wait_until_filled();
        publish_to_warpgroups();
    }

    DEVICE void start_values()
    {
        const CacheTile &tile = values.ring.items[values.stage];
        warpgroup_begin();
#pragma unroll
        for (int i = 0; i < KEYS / KEY_CHUNK * VALUE_HALVES; i++)
            warpgroup_multiply_add_rows(softmax.sums[0] + i % VALUE_HALVES * ROW_LANES,
                                        probabilities[i / VALUE_HALVES],
                                        tile.groups[i % VALUE_HALVES], i / VALUE_HALVES);
        warpgroup_commit();
        values.advance();
    }

    template <int PENDING, int PARTS>
    static DEVICE void finish(const Cursor<Tiles> &tiles, float (&sums)[PARTS][4])
    {
        warpgroup_wait<PENDING>();
        settle_all(sums);
        arrive(tiles.previous_emptied());
    }

    DEVICE void exponentiate(int key)
    {
        if (key + KEYS - 1 > earliest || key < first_visible_key(latest)) {
            softmax.hide(scores, 0, key, positions[0][0]);
            softmax.hide(scores, 1, key, positions[0][1]);
        }
#pragma unroll
        for (int side = 0; side < 2; side++)
            decays[side] = softmax.exponentiate(scores, 0, side, queries.data.scale * LOG2_E);
    }

    DEVICE void prepare_values()
    {
        softmax.rescale(0, 0, decays[0]);
        softmax.rescale(0, 1, decays[1]);
        settle_all(softmax.sums[0]);
#pragma unroll
        for (int i = 0; i < 2 * KEY_GROUPS; i++) {
            u32 &pair = probabilities[i / 4].word[i % 4];
            pair = pack_bf16(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
            settle(pair);
        }
    }

    DEVICE void attend()
    {
        queries.start(softmax, positions);
#pragma unroll
        for (int i = 0; i < HEAD_SIZE / 4; i++)
            settle(softmax.queries[0][i / 4].word[i % 4]);
        int key = queries.first_key();
        turn.take();
        start_scores();
        turn.pass_on();
        finish<0>(keys, scores);
        exponentiate(key);
        wait_for_values();
        prepare_values();
#pragma unroll 1
        for (key += KEYS; key < queries.end_key; key += KEYS) {
            turn.take();
            if (OVERLAP) {
                start_scores();
                start_values();
                turn.pass_on();
                finish<1>(keys, scores);
                exponentiate(key);
                settle_all(scores);
                /* The branch in this wait keeps the assembler from moving the next wait above the
                 * exponentials. */
                wait_for_values();
                finish<0>(values, softmax.sums[0]);
            } else {
                start_values();
                finish<0>(values, softmax.sums[0]);
                start_scores();
                turn.pass_on();
                finish<0>(keys, scores);
                exponentiate(key);
                wait_for_values();
            }
            prepare_values();
        }
        start_values();
        finish<0>(values, softmax.sums[0]);
        softmax.gather_totals();
    }
};

DEVICE void compute(const AttentionData &data, Shared &shared, int warp)
{
    Cursor<Tiles> keys = {shared.rings[0]};
    Cursor<Tiles> values = {shared.rings[1]};
    Turn<WARPGROUPS> turn = {shared.turns, warp / GROUP_WARPS};
    for_each_job(data, [&](const Queries &queries) {
        Attender attender = {queries, keys, values, turn};
        attender.attend();
        queries.write(attender.softmax);
    });
}

KERNEL(attend_wgmma, Block::THREADS, Block::REGISTERS, sizeof(Shared))
{
    Shared &shared = shared_as<Shared>();
    if (thread_index() == 0) {
        for (Tiles &ring : shared.rings)
            ring.start(FP8_CACHE ? GROUP_THREADS / WARP : GROUP_THREADS, Block::COMPUTING_WARPS);
        for (Barrier &turn : shared.turns)
            start_barrier(turn, GROUP_WARPS);
    }
    sync_block();
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    Block::run([&](int warp) { compute(arguments.data, shared, warp); },
               [&](int warp) { fetch(arguments.data, shared, warp); });
}
