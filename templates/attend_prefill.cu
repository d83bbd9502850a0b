/* Causal flash attention over paged keys, for rows of any number of sequences.
 *
 * Computes  softmax(scale * q k, sink) v over each row's window.
 * Layout    See attention.cuh. The grid is (KV head, query tile); a block takes BLOCK_QUERIES
 *           queries of one sequence and walks its pages through two buffers.
 * Bound by  mma.sync and the exponentials, which at a head size of 64 take about as long. */
#include "templates/attention.cuh"

CONSTANT(WARPS, 4);
CONSTANT(WARP_TILES, 2);
CONSTANT(KEYS, 64);

constexpr int THREADS = WARPS * WARP;
constexpr int WARP_QUERIES = WARP_TILES * QUERY_TILE;
constexpr int BLOCK_QUERIES = WARPS * WARP_QUERIES;

struct Arguments {
    u64 *clock;
    AttentionData data;
};

struct Shared {
    KeyTile<KEYS> tiles[2];
};

/* Adding the index leaves room for every earlier sequence's partly filled tile, and needs no sum.
 */
DEVICE int first_tile_of(const step_header *step, int sequence)
{
    return step->sequences[sequence].first_row * GROUP / BLOCK_QUERIES + sequence;
}

DEVICE int sequence_of(const step_header *step, int tile)
{
    int low = 0;
    for (int high = step->sequence_count - 1; low < high;) {
        int middle = (low + high + 1) / 2;
        if (first_tile_of(step, middle) <= tile)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

struct Block {
    const AttentionData &data;
    const step_sequence &sequence;
    int kv_head;
    int block_query;
    int query_count = sequence.row_count * GROUP;
    int warp_query = block_query + warp_index() * WARP_QUERIES;
    int first_position = sequence.first_position;
    int end_key = position_of(block_query + BLOCK_QUERIES - 1) + 1;
    const int *pages = data.page_tables + sequence.page_table[CACHE_KIND];

    DEVICE int position_of(int query) const
    {
        return first_position + min(query, query_count - 1) / GROUP;
    }

    /* For side `index % 2` of tile `index / 2`. */
    DEVICE int lane_query(int index) const
    {
        return warp_query + index * QUERY_TILE / 2 + lane_index() / 4;
    }

    DEVICE u64 start_of(int query) const
    {
        return head_start(sequence.first_row + query / GROUP, kv_head * GROUP + query % GROUP);
    }

    DEVICE void request(KeyTile<KEYS> &tile, int first_key) const
    {
        if (first_key < end_key)
            tile.request<THREADS>(data.cache, pages[first_key / PAGE_TOKENS], kv_head, first_key,
                                  end_key);
        commit_copies();
    }

    DEVICE void attend(Shared &shared, Softmax<WARP_TILES> &softmax) const
    {
        int key = first_visible_key(position_of(block_query)) / KEYS * KEYS;
        request(shared.tiles[0], key);
        int positions[WARP_TILES][2];
#pragma unroll
        for (int i = 0; i < 2 * WARP_TILES; i++) {
            int query = lane_query(i);
            softmax.start(i / 2, i % 2,
                          query < query_count ? data.queries + start_of(query) : nullptr);
            positions[i / 2][i % 2] = position_of(query);
        }
        int earliest = position_of(warp_query);
        int latest = position_of(warp_query + WARP_QUERIES - 1);
        for (int buffer = 0; key < end_key; key += KEYS, buffer ^= 1) {
            wait_for_copies<0>();
            sync_block();
            request(shared.tiles[buffer ^ 1], key + KEYS);
            if (warp_query >= query_count || key > latest ||
                key + KEYS <= first_visible_key(earliest))
                continue;
            bool all_visible = key + KEYS - 1 <= earliest && key >= first_visible_key(latest);
            softmax.attend(shared.tiles[buffer], key, positions, all_visible, data.scale);
        }
    }

    DEVICE void write(const Softmax<WARP_TILES> &softmax) const
    {
#pragma unroll
        for (int i = 0; i < 2 * WARP_TILES; i++) {
            int query = lane_query(i);
            if (query >= query_count)
                continue;
            float factor = normaliser(softmax.highest[i / 2][i % 2], softmax.totals[i / 2][i % 2],
                                      sink_score(data, kv_head * GROUP + query % GROUP));
            auto *pairs = reinterpret_cast<bf16_pair *>(data.output + start_of(query));
#pragma unroll
            for (int part = 0; part < HEAD_SIZE / 8; part++) {
                const float(&sums)[4] = softmax.sums[i / 2][part];
                pairs[part * 4 + lane_index() % 4] =
                    pack_bf16(sums[i % 2 * 2] * factor, sums[i % 2 * 2 + 1] * factor);
            }
        }
    }
};

KERNEL(attend_prefill, THREADS, (REGISTER_SHARE<THREADS, 2>), sizeof(Shared))
{
    const step_header *step = arguments.data.step;
    /* The last queries see the most keys, so they start first. */
    int tile = static_cast<int>(gridDim.y - 1 - blockIdx.y);
    int sequence = sequence_of(step, tile);
    Block block = {arguments.data, step->sequences[sequence], static_cast<int>(blockIdx.x),
                   (tile - first_tile_of(step, sequence)) * BLOCK_QUERIES};
    wait_for_inputs(arguments.clock);
    if (block.block_query >= block.query_count)
        return;
    Softmax<WARP_TILES> softmax;
    block.attend(shared_as<Shared>(), softmax);
    let_next_launch_start();
    softmax.gather_totals();
    block.write(softmax);
}
