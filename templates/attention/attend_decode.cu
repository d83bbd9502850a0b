/* Attention for one new token of each sequence, over paged keys.
 *
 * Computes  softmax(scale * q k, sink) v over the row's window. With FINISHES_HEADS it first does
 *           the work of head_part.cuh, each block for itself, which saves a launch. With CHAINS,
 *           the rows before a sequence's own may hold its latest keys.
 * Layout    See attention.cuh. The grid is (split, KV head x head tile x part, sequence).
 *           A sequence's keys are cut into as many splits as give each warp SPLIT_CHUNKS chunks
 *           of 16, as in flash-decoding. Warps take chunks in turn through rings of their own. The
 *           block merges its warps, and the last block of a head merges the splits, in their order.
 * Bound by  Latency at short contexts, so old keys are requested before the query exists; DRAM at
 *           long ones. */
#include "runtime/plan/chains.h"
#include "templates/attention/head_part.cuh"

CONSTANT(WARPS, 8);
CONSTANT(STAGES, 2);
CONSTANT(SPLITS, 16);
CONSTANT(SPLIT_CHUNKS, 1);
CONSTANT(FINISHES_HEADS, 1);
CONSTANT(CHAINS, 1);
CONSTANT(READ_ONCE, 0); /* Set if the keys would only push more useful data out of L2. */

constexpr int THREADS = WARPS * WARP;
constexpr int HEAD_TILES = (GROUP + QUERY_TILE - 1) / QUERY_TILE;
constexpr int TILE_HEADS = GROUP < QUERY_TILE ? GROUP : QUERY_TILE;
constexpr int VALUE_PAIRS = VALUE_SIZE / 2;
/* A block finishes its queries, then a key and a value. */
constexpr int BLOCK_PARTS = (TILE_HEADS + 2) * PART_LANES;
constexpr int THREAD_PARTS = FINISHES_HEADS ? (BLOCK_PARTS + THREADS - 1) / THREADS : 1;

constexpr bool FINISHES_EARLIER = FINISHES_HEADS && CHAINS;

/* Wide queries would leave too few registers. */
constexpr bool STAGES_QUERIES = VALUE_PARTS > 1;
using WarpSoftmax = Softmax<1, STAGES_QUERIES>;

/* One head's softmax over some of the keys: the highest score, the sum of the exponentials, and the
 * accumulated values, which are not yet divided by that sum. */
struct Partial {
    TwoFloats highest_and_total;
    TwoFloats sums[VALUE_PAIRS];
};

struct Arguments {
    u64 *clock;
    AttentionData data;
    Partial *partials; /* [sequence, KV head x head tile x part, SPLITS, TILE_HEADS] */
    u32 *counters;     /* [sequence, KV head x head tile x part] */
    HeadsData heads;
};

union WarpMemory {
    KeyTile<KEY_CHUNK> ring[STAGES];
    Partial partials[TILE_HEADS];
};

struct Shared {
    WarpMemory warps[WARPS];
    float sinks[TILE_HEADS]; /* They arrive with the first warp's first chunk. */
    bool is_last;
    /* The padding spreads heads over the banks. */
    alignas(16) bf16 finished[FINISHES_HEADS || STAGES_QUERIES ? TILE_HEADS + 2 : 1][HEAD_SIZE + 8];
    /* The keys and values of the chain's earlier rows, the nearest first. */
    alignas(16)
        bf16 earlier[FINISHES_EARLIER ? CHAIN_MAX_DRAFTS : 1][2][FINISHES_EARLIER ? HEAD_SIZE : 8];
};

/* One pair of columns of a Partial. */
struct Merged {
    float highest;
    float total;
    TwoFloats sums;
};

/* Merges `count` of at most COUNT partials, with all the loads in flight together. */
template <int COUNT, class Find>
DEVICE Merged merge(int count, int pair, Find find)
{
    TwoFloats statistics[COUNT];
    TwoFloats sums[COUNT];
    Merged merged = {NO_SCORE};
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        statistics[i] = i < count ? find(i).highest_and_total : TwoFloats{NO_SCORE, 0};
        sums[i] = i < count ? find(i).sums[pair] : TwoFloats{};
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        merged.highest = fmaxf(merged.highest, statistics[i].first);
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        float weight = fast_exp2(statistics[i].first - merged.highest);
        merged.total += weight * statistics[i].second;
        merged.sums.first += weight * sums[i].first;
        merged.sums.second += weight * sums[i].second;
    }
    return merged;
}

struct Block {
    const Arguments &arguments;
    Shared &shared;
    int row = static_cast<int>(blockIdx.z);
    int split = static_cast<int>(blockIdx.x);
    int first_value = static_cast<int>(blockIdx.y) % VALUE_PARTS * VALUE_SIZE;
    int kv_head = static_cast<int>(blockIdx.y) / VALUE_PARTS / HEAD_TILES;
    int first_in_group = static_cast<int>(blockIdx.y) / VALUE_PARTS % HEAD_TILES * QUERY_TILE;
    int first_head = kv_head * GROUP + first_in_group;
    int head_count = HEAD_TILES == 1 ? GROUP : min(QUERY_TILE, GROUP - first_in_group);
    const AttentionData &data = arguments.data;
    int position = data.step->sequences[row].first_position;
    int earlier_rows = CHAINS ? drafts_up_to(rows_of(data.step)[row]) : 0;
    int first_new_key = position - earlier_rows;
    const int *pages = data.page_tables + data.step->sequences[row].page_table[CACHE_KIND];
    int first_chunk = first_visible_key(position) / KEY_CHUNK;
    int chunks = position / KEY_CHUNK + 1 - first_chunk;
    int splits = min(SPLITS, (chunks + WARPS * SPLIT_CHUNKS - 1) / (WARPS * SPLIT_CHUNKS));
    int own_chunk = first_chunk + split * chunks / splits + warp_index();
    int end_chunk = first_chunk + (split + 1) * chunks / splits;

    DEVICE int page_of(int chunk) const
    {
        return chunk < end_chunk ? pages[chunk / (PAGE_TOKENS / KEY_CHUNK)] : 0;
    }

    DEVICE void request(KeyTile<KEY_CHUNK> &slot, int chunk, int page) const
    {
        if (chunk < end_chunk) {
            if (!FINISHES_HEADS && chunk >= first_new_key / KEY_CHUNK)
                /* The previous launch writes some of this chunk's keys. */
                wait_for_previous_launch();
            slot.request<WARP, READ_ONCE != 0>(data.cache, page, kv_head, first_value,
                                               chunk * KEY_CHUNK,
                                               FINISHES_HEADS ? first_new_key : position + 1);
        }
        commit_copies();
    }

    /* All pages are looked up first, since no load can move past a request. */
    DEVICE void fill_ring() const
    {
        int first_pages[STAGES];
#pragma unroll
        for (int stage = 0; stage < STAGES; stage++)
            first_pages[stage] = page_of(own_chunk + stage * WARPS);
#pragma unroll
        for (int stage = 0; stage < STAGES; stage++)
            request(shared.warps[warp_index()].ring[stage], own_chunk + stage * WARPS,
                    first_pages[stage]);
    }

    /* Gives the row of `finished` that this thread's part number `index` belongs to. */
    static DEVICE int finished_place(int index)
    {
        return (index * THREADS + thread_index()) / PART_LANES;
    }

    DEVICE void start_heads(HeadPart (&parts)[THREAD_PARTS]) const
    {
#pragma unroll
        for (int i = 0; i < THREAD_PARTS; i++) {
            int place = finished_place(i);
            int query = place < head_count ? first_head + place : HEADS;
            int key_or_value = QUERY_HEADS + (place - TILE_HEADS) * KV_HEADS + kv_head;
            parts[i].start(arguments.heads, row, place < TILE_HEADS ? query : key_or_value);
        }
    }

    /* Their own blocks append them, but perhaps too late for this one. */
    DEVICE void finish_earlier_rows() const
    {
        if (end_chunk <= first_new_key / KEY_CHUNK)
            return;
        for (int index = 0; index * THREADS < earlier_rows * 2 * PART_LANES; index++) {
            int is_value = finished_place(index) % 2;
            int back = finished_place(index) / 2 + 1;
            bool exists = back <= earlier_rows;
            HeadPart part;
            part.start(arguments.heads, exists ? row - back : row,
                       exists ? QUERY_HEADS + is_value * KV_HEADS + kv_head : HEADS);
            part.fetch(arguments.heads);
            part.finish(arguments.heads, position - back);
            part.store(arguments.heads, shared.earlier[exists ? back - 1 : 0][is_value]);
        }
    }

    DEVICE void finish_heads(HeadPart (&parts)[THREAD_PARTS], int cache_place) const
    {
        bool appends = split == splits - 1 && first_in_group == 0 && first_value == 0;
#pragma unroll
        for (HeadPart &part : parts)
            part.fetch(arguments.heads);
#pragma unroll
        for (int i = 0; i < THREAD_PARTS; i++) {
            parts[i].finish(arguments.heads, position);
            parts[i].store(arguments.heads,
                           shared.finished[min(finished_place(i), TILE_HEADS + 1)]);
            if (appends && !parts[i].is_query())
                parts[i].store(arguments.heads, parts[i].in_cache(arguments.heads, cache_place));
        }
        if constexpr (FINISHES_EARLIER)
            finish_earlier_rows();
        sync_block();
    }

    /* Half of a warp takes the key, and the other half the value. */
    DEVICE void add_new_key(KeyTile<KEY_CHUNK> &slot, int key, const bf16 *finished) const
    {
        int is_value = lane_index() / HEAD_LANES;
        CacheElement *place = is_value ? slot.values[key % KEY_CHUNK] : slot.keys[key % KEY_CHUNK];
        const CacheElement *source =
            reinterpret_cast<const CacheElement *>(finished) + is_value * first_value;
        for (int column = lane_index() % HEAD_LANES * PIECE_ELEMENTS;
             column < (is_value ? VALUE_SIZE : HEAD_SIZE); column += HEAD_LANES * PIECE_ELEMENTS)
            *reinterpret_cast<Words *>(place + column) =
                *reinterpret_cast<const Words *>(source + column);
    }

    /* This step's keys and values did not exist when their chunk was requested. */
    DEVICE void add_new_keys(KeyTile<KEY_CHUNK> &slot, int chunk) const
    {
        int is_value = lane_index() / HEAD_LANES;
        if (chunk == position / KEY_CHUNK)
            add_new_key(slot, position, shared.finished[TILE_HEADS + is_value]);
        for (int back = 1; back <= earlier_rows; back++)
            if (chunk == (position - back) / KEY_CHUNK)
                add_new_key(slot, position - back, shared.earlier[back - 1][is_value]);
        sync_warp();
    }

    DEVICE void stage_queries() const
    {
        const bf16 *queries = data.queries + head_start(row, first_head);
        for (int at = thread_index() * 8; at < head_count * HEAD_SIZE; at += THREADS * 8)
            *reinterpret_cast<Words *>(&shared.finished[at / HEAD_SIZE][at % HEAD_SIZE]) =
                *reinterpret_cast<const Words *>(queries + at);
        sync_block();
    }

    DEVICE const bf16 *query(int head) const
    {
        if (STAGES_QUERIES)
            return nullptr;
        return FINISHES_HEADS ? shared.finished[head]
                              : data.queries + head_start(row, first_head + head);
    }

    DEVICE void attend(WarpSoftmax &softmax) const
    {
        KeyTile<KEY_CHUNK> *ring = shared.warps[warp_index()].ring;
        const int positions[1][2] = {{position, position}};
#pragma unroll
        for (int side = 0; side < 2; side++) {
            int head = side * 8 + lane_index() / 4;
            softmax.start(0, side,
                          side * 8 < TILE_HEADS && head < head_count ? query(head) : nullptr);
        }
        /* The rows past the last head repeat it. */
        softmax.staged_queries =
            STAGES_QUERIES
                ? shared.finished[min(lane_index() % 16, head_count - 1)] + lane_index() / 16 * 8
                : nullptr;
        int stage = 0;
        for (int chunk = own_chunk; chunk < end_chunk; chunk += WARPS) {
            int later_page = page_of(chunk + STAGES * WARPS);
            wait_for_copies<STAGES - 1>();
            sync_warp();
            if (FINISHES_HEADS && chunk >= first_new_key / KEY_CHUNK)
                add_new_keys(ring[stage], chunk);
            softmax.attend(ring[stage], chunk * KEY_CHUNK, positions, false, data.scale);
            sync_warp();
            request(ring[stage], chunk + STAGES * WARPS, later_page);
            stage = stage + 1 == STAGES ? 0 : stage + 1;
        }
        softmax.gather_totals();
    }

    DEVICE void store_partials(const WarpSoftmax &softmax) const
    {
#pragma unroll
        for (int side = 0; side * 8 < TILE_HEADS; side++) {
            int head = side * 8 + lane_index() / 4;
            if (head >= head_count)
                continue;
            Partial &partial = shared.warps[warp_index()].partials[head];
            if (lane_index() % 4 == 0)
                partial.highest_and_total = {softmax.highest[0][side], softmax.totals[0][side]};
#pragma unroll
            for (int part = 0; part < VALUE_SIZE / 8; part++)
                partial.sums[part * 4 + lane_index() % 4] = {softmax.sums[0][part][2 * side],
                                                             softmax.sums[0][part][2 * side + 1]};
        }
    }

    /* Numbers the sets of blocks that differ only in their split, and so merge their results. */
    DEVICE int merge_group() const
    {
        return row * KV_HEADS * HEAD_TILES * VALUE_PARTS + static_cast<int>(blockIdx.y);
    }

    DEVICE Partial &split_partial(int of_split, int head) const
    {
        return arguments.partials[(merge_group() * SPLITS + of_split) * TILE_HEADS + head];
    }

    DEVICE TwoFloats gates_of(int head, int pair) const
    {
        return gate_factors(data, row, first_head + head, first_value + 2 * pair);
    }

    DEVICE void write(const Merged &merged, TwoFloats gates, int head, int pair) const
    {
        float sink = data.sinks ? shared.sinks[head] * LOG2_E : negative_infinity();
        float factor = normaliser(data, merged.highest, merged.total, sink);
        auto *pairs = reinterpret_cast<bf16_pair *>(
            data.output + head_start(row, first_head + head) + first_value);
        pairs[pair] = pack_bf16(merged.sums.first * factor * gates.first,
                                merged.sums.second * factor * gates.second);
    }

    DEVICE void merge_warps() const
    {
        for (int i = thread_index(); i < head_count * VALUE_PAIRS; i += THREADS) {
            int head = i / VALUE_PAIRS;
            int pair = i % VALUE_PAIRS;
            Merged merged = merge<WARPS>(WARPS, pair, [&](int warp) -> const Partial & {
                return shared.warps[warp].partials[head];
            });
            if (splits == 1) {
                write(merged, gates_of(head, pair), head, pair);
                continue;
            }
            split_partial(split, head).sums[pair] = merged.sums;
            if (pair == 0)
                split_partial(split, head).highest_and_total = {merged.highest, merged.total};
        }
    }

    DEVICE void merge_splits() const
    {
        for (int i = thread_index(); i < head_count * VALUE_PAIRS; i += THREADS) {
            int head = i / VALUE_PAIRS;
            int pair = i % VALUE_PAIRS;
            TwoFloats gates = gates_of(head, pair);
            Merged merged = merge<SPLITS>(splits, pair, [&](int other) -> const Partial & {
                return split_partial(other, head);
            });
            write(merged, gates, head, pair);
        }
    }
};

/* With wider heads, Hopper's shared memory holds three blocks of four warps, so a few sequences run
 * in one wave if the registers fit too. */
#if __CUDA_ARCH__ == 900
constexpr bool RUNS_IN_THREES = WARPS == 4 && VALUE_PARTS == 1 && !FP8_CACHE && !READ_ONCE;
#else
constexpr bool RUNS_IN_THREES = false;
#endif
constexpr int RESIDENT_BLOCKS = HEAD_SIZE <= 64 ? 512 / THREADS : RUNS_IN_THREES ? 3 : 1;

KERNEL(attend_decode, THREADS, (REGISTER_SHARE<THREADS, RESIDENT_BLOCKS>), sizeof(Shared))
{
    /* Blocks without work make room at once, unless none is left to wait for the last launch. */
    if (static_cast<int>(blockIdx.z) >= arguments.data.step->sequence_count) {
        if (blockIdx.z == 0)
            wait_for_inputs(arguments.clock);
        return;
    }
    Shared &shared = shared_as<Shared>();
    Block block = {arguments, shared};
    if (block.split >= block.splits)
        return;
    if (arguments.data.sinks && thread_index() < block.head_count)
        copy_word_async(shared.sinks + thread_index(),
                        arguments.data.sinks + block.first_head + thread_index());
    block.fill_ring();
    HeadPart parts[THREAD_PARTS];
    if (FINISHES_HEADS)
        block.start_heads(parts);
    int cache_place = rows_of(arguments.data.step)[block.row].cache_place[CACHE_KIND];

    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (FINISHES_HEADS)
        block.finish_heads(parts, cache_place);
    else if (STAGES_QUERIES)
        block.stage_queries();
    WarpSoftmax softmax;
    block.attend(softmax);
    block.store_partials(softmax);
    sync_block();
    block.merge_warps();
    if (block.splits > 1 &&
        is_last_block(arguments.counters + block.merge_group(), block.splits, shared.is_last))
        block.merge_splits();
}
