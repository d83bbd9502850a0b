/* What attend_prefill.cu computes, on Hopper at head sizes 64, 128 and 256: persistent and
 * warp-specialised.
 *
 * Computes  softmax(scale * q k, sink) v over each row's window.
 * Layout    See attention.cuh and query_block.cuh. Each of WARPGROUPS warpgroups keeps 64 queries
 *           in registers. Two more warps copy keys, and two values, KEYS at a time. They
 *           also widen FP8 codes, since wgmma reads its second operand from shared memory. That
 *           takes one instruction a pair if they become FP16 and keep their order, so the
 *           queries and probabilities are then FP16 too (fp8_cache.cuh).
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

using Block = Roles<WARPGROUPS, FP8_CACHE && WARPGROUPS == 2 ? 40 : 32>;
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

    DEVICE void request(const Queries &queries, int side, int tile_key) const
    {
#pragma unroll 1
        for (int first = 0; first < KEYS; first += PAGE_TOKENS)
            request_page(queries, side, tile_key, first);
    }

    DEVICE void widen(int half, int key, Words codes) const
    {
#pragma unroll
        for (int eight = 0; eight < 2; eight++) {
            const u32 *words = codes.word + 2 * eight;
            *piece(half, key,
                   eight) = {{unpack_e4m3<false>(words[0]), unpack_e4m3<true>(words[0]),
                              unpack_e4m3<false>(words[1]), unpack_e4m3<true>(words[1])}};
        }
    }

    /* Several pieces are loaded at a time, so that the wait for one covers the others. */
    DEVICE void widen_all() const
    {
        constexpr int PIECES = WARPGROUPS == 2 ? 4 : 2;
#pragma unroll 1
        for (int half = 0; half < halves; half++) {
#pragma unroll 1
            for (int key = 0; key < KEYS; key += PIECES * ROUND_KEYS) {
                Words codes[PIECES];
#pragma unroll
                for (int i = 0; i < PIECES; i++)
                    codes[i] = *piece(half, key + i * ROUND_KEYS, 0);
#pragma unroll
                for (int i = 0; i < PIECES; i++)
                    widen(half, key + i * ROUND_KEYS, codes[i]);
            }
        }
    }
};

/* Each round requests a tile, whose codes travel while those of the round before are widened. */
DEVICE void fetch_codes(const Queries &queries, int side, Cursor<Tiles> &tiles)
{
    static_assert(!FP8_CACHE || STAGES >= 3, "one tile is read, one widened and one requested");
    int halves = side ? VALUE_HALVES : HALVES;
    bool has_earlier = false;
#pragma unroll 1
    for (int key = queries.first_key();; key += KEYS, has_earlier = true, tiles.advance()) {
        if (key < queries.end_key)
            CodePieces{tiles.wait_until_empty(), halves}.request(queries, side, key);
        commit_copies();
        if (has_earlier) {
            wait_for_copies<1>();
            CodePieces{tiles.ring.items[tiles.previous_stage()], halves}.widen_all();
            arrive(tiles.ring.filled[tiles.previous_stage()]);
        }
        if (key >= queries.end_key)
            return;
    }
}

DEVICE void fetch_bf16(const Queries &queries, int side, Cursor<Tiles> &tiles)
{
    for (int key = queries.first_key(); key < queries.end_key; key += KEYS, tiles.advance()) {
        CacheTile &tile = tiles.wait_until_empty();
#pragma unroll 1
        for (int first = 0; first < KEYS; first += PAGE_TOKENS)
            copy_page(queries, side, key + first, tile, first / GROUP_TOKENS);
        arrive_after_copies(tiles.filled());
    }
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

DEVICE void fetch(AttentionData data, Shared &shared, int warp)
{
    int side = warp / (GROUP_THREADS / WARP);
    Cursor<Tiles> tiles = {shared.rings[side]};
    /* Otherwise this role would keep addresses that it shares with the other, and spill them. */
    if (FP8_CACHE)
        settle(data.step);
    for_each_job(data, [&](const Queries &queries) {
        if constexpr (FP8_CACHE)
            fetch_codes(queries, side, tiles);
        else
            fetch_bf16(queries, side, tiles);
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
        warpgroup_multiply<KEY_GROUPS, FP8_CACHE>(scores, softmax.queries[0][0], tile.groups[0], 0);
#pragma unroll
        for (int step = 1; step < HEAD_SIZE / 16; step++)
            warpgroup_multiply_add<KEY_GROUPS, FP8_CACHE>(scores, softmax.queries[0][step],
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
            warpgroup_multiply_add_rows<FP8_CACHE>(softmax.sums[0] + i % VALUE_HALVES * ROW_LANES,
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
            softmax.hide<KEY_GROUPS>(scores, 0, key, positions[0][0]);
            softmax.hide<KEY_GROUPS>(scores, 1, key, positions[0][1]);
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
            const float *both = scores[i / 2] + i % 2 * 2;
            pair = FP8_CACHE ? pack_f16(both[0], both[1]) : pack_bf16(both[0], both[1]);
            settle(pair);
        }
    }

    DEVICE void attend()
    {
        queries.start(softmax, positions);
#pragma unroll
        for (int step = 0; FP8_CACHE && step < HEAD_SIZE / 16; step++)
            softmax.queries[0][step] = in_stored_order_as_f16(softmax.queries[0][step]);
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
#pragma unroll
        for (int group = 0; FP8_CACHE && group < VALUE_SIZE / 8; group += 2)
            restore_column_order(softmax.sums[0][group], softmax.sums[0][group + 1]);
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
