/* Routing, and the gate and up projections of the chosen experts, for a few tokens.
 *
 * Computes  h[t,k] = glu(Wgate[e] x[t], Wup[e] x[t]), where e is token t's k-th expert.
 * Layout    W in strips [EXPERTS, STRIPS]; logits as in router_results.cuh;
 *           h bf16 [rows * TOP_K, WIDTH].
 *           The grid is (token, k, ROW_WARPS strips). Every block repeats the routing, which is
 *           quicker than waiting for a kernel that does it once.
 * Bound by  DRAM, with about half of the issue slots spent on dequantising 4-bit weights. Tokens
 *           that share an expert each dequantise it again, so grouping wins as they grow in number.
 */
#include "templates/matmul/epilogue.cuh"
#include "templates/matmul/weight_stream.cuh"
#include "templates/moe/top_k.cuh"

CONSTANT(STRIPS, 360);
CONSTANT(ROW_WARPS, 4);
CONSTANT(NORMED, 1);

constexpr int WARPS = ROW_WARPS * K_WARPS;
constexpr int THREADS = WARPS * WARP;
constexpr int COPYING_WARPS = WARPS > 1 ? WARPS - 1 : 1; /* The last warp does the routing. */

struct Arguments {
    u64 *clock;
    const step_header *step;
    const u8 *weights;
    const u64 *expert_addresses;
    RouterData router;
    RoutingTerms terms;
    MatrixInput input;
    EpilogueData output;
    int first_expert;
};

struct Shared {
    StreamRing rings[WARPS];
    InputRow<0> input;
    ZeroInput zeros;
    Choice choice;
};

KERNEL(experts_up, THREADS, REGISTERS, sizeof(Shared))
{
    Shared &shared = shared_as<Shared>();
    int warp = warp_index();
    int token = static_cast<int>(blockIdx.x);
    int k = static_cast<int>(blockIdx.y);
    int wanted_strip = static_cast<int>(blockIdx.z) * ROW_WARPS + warp / K_WARPS;
    int strip = min(wanted_strip, STRIPS - 1);
    bool writes = warp % K_WARPS == 0 && wanted_strip < STRIPS;
    bool live = token < arguments.step->row_count;
    if (MAY_SCALE_LATE)
        shared.zeros.clear();

    wait_for_inputs(arguments.clock);
    if (!live)
        return;
    if (warp == WARPS - 1) {
        ExpertRanking ranking(arguments.router, arguments.terms, token);
        Choice own = WEIGHS_INPUT ? ranking.choose(k) : Choice{ranking.choose_expert(k), 1};
        if (lane_index() == 0)
            shared.choice = own;
    }
    if (warp < COPYING_WARPS)
        request_row<COPYING_WARPS * WARP>(shared.input, arguments.input.rows, token);
    commit_copies();
    InverseRms<Weights::WIDTH, WARP> norm;
    norm.fetch(arguments.input, token, NORMED && writes);
    sync_block();
    Choice choice = shared.choice;
    int expert = local_expert(choice.expert, arguments.first_expert);
    if (is_elsewhere(expert)) {
        wait_for_copies<0>();
        return;
    }
    const u8 *weights =
        Weights::of_expert<STRIPS>(arguments.weights, arguments.expert_addresses, expert, strip);
    RowTerms terms = Weights::terms(weights).of_lane();
    WeightStream stream(shared.rings[warp], weights, warp % K_WARPS);
    float scale = NORMED ? norm.finish(arguments.input) * choice.weight : choice.weight;
    wait_for_copies<STAGES>();
    sync_block();
    let_next_launch_start();

    shared.rings[warp].sums[lane_index()] = stream.multiply<1>(shared.input, shared.zeros);
    sync_block();
    if (!writes)
        return;
    FourFloats sums = add_splits<K_WARPS>(&shared.rings[warp]);
    Epilogue epilogue;
    epilogue.fetch(arguments.output, arguments.step, strip, token * TOP_K + k,
                   lane_index() % 4 == 0);
    epilogue.finish(arguments.output, terms.scaled({sums.value[0], sums.value[2]}, scale));
}
