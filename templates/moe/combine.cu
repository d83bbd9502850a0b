/* Adds up the experts' results, or the splits of a split-K product.
 *
 * Computes  x[t] = sum over k of weights[t,k] * y[t,k], in the order of k, on top of the residual
 *           if ADDS. With STARTS_NORM, also the next norm.
 * Layout    y f32 or, if ROUNDED, bf16 [rows * TOP_K, WIDTH].
 *           The grid is (row, ROW_THREADS * THREAD_COLUMNS columns).
 * Bound by  DRAM or L2: y is read once. */
#include "templates/common/normed.cuh"
#include "templates/ptx/cache.cuh"

CONSTANT(WIDTH, 2880);
CONSTANT(TOP_K, 4);
CONSTANT(WEIGHS, 1);  /* 0 when there are none, or they went into the experts' inputs. */
CONSTANT(SKIPS, 0);   /* Whether other ranks have some experts, whose weights are minus infinity. */
CONSTANT(ROUNDED, 0); /* Whether y is as EPILOGUE_ROUNDED leaves it. */
CONSTANT(ADDS, 1);
CONSTANT(STARTS_NORM, 1);
CONSTANT(SKIPS_CACHE_ONLY, 0);

struct Arguments {
    u64 *clock;
    const step_header *step;
    float *results; /* ROUNDED ones are left undefined. */
    const float *weights;
    const float *residual;
    NormOutput norm;
};

DEVICE const FourFloats *columns_at(const float *rows, int row, int column)
{
    return reinterpret_cast<const FourFloats *>(rows + static_cast<u64>(row) * WIDTH + column);
}

DEVICE float weight_of(const Arguments &arguments, int pair)
{
    return WEIGHS ? arguments.weights[pair] : 1;
}

DEVICE bool is_skipped(const Arguments &arguments, int pair)
{
    return SKIPS && arguments.weights[pair] == negative_infinity();
}

/* All 32 lanes must call it. They add up the columns as they lie, and then sort them. */
DEVICE FourFloats sum_rounded(const Arguments &arguments, int row, int column)
{
    auto *results =
        reinterpret_cast<bf16 *>(arguments.results) + static_cast<u64>(row) * TOP_K * WIDTH;
    FourFloats sum = {};
#pragma unroll
    for (int k = 0; k < TOP_K && column < WIDTH; k++) {
        int pair = row * TOP_K + k;
        if (is_skipped(arguments, pair))
            continue;
        u64 four = load_once(reinterpret_cast<const u64 *>(results + k * WIDTH + column));
#pragma unroll
        for (int i = 0; i < THREAD_COLUMNS; i++)
            sum.value[i] += weight_of(arguments, pair) *
                            float_from_bits(static_cast<u32>(four >> 16 * i) << 16);
    }
    auto *sorted = static_cast<float *>(shared_memory());
#pragma unroll
    for (int i = 0; i < THREAD_COLUMNS; i++)
        sorted[thread_index() / 8 * 32 + i * 8 + thread_index() % 8] = sum.value[i];
    sync_warp();
    /* Sixteen lanes have read a line of each pair. Those still in L2 need never reach DRAM. */
    for (int k = lane_index() % 16; k < TOP_K && column < WIDTH; k += 16)
        discard_line(results + k * WIDTH + column / 64 * 64);
    return reinterpret_cast<const FourFloats *>(sorted)[thread_index()];
}

KERNEL(combine, ROW_THREADS, 64, ROUNDED ? ROW_THREADS * sizeof(FourFloats) : 0)
{
    int row = static_cast<int>(blockIdx.x);
    int column = (static_cast<int>(blockIdx.y) * ROW_THREADS + thread_index()) * THREAD_COLUMNS;
    bool live = row < arguments.step->row_count &&
                !(SKIPS_CACHE_ONLY && is_cache_only(arguments.step, row));
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (!live)
        return;
    FourFloats x = {};
    if (column < WIDTH) {
        if constexpr (ADDS)
            x = ROUNDED ? load_once(columns_at(arguments.residual, row, column))
                        : *columns_at(arguments.residual, row, column);
#pragma unroll
        for (int k = 0; !ROUNDED && k < TOP_K; k++) {
            if (is_skipped(arguments, row * TOP_K + k))
                continue;
            FourFloats y = *columns_at(arguments.results, row * TOP_K + k, column);
#pragma unroll
            for (int i = 0; i < THREAD_COLUMNS; i++)
                x.value[i] += weight_of(arguments, row * TOP_K + k) * y.value[i];
        }
    }
    if (ROUNDED)
        x += sum_rounded(arguments, row, column);
    store_residual<WIDTH, true, STARTS_NORM>(arguments.norm, row, column, x);
}
