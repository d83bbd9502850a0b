/* Finishes each row's latent and appends it to the cache.
 *
 * Computes  cache[place[t]] = the norm of x[t]'s first LATENT_SIZE elements, then the others
 *           turned. With a FURTHER_WIDTH, also the norm of a second input, which saves a launch.
 * Layout    The cache is bf16 [pages, PAGE_TOKENS, LATENT_SIZE + ROTATED]. The grid is (row,
 *           input).
 * Bound by  Latency for a few rows, and DRAM or L2 for many. */
#include "templates/latent/rotated_end.cuh"
#include "templates/weights/strip_layout.h"

CONSTANT(LATENT_SIZE, 512);
CONSTANT(PITCH, 1344);
CONSTANT(FURTHER_WIDTH, 768);
CONSTANT(FURTHER_PITCH, 1344);
CONSTANT(CACHE_KIND, 0);

constexpr int THREADS = 256;

static_assert(ROTATED_PAIRS <= THREADS, "a thread turns one pair");

struct Arguments {
    u64 *clock;
    const step_header *step;
    const float *x;
    const float *weight;
    const TwoFloats *angles;
    bf16 *cache;
    const float *further;
    const float *further_weight;
    bf16 *further_norm; /* Padded to whole tiles. */
    float epsilon;
};

struct Shared {
    float squares[THREADS / WARP];
};

/* The weights are fetched before the input exists. */
template <int WIDTH>
struct RowNorm {
    static constexpr int PADDED = (WIDTH + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;
    static constexpr int COUNT = (PADDED + THREADS - 1) / THREADS;
    float weights[COUNT];

    static DEVICE void load(const float *row, float (&out_values)[COUNT])
    {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            int column = i * THREADS + thread_index();
            out_values[i] = column < WIDTH ? row[column] : 0;
        }
    }

    explicit DEVICE RowNorm(const float *weight)
    {
        load(weight, weights);
    }

    DEVICE void write(const float *row, float epsilon, bf16 *out_row) const
    {
        float x[COUNT];
        load(row, x);
        float squares = 0;
#pragma unroll
        for (float value : x)
            squares += value * value;
        Shared &shared = shared_as<Shared>();
        shared.squares[warp_index()] = sum_lanes<1, WARP>(squares);
        sync_block();
        float total = 0;
        for (float part : shared.squares)
            total += part;
        float scale = rsqrtf(total / WIDTH + epsilon);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            if (i * THREADS + thread_index() < PADDED)
                out_row[i * THREADS + thread_index()] = round_to_bf16(weights[i] * (x[i] * scale));
    }
};

/* Says whether the row is live. */
DEVICE bool wait_for_row(const Arguments &arguments)
{
    bool is_live = static_cast<int>(blockIdx.x) < arguments.step->row_count;
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    return is_live;
}

KERNEL(append_latent, THREADS, 64, sizeof(Shared))
{
    u64 row = blockIdx.x;
    if constexpr (FURTHER_WIDTH > 0) {
        if (blockIdx.y == 1) {
            RowNorm<FURTHER_WIDTH + (FURTHER_WIDTH == 0)> norm(arguments.further_weight);
            if (wait_for_row(arguments))
                norm.write(arguments.further + row * FURTHER_PITCH, arguments.epsilon,
                           arguments.further_norm + row * norm.PADDED);
            return;
        }
    }
    RowNorm<LATENT_SIZE> norm(arguments.weight);
    if (!wait_for_row(arguments))
        return;
    u64 place = rows_of(arguments.step)[row].cache_place[CACHE_KIND];
    const float *x = arguments.x + row * PITCH;
    bf16 *latent = arguments.cache + place * (LATENT_SIZE + ROTATED);
    norm.write(x, arguments.epsilon, latent);
    if (thread_index() < ROTATED_PAIRS)
        turn_pair(x + LATENT_SIZE, arguments.angles, static_cast<int>(row), thread_index(),
                  latent + LATENT_SIZE);
}
