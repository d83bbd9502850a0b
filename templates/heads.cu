/* Finishes queries, keys and values where the matrix kernel that makes them cannot.
 *
 * Computes  For each head of q and k its RMS norm if NORMED, and its rotation if TURNED. With a
 *           TEMPER_PERIOD, q times 1 + factor * ln(1 + floor((position + 1) / period)). The results
 *           go where output.cuh puts those of QKV.
 * Layout    products f32 [rows, HEADS, HEAD_SIZE], in the order of the strips: 8 elements, then
 *           those HEAD_SIZE / 2 further on. An ADJACENT pair 2j, 2j + 1 is written to j and
 *           j + HEAD_SIZE / 2, in q and k alike, which changes no score.
 *           The grid is (row, BLOCK_HEADS heads), and a warp takes a head.
 * Bound by  Latency in decode. In prefill by DRAM: 6 bytes for each element. */
#include "templates/output.cuh"

CONSTANT(NORMED, 1);
CONSTANT(TURNED, 1);
CONSTANT(ADJACENT, 0);
CONSTANT(TEMPER_PERIOD, 0);

constexpr int THREADS = BLOCK_HEADS * WARP;
constexpr int HALF_STRIP = STRIP_ROWS / 2;
constexpr int PAIRS = HEAD_SIZE / 2;
constexpr int LANE_PAIRS = (PAIRS + WARP - 1) / WARP;
constexpr int QUERY_HEADS = WIDTH / HEAD_SIZE;
constexpr int HEADS = QUERY_HEADS + 2 * KV_HEADS;

struct Arguments {
    u64 *clock;
    const step_header *step;
    const float *products;
    const float *norm_weights; /* [2, HEAD_SIZE]: of q, then of k. */
    MatrixOutput output;
    float epsilon;
    float temper_factor;
};

DEVICE int place_of(int element)
{
    int within_half = element % PAIRS;
    return within_half / HALF_STRIP * STRIP_ROWS + element / PAIRS * HALF_STRIP +
           within_half % HALF_STRIP;
}

struct Head {
    const Arguments &arguments;
    int row;
    int head;
    bool is_query = head < QUERY_HEADS;
    bool is_value = head >= QUERY_HEADS + KV_HEADS;

    /* As an OutputWriter has it, lane 4g + t takes row g of a strip; here of strips t, t + 4 ... */
    static DEVICE int strip_of(int index)
    {
        return index * 4 + lane_index() % 4;
    }

    static DEVICE int pair_of(int index)
    {
        return strip_of(index) * HALF_STRIP + lane_index() / 4;
    }

    DEVICE int element_of(int index, int side) const
    {
        return ADJACENT && !is_value ? 2 * pair_of(index) + side : pair_of(index) + side * PAIRS;
    }

    DEVICE RowPair load_weights(int index) const
    {
        if (!NORMED || is_value || pair_of(index) >= PAIRS)
            return {1, 1};
        const float *weights = arguments.norm_weights + (is_query ? 0 : HEAD_SIZE);
        return {weights[element_of(index, 0)], weights[element_of(index, 1)]};
    }

    DEVICE RowPair load_products(int index) const
    {
        if (pair_of(index) >= PAIRS)
            return {0, 0};
        const float *mine = arguments.products + (static_cast<u64>(row) * HEADS + head) * HEAD_SIZE;
        return {mine[place_of(element_of(index, 0))], mine[place_of(element_of(index, 1))]};
    }

    DEVICE OutputWriter make_writer(int index) const
    {
        bool live = pair_of(index) < PAIRS;
        TwoFloats angle = {1, 0};
        if (TURNED && live)
            angle = arguments.output.angles[row * PAIRS + pair_of(index)];
        return {head * OutputWriter::HEAD_STRIPS + strip_of(index), row, live,
                rows_of(arguments.step)[row].cache_place[CACHE_KIND], angle};
    }

    /* All 32 lanes must call it. */
    DEVICE float find_scale(const RowPair (&x)[LANE_PAIRS]) const
    {
        float scale = 1;
        if (NORMED && !is_value) {
            float squares = 0;
#pragma unroll
            for (const RowPair &pair : x)
                squares += pair.upper * pair.upper + pair.lower * pair.lower;
            scale = rsqrtf(sum_lanes<1, WARP>(squares) * (1.0F / HEAD_SIZE) + arguments.epsilon);
        }
        if (TEMPER_PERIOD > 0 && is_query) {
            int periods = (rows_of(arguments.step)[row].position + 1) / max(TEMPER_PERIOD, 1);
            scale *= 1 + arguments.temper_factor * logf(static_cast<float>(1 + periods));
        }
        return scale;
    }
};

KERNEL(heads, THREADS, 64, 0)
{
    Head own = {arguments, static_cast<int>(blockIdx.x),
                static_cast<int>(blockIdx.y) * BLOCK_HEADS + warp_index()};
    bool live = own.row < arguments.step->row_count && own.head < HEADS;
    RowPair weights[LANE_PAIRS];
#pragma unroll
    for (int i = 0; i < LANE_PAIRS; i++)
        weights[i] = own.load_weights(i);

    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (!live)
        return;
    RowPair x[LANE_PAIRS];
    OutputWriter writers[LANE_PAIRS];
#pragma unroll
    for (int i = 0; i < LANE_PAIRS; i++) {
        x[i] = own.load_products(i);
        writers[i] = own.make_writer(i);
    }
    float scale = own.find_scale(x);
#pragma unroll
    for (int i = 0; i < LANE_PAIRS; i++)
        writers[i].finish(arguments.output, {x[i].upper * scale * weights[i].upper,
                                             x[i].lower * scale * weights[i].lower});
}
