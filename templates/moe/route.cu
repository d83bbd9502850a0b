/* Chooses each token's experts and groups the tokens by expert.
 *
 * Computes  weights[pair]; for each expert the list of its pairs; tiles of at most TILE_TOKENS of
 *           them. The order within a list varies from run to run, and no result depends on it.
 *           A pair whose expert is on another rank joins no list, and has the weight -infinity.
 * Layout    Logits as in router_results.cuh; pairs i32 [LOCAL_EXPERTS, capacity];
 *           tiles [tile_count].
 *           A warp takes a token, and the last block to finish writes the tiles.
 * Bound by  Latency: a load, two atomics and a load, one after another. With ONE_BLOCK the counters
 *           are in shared memory, which leaves only the first load. */
#include "templates/matmul/expert_tile.cuh"
#include "templates/moe/top_k.cuh"
#include "templates/ptx/barrier.cuh"

CONSTANT(TILE_TOKENS, 64);
CONSTANT(ONE_BLOCK, 0);
/* An expert's tiles are as equal as multiples of this allow. */
CONSTANT(TILE_GRAIN, 64);
CONSTANT(SKIPS_CACHE_ONLY, 0); /* Set if the pairs of such rows join no list. */
/* With ONE_BLOCK, each further block asks L2 for so many bytes of each of the first token's
 * experts. That keeps DRAM busy until the next launch knows what to read. */
CONSTANT(PREFETCH_BYTES, 0);

static_assert(PREFETCH_BYTES == 0 || ONE_BLOCK, "only the first block routes");

constexpr int THREADS = ROUTE_WARPS * WARP;

struct Arguments {
    u64 *clock;
    const step_header *step;
    RouterData router;
    RoutingTerms terms;
    float *weights;
    int *pairs;
    ExpertTile *tiles;
    u32 *finished_jobs; /* Unless it is null, a count for each tile is cleared here. */
    u32 *counters;      /* One per expert, then one for the blocks. */
    int *routing;
    const u8 *matrix; /* These three are for PREFETCH_BYTES. */
    const u64 *expert_addresses;
    int expert_bytes;
    int routing_pitch;
    int capacity;
    int tile_count;
    int first_expert;
};

struct Shared {
    int warp_tiles[ROUTE_WARPS];
    u32 counters[ONE_BLOCK ? LOCAL_EXPERTS : 1];
    bool is_last;
};

DEVICE u32 *counters_of(const Arguments &arguments)
{
    return ONE_BLOCK ? shared_as<Shared>().counters : arguments.counters;
}

DEVICE void route_token(const Arguments &arguments, int token)
{
    int k = lane_index();
    ExpertRanking ranking(arguments.router, arguments.terms, token);
    Choice choice = ranking.choose(k);
    if (k >= TOP_K)
        return;
    int pair = token * TOP_K + k;
    if (is_shared(k)) {
        arguments.pairs[shared_expert(k) * arguments.capacity + token] = pair;
        arguments.weights[pair] = shared_choice(ranking.results, k).weight;
        return;
    }
    int expert = local_expert(choice.expert, arguments.first_expert);
    if (!is_elsewhere(expert) && !(SKIPS_CACHE_ONLY && is_cache_only(arguments.step, token))) {
        int place = static_cast<int>(atomic_add(counters_of(arguments) + expert, 1));
        arguments.pairs[expert * arguments.capacity + place] = pair;
    }
    arguments.weights[pair] = is_elsewhere(expert) ? negative_infinity() : choice.weight;
    arguments.routing[token * arguments.routing_pitch + k] = choice.expert;
}

DEVICE void prefetch_experts(const Arguments &arguments, int piece)
{
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (warp_index() > 0 || arguments.step->row_count == 0)
        return;
    Choice choice = ExpertRanking(arguments.router, arguments.terms, 0).choose(lane_index());
    int expert = local_expert(choice.expert, arguments.first_expert);
    if (lane_index() >= CHOSEN || is_elsewhere(expert))
        return;
    const u8 *weights =
        expert_start(arguments.matrix, arguments.expert_addresses, expert, arguments.expert_bytes);
    if constexpr (PREFETCH_BYTES > 0)
        prefetch_bulk(weights + piece * PREFETCH_BYTES, PREFETCH_BYTES);
}

/* Leaves the counter at zero. */
DEVICE int take_pair_count(const Arguments &arguments, int expert)
{
    if (expert >= LOCAL_EXPERTS)
        return 0;
    if (SHARED > 0 && expert >= EXPERTS)
        return arguments.step->row_count;
    int pairs = static_cast<int>(counters_of(arguments)[expert]);
    counters_of(arguments)[expert] = 0;
    return pairs;
}

/* Gives the size of the first of so many tiles. */
DEVICE int tile_size(int pairs, int tiles)
{
    if (TILE_GRAIN == TILE_TOKENS)
        return TILE_TOKENS;
    return (pairs + tiles * TILE_GRAIN - 1) / (tiles * TILE_GRAIN) * TILE_GRAIN;
}

/* Each thread has a run of experts, whose first tile comes from a prefix sum over the block. */
DEVICE void write_tiles(const Arguments &arguments, Shared &shared)
{
    constexpr int THREAD_EXPERTS = (LOCAL_EXPERTS + THREADS - 1) / THREADS;
    int first_expert = thread_index() * THREAD_EXPERTS;
    int pairs[THREAD_EXPERTS];
    int own_tiles = 0;
#pragma unroll
    for (int i = 0; i < THREAD_EXPERTS; i++) {
        pairs[i] = take_pair_count(arguments, first_expert + i);
        own_tiles += (pairs[i] + TILE_TOKENS - 1) / TILE_TOKENS;
    }
    int through_lane = sum_through_lane(own_tiles);
    if (lane_index() == WARP - 1)
        shared.warp_tiles[warp_index()] = through_lane;
    sync_block();
    int tile = through_lane - own_tiles;
    int total = 0;
#pragma unroll
    for (int warp = 0; warp < ROUTE_WARPS; warp++) {
        tile += warp < warp_index() ? shared.warp_tiles[warp] : 0;
        total += shared.warp_tiles[warp];
    }
#pragma unroll
    for (int i = 0; i < THREAD_EXPERTS; i++) {
        int expert = first_expert + i;
        int tiles = (pairs[i] + TILE_TOKENS - 1) / TILE_TOKENS;
        for (int first = 0; tiles > 0; tiles--) {
            int count = min(tile_size(pairs[i] - first, tiles), pairs[i] - first);
            arguments.tiles[tile++] = {expert, expert * arguments.capacity + first, count};
            first += count;
        }
    }
    for (int unused = total + thread_index(); unused < arguments.tile_count; unused += THREADS)
        arguments.tiles[unused] = {};
    for (int used = thread_index(); arguments.finished_jobs && used < total; used += THREADS)
        arguments.finished_jobs[used] = 0;
}

KERNEL(route, THREADS, 64, sizeof(Shared))
{
    if (PREFETCH_BYTES > 0 && blockIdx.x > 0) {
        prefetch_experts(arguments, static_cast<int>(blockIdx.x) - 1);
        return;
    }
    Shared &shared = shared_as<Shared>();
    int token = static_cast<int>(blockIdx.x) * ROUTE_WARPS + warp_index();
    bool live = token < arguments.step->row_count;
    if constexpr (ONE_BLOCK) {
        for (int expert = thread_index(); expert < LOCAL_EXPERTS; expert += THREADS)
            shared.counters[expert] = 0;
        sync_block();
    }
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (live)
        route_token(arguments, token);
    if constexpr (ONE_BLOCK)
        sync_block();
    if (ONE_BLOCK || is_last_block(arguments.counters + LOCAL_EXPERTS, static_cast<int>(gridDim.x),
                                   shared.is_last))
        write_tiles(arguments, shared);
}
