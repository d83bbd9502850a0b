/* The weights by which a block reads and writes the streams.
 *
 * Computes  An ir_streams of passes/ir/attributes.h, in FP32. With UPDATES, it first makes the
 *           streams as update_streams.cu does.
 * Layout    The grid is (ROW_THREADS columns, TOKENS rows). A thread takes one column of every
 *           stream, and keeps its part of the matrix in registers. A block leaves a partial sum for
 *           each weight and for the squares, and the last block of its rows finishes them.
 * Bound by  Latency for a few rows, so the matrix is fetched before the streams exist. DRAM for
 *           many. */
#include "templates/common/activation.cuh"

CONSTANT(COUNT, 4);
CONSTANT(SIZE, 4096);
CONSTANT(WEIGHTS, 24);
CONSTANT(PITCH, 16384);
CONSTANT(BRANCH_PITCH, 4096);
CONSTANT(WEIGHT_PITCH, 64);
CONSTANT(UPDATES, 1);
CONSTANT(TOKENS, 1);

constexpr int WARPS = ROW_THREADS / WARP;
constexpr int SLICES = (SIZE + ROW_THREADS - 1) / ROW_THREADS;
constexpr int FIRST_POST = COUNT;
constexpr int FIRST_MIX = 2 * COUNT;

static_assert(WEIGHTS < WARP, "a lane takes each weight, and one more the squares");

struct Arguments {
    u64 *clock;
    const step_header *step;
    const float *streams;
    const float *branch; /* These three are only for UPDATES. */
    const float *earlier_weights;
    float *updated;
    const float *matrix;
    const float *terms;
    float *partials; /* [rows, SLICES, WARP] */
    u32 *counters;
    float *weights;
    int iterations;
    float norm_epsilon;
    float epsilon;
};

struct Shared {
    float sums[TOKENS][WARPS][WARP];
    bool is_last;
};

/* Lane i gets the sum of all lanes' value i. In each round, a lane hands half of what it still has
 * to a partner. */
template <int HALF = WARP / 2>
DEVICE float sum_across_lanes(float (&values)[WARP])
{
    bool keeps_upper = (lane_index() & HALF) != 0;
#pragma unroll
    for (int i = 0; i < HALF; i++) {
        float lower = values[i];
        float upper = values[HALF + i];
        values[i] = (keeps_upper ? upper : lower) + shuffle_xor(keeps_upper ? lower : upper, HALF);
    }
    if constexpr (HALF > 1)
        return sum_across_lanes<HALF / 2>(values);
    return values[0];
}

/* One row's inputs in a thread's column. */
struct Column {
    float streams[COUNT];
    float branch;
    float earlier_weight; /* That of the lane. */

    DEVICE void load(const Arguments &arguments, u64 row, int column)
    {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            streams[i] = column < SIZE ? arguments.streams[row * PITCH + i * SIZE + column] : 0;
        branch = UPDATES && column < SIZE ? arguments.branch[row * BRANCH_PITCH + column] : 0;
        earlier_weight = UPDATES ? arguments.earlier_weights[row * WEIGHT_PITCH + lane_index()] : 0;
    }

    DEVICE void update(float *out_row, int column)
    {
        Column old = *this;
#pragma unroll
        for (int to = 0; to < COUNT; to++) {
            streams[to] = shuffle(earlier_weight, FIRST_POST + to) * branch;
#pragma unroll
            for (int from = 0; from < COUNT; from++)
                streams[to] +=
                    shuffle(earlier_weight, FIRST_MIX + from * COUNT + to) * old.streams[from];
            if (column < SIZE)
                out_row[to * SIZE + column] = streams[to];
        }
        if (COUNT * SIZE + column < PITCH)
            out_row[COUNT * SIZE + column] = 0;
    }

    DEVICE float multiply(const float (&matrix)[WEIGHTS][COUNT]) const
    {
        float products[WARP] = {};
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
#pragma unroll
            for (int weight = 0; weight < WEIGHTS; weight++)
                products[weight] += matrix[weight][i] * streams[i];
            products[WEIGHTS] += streams[i] * streams[i];
        }
        return sum_across_lanes(products);
    }
};

/* The lanes from FIRST_MIX on hold the mix. What the others get means nothing. */
struct MixLane {
    int cell = min(max(lane_index() - FIRST_MIX, 0), COUNT *COUNT - 1);

    DEVICE float in_row(float own, int column) const
    {
        return shuffle(own, FIRST_MIX + cell / COUNT * COUNT + column);
    }

    DEVICE float divided(float own, bool by_row, float epsilon) const
    {
        float sum = epsilon;
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            sum += by_row ? in_row(own, i) : shuffle(own, FIRST_MIX + i * COUNT + cell % COUNT);
        return own * fast_reciprocal(sum);
    }

    DEVICE float balance(float logit, int iterations, float epsilon) const
    {
        float highest = negative_infinity();
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            highest = fmaxf(highest, in_row(logit, i));
        float own = divided(fast_exp2((logit - highest) * LOG2_E), true, 0) + epsilon;
        own = divided(own, false, epsilon);
        for (int done = 1; done < iterations; done++)
            own = divided(divided(own, true, epsilon), false, epsilon);
        return own;
    }
};

DEVICE void finish_row(const Arguments &arguments, u64 row, TwoFloats terms)
{
    int lane = lane_index();
    float sum = 0;
#pragma unroll 32
    for (int slice = 0; slice < SLICES; slice++)
        sum += arguments.partials[(row * SLICES + slice) * WARP + lane];
    float scale = rsqrtf(shuffle(sum, WEIGHTS) / (COUNT * SIZE) + arguments.norm_epsilon);
    float logit = sum * scale * terms.first + terms.second;
    float weight = lane < FIRST_POST ? sigmoid(logit) + arguments.epsilon : 2 * sigmoid(logit);
    if constexpr (WEIGHTS > COUNT) {
        float mixed = MixLane().balance(logit, arguments.iterations, arguments.epsilon);
        weight = lane < FIRST_MIX ? weight : mixed;
    }
    for (int column = lane; column < WEIGHT_PITCH; column += WARP)
        arguments.weights[row * WEIGHT_PITCH + column] = column < WEIGHTS ? weight : 0;
}

KERNEL(weigh_streams, ROW_THREADS, 168, sizeof(Shared))
{
    int column = static_cast<int>(blockIdx.x) * ROW_THREADS + thread_index();
    int first_row = static_cast<int>(blockIdx.y) * TOKENS;
    int tokens = min(TOKENS, arguments.step->row_count - first_row);
    if (tokens <= 0) {
        wait_for_inputs(arguments.clock);
        return;
    }
    float matrix[WEIGHTS][COUNT];
#pragma unroll
    for (int i = 0; i < WEIGHTS * COUNT; i++)
        matrix[i / COUNT][i % COUNT] = column < SIZE ? arguments.matrix[i * SIZE + column] : 0;
    int weight = min(lane_index(), WEIGHTS - 1);
    TwoFloats terms = {arguments.terms[weight], arguments.terms[WEIGHTS + weight]};
    wait_for_inputs(arguments.clock);
    let_next_launch_start();

    Shared &shared = shared_as<Shared>();
    Column next;
    next.load(arguments, first_row, column);
    for (int token = 0; token < tokens; token++) {
        Column own = next;
        if (token + 1 < tokens)
            next.load(arguments, first_row + token + 1, column);
        if constexpr (UPDATES)
            own.update(arguments.updated + static_cast<u64>(first_row + token) * PITCH, column);
        shared.sums[token][warp_index()][lane_index()] = own.multiply(matrix);
    }
    sync_block();
    for (int token = warp_index(); token < tokens; token += WARPS) {
        float sum = 0;
        for (const float(&of_warp)[WARP] : shared.sums[token])
            sum += of_warp[lane_index()];
        u64 slice = static_cast<u64>(first_row + token) * SLICES + blockIdx.x;
        arguments.partials[slice * WARP + lane_index()] = sum;
    }
    if (!is_last_block(arguments.counters + blockIdx.y, SLICES, shared.is_last))
        return;
    for (int token = warp_index(); token < tokens; token += WARPS)
        finish_row(arguments, first_row + token, terms);
}
