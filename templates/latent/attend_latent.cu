/* Causal attention in which one cached latent is every head's key and value.
 *
 * Computes  softmax(scale * q latent) latent[:VALUE_SIZE], or with SPLITS the partial results of
 *           latent_splits.cuh.
 * Layout    See latent_tiles.cuh. Queries are numbered row * HEADS + head, and the grid is (block
 *           of queries, split).
 * Bound by  DRAM in decode with up to 32 heads. Otherwise by reading shared memory. */
#include "templates/attention/block_numbering.cuh"
#include "templates/latent/latent_tiles.cuh"

CONSTANT(CACHE_KIND, 0);
CONSTANT(DECODES, 1);

constexpr int ROW_BLOCKS = (HEADS + QUERIES - 1) / QUERIES;

static_assert(DECODES || SPLITS == 1, "merge_latent.cu takes one row for each sequence");

struct Arguments {
    u64 *clock;
    const step_header *step;
    const int *page_tables;
    EARLY const bf16 *cache; /* [pages, PAGE_TOKENS, KEY_SIZE] */
    const bf16 *queries;     /* [queries, KEY_SIZE] */
    LatentResults results;
    float scale;
};

struct Block {
    using Numbering = BlockNumbering<HEADS, QUERIES>;

    const Arguments &arguments;
    TileMemory &shared;
    /* In prefill the last queries see the most latents, so they start first. */
    int index = static_cast<int>(DECODES ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    int sequence_index =
        DECODES ? index / ROW_BLOCKS : Numbering::sequence_of(arguments.step, index);
    const step_sequence &sequence = arguments.step->sequences[sequence_index];
    int first_row = DECODES ? index / ROW_BLOCKS : sequence.first_row;
    /* These two count from that row. */
    int first_query =
        QUERIES * (DECODES ? index % ROW_BLOCKS
                           : index - Numbering::first_block_of(arguments.step, sequence_index));
    int query_count = DECODES ? HEADS : sequence.row_count * HEADS;
    int first_position = sequence.first_position;
    int last_position = position_of(first_query + QUERIES - 1);
    SplitSteps steps{last_position};
    const int *pages = arguments.page_tables + sequence.page_table[CACHE_KIND];

    DEVICE bool is_empty() const
    {
        return first_query >= query_count || steps.split >= steps.splits;
    }

    DEVICE int position_of(int query) const
    {
        return first_position + (DECODES ? 0 : min(query, query_count - 1) / HEADS);
    }

    DEVICE int last_common_key() const
    {
        return position_of(first_query);
    }

    DEVICE int last_own_key(int side) const
    {
        return position_of(first_query + query_in_block(side));
    }

    DEVICE bool has_query(int side) const
    {
        return first_query + query_in_block(side) < query_count;
    }

    DEVICE u64 number_in_step(int side) const
    {
        return static_cast<u64>(first_row) * HEADS + first_query + query_in_block(side);
    }

    DEVICE void request(int step) const
    {
        int key = step * LATENT_KEYS;
        if (step < steps.end) {
            u64 first_place =
                static_cast<u64>(pages[key / PAGE_TOKENS]) * PAGE_TOKENS + key % PAGE_TOKENS;
            for (int row = thread_index() / ROW_LANES; row < LATENT_KEYS;
                 row += THREADS / ROW_LANES)
                request_vector(steps.stage_of(shared, step)[row],
                               arguments.cache + (first_place + row) * KEY_SIZE,
                               key + row <= last_position);
        }
        commit_copies();
    }
};

DEVICE void write(const Block &block, const TilePart &own)
{
#pragma unroll
    for (int side = 0; side < 2; side++)
        own.write(block.arguments.results, side, block.has_query(side), block.number_in_step(side),
                  block.steps.split);
}

KERNEL(attend_latent, THREADS, (REGISTER_SHARE<THREADS, 1>), sizeof(TileMemory))
{
    if (DECODES && static_cast<int>(blockIdx.x) / ROW_BLOCKS >= arguments.step->row_count) {
        wait_for_inputs(arguments.clock);
        return;
    }
    Block block = {arguments, shared_as<TileMemory>()};
    if (block.is_empty()) {
        wait_for_inputs(arguments.clock);
        return;
    }
    for (int stage = 0; stage < STAGES; stage++)
        block.request(block.steps.first + stage);
    wait_for_inputs(arguments.clock);
    if (DECODES)
        let_next_launch_start();
    TilePart own;
#pragma unroll
    for (int side = 0; side < 2; side++)
        if (block.has_query(side))
            own.load_query(side, arguments.queries + block.number_in_step(side) * KEY_SIZE);
    attend(block, block.shared, arguments.scale, own);
    if (!DECODES)
        let_next_launch_start();
    /* Prefill's loop has no register to spare for the block's place, so that is found again. */
    write(DECODES ? block : Block{arguments, block.shared}, own);
}
