/* The down projections of the chosen experts and their weighted sum, for a few tokens.
 *
 * Computes  The sum over k of weight[t,k] * (Wdown[e] h[t,k] + bias[e]), then epilogue.cuh.
 * Layout    W in strips [EXPERTS, STRIPS]; h bf16 [rows * TOP_K, TILES * 64].
 *           The grid is (token, strip). K_WARPS warps take each of the token's experts, so the sum
 *           stays inside a block and has a fixed order.
 * Bound by  DRAM. The logits are two launches old, so weights start to arrive before h exists. */
#include "templates/matmul/epilogue.cuh"
#include "templates/matmul/weight_stream.cuh"
#include "templates/moe/top_k.cuh"

CONSTANT(STRIPS, 180);

constexpr int WARPS = TOP_K * K_WARPS;
constexpr int THREADS = WARPS * WARP;

struct Arguments {
    u64 *clock;
    const step_header *step;
    const u8 *weights;
    const u64 *expert_addresses;
    EARLY RouterData router;
    RoutingTerms terms;
    const bf16 *activations;
    EpilogueData output;
    int *routing;
    int routing_pitch;
    int first_expert;
};

struct Shared {
    StreamRing rings[WARPS];
    InputRow<0> input[TOP_K];
    ZeroInput zeros;
};

KERNEL(experts_down, THREADS, REGISTERS, sizeof(Shared))
{
    Shared &shared = shared_as<Shared>();
    int warp = warp_index();
    int token = static_cast<int>(blockIdx.x);
    int strip = static_cast<int>(blockIdx.y);
    int k = warp / K_WARPS;
    int share = warp % K_WARPS;
    /* A step has at least one row. */
    if (token > 0 && token >= arguments.step->row_count) {
        wait_for_inputs(arguments.clock);
        return;
    }
    Choice choice = is_shared(k)
                        ? shared_choice(TokenResults(arguments.router, token), k)
                        : ExpertRanking(arguments.router, arguments.terms, token).choose(k);
    if constexpr (WEIGHS_INPUT)
        choice.weight = 1;
    int expert = local_expert(choice.expert, arguments.first_expert);
    bool idles = is_elsewhere(expert);
    if (idles) {
        expert = 0;
        choice.weight = 0;
    }
    const u8 *weights =
        Weights::of_expert<STRIPS>(arguments.weights, arguments.expert_addresses, expert, strip);
    RowTerms terms = Weights::terms(weights).of_lane();
    WeightStream stream(shared.rings[warp], weights, share, idles);
    if (MAY_SCALE_LATE)
        shared.zeros.clear();

    wait_for_inputs(arguments.clock);
    let_next_launch_start();
#pragma unroll
    for (int i = 0; i < TOP_K; i++)
        request_row<THREADS>(shared.input[i], arguments.activations, token * TOP_K + i);
    commit_copies();
    Epilogue epilogue;
    epilogue.fetch(arguments.output, arguments.step, strip, token,
                   warp == 0 && lane_index() % 4 == 0);
    if (strip == 0 && share == 0 && lane_index() == 0 && !is_shared(k))
        arguments.routing[token * arguments.routing_pitch + k] = choice.expert;
    wait_for_copies<0>();
    sync_block();

    FourFloats sums = stream.multiply<1>(shared.input[k], shared.zeros);
    if (share != 0)
        terms.upper.second = terms.lower.second = 0; /* One share brings the bias. */
    RowPair y = terms.scaled({sums.value[0], sums.value[2]}, 1);
    shared.rings[warp].sums[lane_index()] = {{y.upper * choice.weight, y.lower * choice.weight}};
    sync_block();
    if (warp != 0)
        return;
    FourFloats total = add_splits<WARPS>(shared.rings);
    epilogue.finish(arguments.output, {total.value[0], total.value[1]});
}
