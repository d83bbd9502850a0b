/* Attention to some of a sequence's keys, which differ from row to row.
 *
 * Computes  softmax(scale * q k, and any sink) v over the keys of seen_keys.cuh, or with SPLITS the
 *           partial results of latent_splits.cuh. No other key is read.
 * Layout    See latent_tiles.cuh. A block takes heads of one row that share a KV head, and the grid
 *           is (those, split). With a VALUE_START the cache is that of paged_cache.cuh, and
 *           otherwise it has one vector for each token.
 * Bound by  DRAM in decode. In prefill by L2, from which each row reads its own keys. */
#include "templates/common/paged_cache.cuh"
#include "templates/latent/latent_tiles.cuh"
#include "templates/sparse/entries.cuh"

CONSTANT(KV_HEADS, 1);
CONSTANT(CACHE_KIND, 0);
CONSTANT(POOLED_KIND, 0);
CONSTANT(CHOSEN_PITCH, 512);
CONSTANT(LIST_BY_HEAD, 0); /* Whether each KV head has a list of its own. */
CONSTANT(DECODES, 1);

constexpr int GROUP = HEADS / KV_HEADS;
constexpr int GROUP_BLOCKS = (GROUP + QUERIES - 1) / QUERIES;
constexpr int ROW_BLOCKS = KV_HEADS * GROUP_BLOCKS;
constexpr int MOST_RECENT = WINDOW > 0 ? WINDOW : LEAST_TAIL + BLOCK_TOKENS - 1;
using Cache = PagedCache<KV_HEADS, KEY_SIZE>;

static_assert(DECODES || SPLITS == 1, "merge_latent.cu takes one row for each sequence");

struct Arguments {
    u64 *clock;
    const step_header *step;
    const int *page_tables;
    EARLY const bf16 *cache;
    EARLY const bf16 *pooled;  /* It is null without a WINDOW or without blocks. */
    EARLY const float *chosen; /* [rows, CHOSEN_PITCH] */
    const float *sinks;        /* May be null. */
    const bf16 *queries;       /* [queries, KEY_SIZE] */
    LatentResults results;
    float scale;
};

struct Shared {
    TileMemory tiles;
    int places[CHOSEN > 0 ? CHOSEN *BLOCK_KEYS + MOST_RECENT : 1];
};

struct Block {
    const Arguments &arguments;
    Shared &shared;
    int row = static_cast<int>(blockIdx.x) / ROW_BLOCKS;
    int kv_head = static_cast<int>(blockIdx.x) % ROW_BLOCKS / GROUP_BLOCKS;
    int first_in_group = static_cast<int>(blockIdx.x) % GROUP_BLOCKS * QUERIES;
    const step_sequence &sequence =
        arguments.step->sequences[DECODES ? row : sequence_of_row(arguments.step, row)];
    int position = sequence.first_position + (DECODES ? 0 : row - sequence.first_row);
    int block_keys = keys_of_blocks(position);
    int last_key = last_key_of(position);
    SplitSteps steps{position};

    DEVICE int last_common_key() const
    {
        return last_key;
    }

    DEVICE int last_own_key(int) const
    {
        return last_key;
    }

    DEVICE bool has_query(int side) const
    {
        return first_in_group + query_in_block(side) < GROUP;
    }

    DEVICE int head_of(int side) const
    {
        return kv_head * GROUP + first_in_group + query_in_block(side);
    }

    DEVICE u64 number_in_step(int side) const
    {
        return static_cast<u64>(row) * HEADS + head_of(side);
    }

    DEVICE int place_of_token(int token) const
    {
        return entry_place<1>(arguments.page_tables + sequence.page_table[CACHE_KIND], token);
    }

    DEVICE int place_of(int key) const
    {
        constexpr int KEYS = BLOCK_KEYS > 0 ? BLOCK_KEYS : 1;
        if (key >= block_keys)
            return place_of_token(first_recent_token(position) + key - block_keys);
        u64 list = static_cast<u64>(row) * CHOSEN_PITCH + LIST_BY_HEAD * kv_head * CHOSEN;
        int block = CHOSEN > 0 ? static_cast<int>(arguments.chosen[list + key / KEYS]) : key;
        if constexpr (WINDOW > 0 && BLOCK_TOKENS > 0)
            return entry_place<BLOCK_TOKENS + (BLOCK_TOKENS == 0)>(
                arguments.page_tables + sequence.page_table[POOLED_KIND], block);
        return place_of_token(block * KEYS + key % KEYS);
    }

    /* All at once, so that no request waits for two loads in a row. */
    DEVICE void find_listed_keys() const
    {
        int end = min(steps.end * LATENT_KEYS, last_key + 1);
#pragma unroll 4
        for (int key = steps.first * LATENT_KEYS + thread_index(); key < end; key += THREADS)
            shared.places[key] = place_of(key);
        sync_block();
    }

    DEVICE void request_key(bf16 *staged, int wanted) const
    {
        int key = min(wanted, last_key);
        int place = CHOSEN > 0 ? shared.places[key] : place_of(key);
        if constexpr (VALUE_START > 0) {
            const bf16 *source = Cache::at_place(arguments.cache, place, kv_head, 0);
            request_vector(staged, source, wanted == key);
            request_vector(staged + VALUE_START, source + Cache::KEY_TO_VALUE, wanted == key);
        } else {
            const bf16 *cache = WINDOW > 0 && key < block_keys ? arguments.pooled : arguments.cache;
            request_vector(staged, cache + static_cast<u64>(place) * KEY_SIZE, wanted == key);
        }
    }

    DEVICE void request(int step) const
    {
        for (int key = thread_index() / ROW_LANES; step < steps.end && key < LATENT_KEYS;
             key += THREADS / ROW_LANES)
            request_key(steps.stage_of(shared.tiles, step)[key], step * LATENT_KEYS + key);
        commit_copies();
    }

    DEVICE void start(TilePart &own, int side) const
    {
        if (!has_query(side))
            return;
        own.load_query(side, arguments.queries + number_in_step(side) * KEY_SIZE);
        if (WINDOW > 0 && arguments.sinks && steps.split == 0)
            own.start_with_sink(side, arguments.sinks[head_of(side)]);
    }
};

KERNEL(attend_listed, THREADS, (REGISTER_SHARE<THREADS, 1>), sizeof(Shared))
{
    if (static_cast<int>(blockIdx.x) / ROW_BLOCKS >= arguments.step->row_count) {
        wait_for_inputs(arguments.clock);
        return;
    }
    Block block = {arguments, shared_as<Shared>()};
    if (block.steps.split >= block.steps.splits) {
        wait_for_inputs(arguments.clock);
        return;
    }
    if constexpr (CHOSEN > 0)
        block.find_listed_keys();
    for (int stage = 0; stage < STAGES; stage++)
        block.request(block.steps.first + stage);
    wait_for_inputs(arguments.clock);
    if (DECODES)
        let_next_launch_start();
    TilePart own;
    block.start(own, 0);
    block.start(own, 1);
    attend(block, block.shared.tiles, arguments.scale, own);
    if (!DECODES)
        let_next_launch_start();
#pragma unroll
    for (int side = 0; side < 2; side++)
        own.write(arguments.results, side, block.has_query(side), block.number_in_step(side),
                  block.steps.split);
}
