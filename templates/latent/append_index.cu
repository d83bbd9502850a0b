/* Finishes each row's index key and appends it to the indexer's cache.
 *
 * Computes  cache[place[t]] = weight * (x - mean) / sqrt(variance + epsilon) + bias, with the first
 *           ROTATED elements turned.
 * Layout    The cache is bf16 [pages, PAGE_TOKENS, SIZE]. A block is one warp, and takes a row.
 * Bound by  Latency. */
#include "templates/common/normed.cuh"
#include "templates/latent/rotated_end.cuh"

CONSTANT(SIZE, 128);
CONSTANT(PITCH, 128);
CONSTANT(CACHE_KIND, 0);

static_assert(SIZE == WARP * THREAD_COLUMNS, "a warp spans a key");

struct Arguments {
    u64 *clock;
    const step_header *step;
    const float *x;
    const float *weight;
    const float *bias;
    const TwoFloats *angles;
    bf16 *cache;
    float epsilon;
};

struct Shared {
    float normed[SIZE];
};

KERNEL(append_index, WARP, 64, sizeof(Shared))
{
    int row = static_cast<int>(blockIdx.x);
    int column = lane_index() * THREAD_COLUMNS;
    FourFloats weight = four_at(arguments.weight + column);
    FourFloats bias = four_at(arguments.bias + column);
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (row >= arguments.step->row_count)
        return;
    FourFloats x = four_at(arguments.x + static_cast<u64>(row) * PITCH + column);
    float mean = sum_lanes<1, WARP>(x.value[0] + x.value[1] + x.value[2] + x.value[3]) / SIZE;
    float squares = 0;
#pragma unroll
    for (float value : x.value)
        squares += (value - mean) * (value - mean);
    float scale = rsqrtf(sum_lanes<1, WARP>(squares) / SIZE + arguments.epsilon);
    Shared &shared = shared_as<Shared>();
#pragma unroll
    for (int i = 0; i < THREAD_COLUMNS; i++) {
        x.value[i] = weight.value[i] * ((x.value[i] - mean) * scale) + bias.value[i];
        shared.normed[column + i] = x.value[i];
    }
    sync_warp();
    u64 place = rows_of(arguments.step)[row].cache_place[CACHE_KIND];
    bf16 *key = arguments.cache + place * SIZE;
    if (column >= ROTATED)
        store_rounded(key + column, x);
    for (int pair = lane_index(); pair < ROTATED_PAIRS; pair += WARP)
        turn_pair(shared.normed, arguments.angles, row, pair, key);
}
