/* A dense matrix times a few tokens.
 *
 * Computes  y[t] = W x[t] + bias for up to TOKENS live rows, then what epilogue.cuh makes of it.
 * Layout    W in strips; x bf16 [rows, TILES * 64], held whole in shared memory.
 *           A block takes ROW_WARPS strips, and K_WARPS warps split the columns of each.
 * Bound by  DRAM: the matrix is read once. */
#include "templates/matmul/epilogue.cuh"
#include "templates/matmul/router_sums.cuh"
#include "templates/matmul/weight_stream.cuh"

CONSTANT(TOKENS, 1);
CONSTANT(SOURCE, SOURCE_STEP_ROWS);
CONSTANT(NORMED, 1);
CONSTANT(STRIPS, 320);
CONSTANT(ROW_WARPS, 1);
/* Each row of x and of y is so many parts. The blocks with grid y = p take part p by matrix p. */
CONSTANT(PARTS, 1);
/* Unless it is 0, it also multiplies its normed result by a router of so many strips. */
CONSTANT(ROUTER_STRIPS, 0);
CONSTANT(CLEARED_SUMS, 0); /* It clears so many for a later launch that does that. */

constexpr int WARPS = ROW_WARPS * K_WARPS;
constexpr int THREADS = WARPS * WARP;
constexpr int LANE_TOKENS = TOKENS == 1 ? 1 : 2;
constexpr int WARP_NORMS = (TOKENS + WARPS - 1) / WARPS;
static_assert(PARTS == 1 || (KIND == EPILOGUE_FLOATS && !NORMED), "parts are plain products");
static_assert(ROUTER_STRIPS == 0 || KIND == EPILOGUE_RESIDUAL, "a router reads a norm");
static_assert(TOKENS <= GROUP_TOKENS, "the tokens are the columns of one mma");

using Router = RouterPart<ROUTER_STRIPS, WIDTH, ROW_WARPS, WARPS>;

struct Arguments {
    u64 *clock;
    const step_header *step;
    const u8 *weights;
    MatrixInput input;
    EpilogueData output;
    RouterSums router;
    u64 *cleared_sums;
};

struct Shared {
    StreamRing rings[WARPS];
    InputRow<COPY_ELEMENTS> input[TOKENS];
    ZeroInput zeros;
    float scales[GROUP_TOKENS];
    Router::Input router_input[ROUTER_STRIPS > 0 ? TOKENS : 1];
};

DEVICE int part_of_row(int row)
{
    return PARTS == 1 ? row : row * PARTS + static_cast<int>(blockIdx.y);
}

DEVICE int input_row(const step_header *step, int token, int live_tokens)
{
    return part_of_row(token < live_tokens ? source_row<SOURCE>(step, token) : token);
}

DEVICE void clear_sums(u64 *sums)
{
    auto first = static_cast<int>(blockIdx.x) * THREADS + thread_index();
    for (int i = first; i < CLEARED_SUMS && blockIdx.y == 0;
         i += static_cast<int>(gridDim.x) * THREADS)
        sums[ROUTER_SUM_PLACE(i)] = 0;
}

/* For the first warp of each strip. */
DEVICE void write_strip(const Arguments &arguments, Shared &shared,
                        const Epilogue (&epilogues)[LANE_TOKENS], const RowTerms &terms)
{
    FourFloats sums = add_splits<K_WARPS>(&shared.rings[warp_index()]);
#pragma unroll
    for (int i = 0; i < LANE_TOKENS; i++) {
        const Epilogue &epilogue = epilogues[i];
        float scale = NORMED && epilogue.live ? shared.scales[epilogue.row] : 1;
        RowPair y = terms.scaled({sums.value[i], sums.value[2 + i]}, scale);
        if (ROUTER_STRIPS > 0 && epilogue.live) {
            bf16 *column = shared.router_input[epilogue.row] + warp_index() / K_WARPS * STRIP_ROWS +
                           lane_index() / 4;
            column[0] = round_to_bf16(epilogue.weighted(y).upper);
            column[Epilogue::HALF] = round_to_bf16(epilogue.weighted(y).lower);
        }
        epilogue.finish(arguments.output, y);
    }
}

KERNEL(matvec, THREADS, REGISTERS, sizeof(Shared))
{
    Shared &shared = shared_as<Shared>();
    const step_header *step = arguments.step;
    int warp = warp_index();
    int wanted_strip = static_cast<int>(blockIdx.x) * ROW_WARPS + warp / K_WARPS;
    int strip = min(wanted_strip, STRIPS - 1);
    bool writes = warp % K_WARPS == 0 && wanted_strip < STRIPS;
    int live_tokens = live_rows<SOURCE>(step);
    const u8 *weights = Weights::at(arguments.weights, part_of_row(0) * STRIPS + strip);
    RowTerms terms = Weights::terms(weights).of_lane();
    Router router = {arguments.router, static_cast<int>(blockIdx.x) * ROW_WARPS};
    router.prefetch();
    if (MAY_SCALE_LATE)
        shared.zeros.clear();
    WeightStream stream(shared.rings[warp], weights, warp % K_WARPS);

    wait_for_inputs(arguments.clock);
    let_next_launch_start();
#pragma unroll
    for (int token = 0; token < TOKENS; token++)
        if (token < live_tokens)
            request_row<THREADS>(shared.input[token], arguments.input.rows,
                                 input_row(step, token, live_tokens));
    commit_copies();
    clear_sums(arguments.cleared_sums);
    InverseRms<Weights::WIDTH, WARP> norms[WARP_NORMS];
#pragma unroll
    for (int i = 0; NORMED && i < WARP_NORMS; i++)
        norms[i].fetch(arguments.input, input_row(step, warp + i * WARPS, live_tokens),
                       warp + i * WARPS < live_tokens);
    Epilogue epilogues[LANE_TOKENS];
#pragma unroll
    for (int i = 0; i < LANE_TOKENS; i++) {
        int token = lane_index() % 4 * 2 + i;
        epilogues[i].fetch(arguments.output, step, strip, part_of_row(token),
                           writes && token < live_tokens);
    }
    wait_for_copies<0>();
    sync_block();

    /* The mma's columns without a token repeat a live one, and their accumulators are dropped. */
    int column_token = lane_index() % GROUP_TOKENS % TOKENS;
    if (column_token >= live_tokens)
        column_token = 0;
    shared.rings[warp].sums[lane_index()] =
        stream.multiply<TOKENS>(shared.input[column_token], shared.zeros);
    router.load();
#pragma unroll
    for (int i = 0; NORMED && i < WARP_NORMS && warp + i * WARPS < live_tokens; i++) {
        float scale = norms[i].finish(arguments.input);
        if (lane_index() == 0)
            shared.scales[warp + i * WARPS] = scale;
    }
    sync_block();
    if (writes)
        write_strip(arguments, shared, epilogues, terms);
    if constexpr (ROUTER_STRIPS > 0) {
        sync_block();
        router.add_products(shared.router_input, live_tokens);
    }
}
