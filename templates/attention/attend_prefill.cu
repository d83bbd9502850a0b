/* Causal flash attention over paged keys, for rows of any number of sequences.
 *
 * Computes  softmax(scale * q k, sink) v over each row's window.
 * Layout    See attention.cuh and query_block.cuh. The grid is (KV head x part, block of queries),
 *           and a block walks its pages through two buffers.
 * Bound by  mma.sync and the exponentials, which at a head size of 64 take about as long. */
#include "templates/attention/query_block.cuh"

CONSTANT(WARPS, 4);
CONSTANT(WARP_TILES, 2);
CONSTANT(KEYS, 64);

constexpr int THREADS = WARPS * WARP;

using Block = QueryBlock<WARPS, WARP_TILES>;

struct Arguments {
    u64 *clock;
    AttentionData data;
};

struct Shared {
    KeyTile<KEYS> tiles[2];
};

DEVICE void request(const Block &block, KeyTile<KEYS> &tile, int first_key)
{
    if (first_key < block.end_key)
        tile.request<THREADS>(block.data.cache, block.pages[first_key / PAGE_TOKENS], block.kv_head,
                              block.first_value, first_key, block.end_key);
    commit_copies();
}

DEVICE void attend(const Block &block, Shared &shared, Softmax<WARP_TILES> &softmax)
{
    int key = block.first_key();
    request(block, shared.tiles[0], key);
    int positions[WARP_TILES][2];
    block.start(softmax, positions);
    int earliest = block.position_of(block.warp_query);
    int latest = block.position_of(block.warp_query + Block::WARP_QUERIES - 1);
    for (int buffer = 0; key < block.end_key; key += KEYS, buffer ^= 1) {
        wait_for_copies<0>();
        sync_block();
        request(block, shared.tiles[buffer ^ 1], key + KEYS);
        if (block.warp_query >= block.query_count || key > latest ||
            key + KEYS <= first_visible_key(earliest))
            continue;
        bool all_visible = key + KEYS - 1 <= earliest && key >= first_visible_key(latest);
        softmax.attend(shared.tiles[buffer], key, positions, all_visible, block.data.scale);
    }
}

KERNEL(attend_prefill, THREADS, (REGISTER_SHARE<THREADS, 2>), sizeof(Shared))
{
    /* The last queries see the most keys, so they start first. */
    Block block = {arguments.data, static_cast<int>(gridDim.y - 1 - blockIdx.y),
                   static_cast<int>(blockIdx.x)};
    wait_for_inputs(arguments.clock);
    if (block.is_empty())
        return;
    Softmax<WARP_TILES> softmax;
    attend(block, shared_as<Shared>(), softmax);
    let_next_launch_start();
    softmax.gather_totals();
    /* The block's position is computed again where the loop has no register to spare for what only
     * the epilogue needs: on Blackwell, and with the widest heads. The shuffles keep the compiler
     * from reusing the first results. */
    if constexpr (__CUDA_ARCH__ >= 1000 || VALUE_PARTS > 2)
        Block{block.data, shuffle(block.index, 0), shuffle(block.head_part, 0)}.write(softmax);
    else
        block.write(softmax);
}
