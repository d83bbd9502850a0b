/* What attend_prefill.cu computes, for a sliding window whose scores fit in a warp's registers.
 *
 * Computes  softmax(scale * q k, sink) v over each row's window.
 * Layout    See attention.cuh and query_block.cuh. The grid is (KV head, block of queries). A block
 *           copies all the keys that its queries see, and each warp then takes ROUNDS tiles of 16
 *           queries. A tile's keys start where its window does, so only their first and last chunks
 *           need a mask, and one pass needs no rescaling.
 * Bound by  mma.sync, the exponentials and loads from shared memory, which overlap little. */
#include "templates/attention/query_block.cuh"

CONSTANT(WARPS, 4);
CONSTANT(ROUNDS, 6);
CONSTANT(BLOCKS, 3); /* This many should fit on one multiprocessor. */

static_assert(WINDOW > 0 && !CHUNKED && VALUE_PARTS == 1 && GATE_PITCH == 0,
              "it takes a plain sliding window");

constexpr int THREADS = WARPS * WARP;

using Block = QueryBlock<WARPS * ROUNDS, 1>;

/* The most positions by which the last of so many queries can follow the first. */
DEVICE constexpr int reach_of(int queries)
{
    return (queries - 1) / GROUP + (queries % GROUP != 0);
}

constexpr int TILE_CHUNKS = (WINDOW + reach_of(QUERY_TILE) + KEY_CHUNK - 1) / KEY_CHUNK;
constexpr int TILE_KEYS = TILE_CHUNKS * KEY_CHUNK;
constexpr int BLOCK_KEYS = TILE_KEYS + reach_of(Block::QUERIES);

using Keys = KeyTile<BLOCK_KEYS>;

struct Arguments {
    u64 *clock;
    AttentionData data;
};

/* A tile's queries, and then its results. They pass through shared memory so that global memory is
 * read and written in whole lines. The padding spreads heads over the banks. */
struct alignas(16) StagedHeads {
    static constexpr int HEAD_PIECES = HEAD_SIZE / 8;
    bf16 heads[QUERY_TILE][HEAD_SIZE + 8];

    DEVICE bf16 *of_side(int side)
    {
        return heads[side * QUERY_TILE / 2 + lane_index() / 4];
    }

    /* Calls use(16 bytes here, their offset in global memory, whether their query exists) for each
     * of the lane's. Queries past the last one repeat it. */
    template <class Use>
    DEVICE void for_each_piece(const Block &block, u32 first_query, Use use)
    {
        u64 start = block.start_of(0);
        u32 last = block.query_count - 1;
#pragma unroll
        for (u32 first = 0; first < QUERY_TILE * HEAD_PIECES; first += WARP) {
            u32 piece = first + threadIdx.x % WARP;
            u32 wanted = first_query + piece / HEAD_PIECES;
            u32 query = min(wanted, last);
            u32 column = piece % HEAD_PIECES * 8;
            u32 offset = (query / GROUP * KV_HEADS * GROUP + query % GROUP) * HEAD_SIZE + column;
            use(reinterpret_cast<Words &>(heads[piece / HEAD_PIECES][column]), start + offset,
                wanted <= last);
        }
    }
};

struct Shared {
    Keys keys;
    StagedHeads staged[WARPS][2];
};

DEVICE int first_key_of(const Block &block, int query)
{
    return first_visible_key(block.position_of(query));
}

/* Rows past the last key become zeros, as a NaN there would survive a probability of 0. */
DEVICE void request_keys(const Block &block, Keys &tile)
{
    constexpr int ROW_COPIES = HEAD_SIZE / PIECE_ELEMENTS;
    int first_key = first_key_of(block, block.block_query);
#pragma unroll 1
    for (u32 copy = threadIdx.x; copy < BLOCK_KEYS * ROW_COPIES; copy += THREADS) {
        int row = static_cast<int>(copy / ROW_COPIES);
        u32 column = copy % ROW_COPIES * PIECE_ELEMENTS;
        bool live = first_key + row < block.end_key;
        u32 key = live ? first_key + row : first_key;
        int page = block.pages[key / PAGE_TOKENS];
        const CacheElement *source =
            Cache::at(block.data.cache, page, block.kv_head, 0, key % PAGE_TOKENS) + column;
        copy_async_or_zero(&tile.keys[row][column], source, live);
        copy_async_or_zero(&tile.values[row][column], source + Cache::KEY_TO_VALUE, live);
    }
}

DEVICE void request_queries(const Block &block, int first_query, StagedHeads &staged)
{
    staged.for_each_piece(block, first_query, [&](Words &piece, u64 offset, bool) {
        copy_async(&piece, block.data.queries + offset);
    });
    commit_copies();
}

DEVICE void hide_unseen(const Block &block, float (&scores)[TILE_KEYS / 8][4])
{
    int earliest = block.position_of(block.warp_query);
    int seen_by_all = first_key_of(block, block.warp_query + QUERY_TILE - 1);
#pragma unroll
    for (int chunk = 0; chunk < TILE_CHUNKS; chunk++) {
        int key = first_visible_key(earliest) + chunk * KEY_CHUNK;
        if (key >= seen_by_all && key + KEY_CHUNK - 1 <= earliest)
            continue;
#pragma unroll
        for (int side = 0; side < 2; side++)
            Softmax<1>::hide<KEY_CHUNK / 8>(scores + chunk * KEY_CHUNK / 8, side, key,
                                            block.position_of(block.lane_query(side)));
    }
}

DEVICE void write(const Block &block, const Softmax<1> &softmax, StagedHeads &staged)
{
#pragma unroll
    for (int side = 0; side < 2; side++) {
        float sink = sink_score(block.data, block.kv_head * GROUP + block.lane_query(side) % GROUP);
        float factor =
            normaliser(block.data, softmax.highest[0][side], softmax.totals[0][side], sink);
        auto *pairs = reinterpret_cast<bf16_pair *>(staged.of_side(side));
#pragma unroll
        for (int part = 0; part < VALUE_SIZE / 8; part++) {
            const float *sums = softmax.sums[0][part] + 2 * side;
            pairs[part * 4 + lane_index() % 4] = pack_bf16(sums[0] * factor, sums[1] * factor);
        }
    }
    sync_warp();
    staged.for_each_piece(block, block.warp_query, [&](Words piece, u64 offset, bool exists) {
        if (exists)
            *reinterpret_cast<Words *>(block.data.output + offset) = piece;
    });
}

DEVICE void attend_tile(const Block &block, const Keys &keys, StagedHeads &staged)
{
    Softmax<1> softmax;
    softmax.start(0, 0, staged.of_side(0));
    softmax.start(0, 1, staged.of_side(1));
    int first_row = first_key_of(block, block.warp_query) - first_key_of(block, block.block_query);
    float scores[1][TILE_KEYS / 8][4] = {};
    softmax.score<TILE_KEYS>(keys, first_row, scores);
    hide_unseen(block, scores[0]);
    softmax.exponentiate(scores[0], 0, 0, block.data.scale * LOG2_E);
    softmax.exponentiate(scores[0], 0, 1, block.data.scale * LOG2_E);
    softmax.add_values<TILE_KEYS>(keys, first_row, scores);
    softmax.gather_totals();
    write(block, softmax, staged);
}

DEVICE void attend_block(Block block, Shared &shared)
{
    StagedHeads *staged = shared.staged[warp_index()];
    request_keys(block, shared.keys);
    request_queries(block, block.warp_query, staged[0]);
    wait_for_copies<0>();
    sync_block();
#pragma unroll 1
    for (int round = 0; round < ROUNDS && block.warp_query < block.query_count; round++) {
        int next_query = block.warp_query + WARPS * QUERY_TILE;
        if (round + 1 < ROUNDS)
            request_queries(block, next_query, staged[(round + 1) % 2]);
        attend_tile(block, shared.keys, staged[round % 2]);
        block.warp_query = next_query;
        wait_for_copies<0>();
        sync_warp();
    }
    sync_block();
}

/* The grid is for a step of a few sequences. One for the most would have thousands of idle blocks,
 * which take microseconds to start and end. */
KERNEL(attend_short, THREADS, (REGISTER_SHARE<THREADS, BLOCKS>), sizeof(Shared))
{
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    for (auto index = static_cast<int>(blockIdx.y);
         index < Block::Numbering::count(arguments.data.step);
         index += static_cast<int>(gridDim.y)) {
        Block block = {arguments.data, index, static_cast<int>(blockIdx.x)};
        if (!block.is_empty())
            attend_block(block, shared_as<Shared>());
    }
}
