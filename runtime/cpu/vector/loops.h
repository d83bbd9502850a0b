/* The vector_functions, for any number of lanes. The including file gives LANES, TILE_INPUTS (as
 * many as its registers hold sums for), multiply_add and widen_fp4 (of each word's low 4 bits).
 *
 * A lane's word holds an even row and the odd row after it, so a slice of LANES words yields two
 * vectors of weights. One input is bound by memory; a tile of inputs, by multiply-adds. */
#ifndef MOEC_CPU_LOOPS_H
#define MOEC_CPU_LOOPS_H

#include <math.h>

#include "runtime/cpu/vector/vector.h"

/* With a sanitizer's check on each load, the unrolled loops would take long to compile. */
#if defined(__SANITIZE_ADDRESS__)
#define UNROLLED _Pragma("GCC unroll 1")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

enum {
    SLICE_ROWS = 2 * LANES,
    SLICES = PANEL_ROWS / SLICE_ROWS,
    WORD_ROW_BYTES = PANEL_ROWS / 2 * sizeof(uint32_t),
    /* The processor's own prefetcher stops at each 4 KiB page. */
    PREFETCH_BYTES = 2048,
};

typedef struct {
    floats even;
    floats odd;
} slice;

/* `slices` and `inputs` are constants wherever this is used, so the sums stay in registers. */
typedef struct {
    size_t first_slice;
    size_t slices;
    size_t inputs;
} tile_shape;

ALWAYS_INLINE void accumulate(slice weights, const float *const *inputs, size_t count, int column,
                              slice *sums)
{
    UNROLLED
    for (size_t i = 0; i < count; i++) {
        floats input = spread(inputs[i][column]);
        sums[i].even = multiply_add(weights.even, input, sums[i].even);
        sums[i].odd = multiply_add(weights.odd, input, sums[i].odd);
    }
}

ALWAYS_INLINE void sum_bf16(const panel_view *panel, tile_shape shape, const float *const *inputs,
                            slice *sums)
{
    const uint8_t *weights = panel->weights + shape.first_slice * sizeof(words);
    for (int column = 0; column < panel->columns; column++) {
        __builtin_prefetch(weights + PREFETCH_BYTES);
        UNROLLED
        for (size_t s = 0; s < shape.slices; s++) {
            words both = load_words(weights + s * sizeof(words));
            slice widened = {(floats)(both << 16), (floats)(both & 0xffff0000U)};
            accumulate(widened, inputs, shape.inputs, column, sums + s * shape.inputs);
        }
        weights += panel->column_bytes;
    }
}

/* The smallest scale, 2^-127, becomes 0, since subnormal numbers are slow. */
ALWAYS_INLINE slice widen_scales(const uint8_t *scales)
{
    uint16_t narrow __attribute__((vector_size(LANES * sizeof(uint16_t))));
    memcpy(&narrow, scales, sizeof narrow);
    words both = __builtin_convertvector(narrow, words);
    return (slice){(floats)((both & 0xffU) << 23), (floats)(both >> 8 << 23)};
}

ALWAYS_INLINE void sum_mxfp4_block(const uint8_t *codes, slice scales, const float *const *inputs,
                                   size_t count, int first_column, slice *sums)
{
    for (int column = 0; column < PANEL_SCALE_COLUMNS; column += PANEL_WORD_COLUMNS) {
        __builtin_prefetch(codes + PREFETCH_BYTES);
        words packed = load_words(codes);
        UNROLLED
        for (int byte = 0; byte < PANEL_WORD_COLUMNS; byte++) {
            slice widened = {widen_fp4(packed >> (8 * byte)) * scales.even,
                             widen_fp4(packed >> (8 * byte + 4)) * scales.odd};
            accumulate(widened, inputs, count, first_column + column + byte, sums);
        }
        codes += WORD_ROW_BYTES;
    }
}

ALWAYS_INLINE void sum_mxfp4(const panel_view *panel, tile_shape shape, const float *const *inputs,
                             slice *sums)
{
    const uint8_t *codes = panel->weights + shape.first_slice * sizeof(words);
    const uint8_t *scales = panel->scales + shape.first_slice * SLICE_ROWS;
    for (int column = 0; column < panel->columns; column += PANEL_SCALE_COLUMNS) {
        UNROLLED
        for (size_t s = 0; s < shape.slices; s++)
            sum_mxfp4_block(codes + s * sizeof(words), widen_scales(scales + s * SLICE_ROWS),
                            inputs, shape.inputs, column, sums + s * shape.inputs);
        codes += (size_t)PANEL_SCALE_COLUMNS / PANEL_WORD_COLUMNS * WORD_ROW_BYTES;
        scales += PANEL_ROWS;
    }
}

ALWAYS_INLINE void store_slice(slice sums, float *out_rows)
{
    float even[LANES];
    float odd[LANES];
    memcpy(even, &sums.even, sizeof even);
    memcpy(odd, &sums.odd, sizeof odd);
    for (size_t lane = 0; lane < LANES; lane++) {
        out_rows[2 * lane] = even[lane];
        out_rows[2 * lane + 1] = odd[lane];
    }
}

ALWAYS_INLINE void multiply_tile(const panel_view *panel, tile_shape shape,
                                 const float *const *inputs, panel_sums *out_sums)
{
    slice sums[TILE_INPUTS];
    UNROLLED
    for (size_t i = 0; i < shape.slices * shape.inputs; i++)
        sums[i] = (slice){{0}, {0}};
    if (panel->format == PANEL_BF16)
        sum_bf16(panel, shape, inputs, sums);
    else
        sum_mxfp4(panel, shape, inputs, sums);
    UNROLLED
    for (size_t i = 0; i < shape.slices * shape.inputs; i++) {
        size_t first_row = (shape.first_slice + i / shape.inputs) * SLICE_ROWS;
        store_slice(sums[i], out_sums[i % shape.inputs].rows + first_row);
    }
}

/* The fewer the inputs, the more slices go through at once. `count` is at most TILE_INPUTS. */
ALWAYS_INLINE void multiply_inputs(const panel_view *panel, const float *const *inputs,
                                   size_t count, panel_sums *out_sums)
{
    size_t slices = MOEC_MIN((size_t)SLICES, TILE_INPUTS / count);
    for (size_t first = 0; first < SLICES; first += slices)
        multiply_tile(panel, (tile_shape){first, slices, count}, inputs, out_sums);
}

static void multiply(const panel_view *panel, const float *const *inputs, int count,
                     panel_sums *out_sums)
{
    int done = 0;
    for (; count - done >= TILE_INPUTS; done += TILE_INPUTS)
        multiply_inputs(panel, inputs + done, TILE_INPUTS, out_sums + done);
    if (TILE_INPUTS > 4 && count - done >= 4) {
        multiply_inputs(panel, inputs + done, 4, out_sums + done);
        done += 4;
    }
    if (count - done == 3)
        multiply_inputs(panel, inputs + done, 3, out_sums + done);
    else if (count - done == 2)
        multiply_inputs(panel, inputs + done, 2, out_sums + done);
    else if (count - done == 1)
        multiply_inputs(panel, inputs + done, 1, out_sums + done);
}

/* exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, where the series to r^7 is as exact as a float. */
ALWAYS_INLINE floats exponential(floats x)
{
    /* Adding 1.5 * 2^23 rounds to a whole number and leaves that number in the low bits. */
    const float rounder = 12582912.0F;
    const float ln2_high = 0.693359375F; /* So few bits that n times it is exact. */
    const float ln2_low = (float)(M_LN2 - 0.693359375);
    floats shifted = x * (float)M_LOG2E + rounder;
    floats n = shifted - rounder;
    floats r = x - n * ln2_high - n * ln2_low;
    static const float inverse_factorials[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6,
                                               1.0F / 2,   1,          1};
    floats series = spread(1.0F / 5040);
    UNROLLED
    for (size_t i = 0; i < sizeof inverse_factorials / sizeof(float); i++)
        series = multiply_add(series, r, spread(inverse_factorials[i]));
    floats result = series * (floats)(((words)shifted + 127U) << 23);
    result = pick((words)(x < -87.0F), spread(0), result);
    return pick((words)(x > 88.0F), spread(INFINITY), result);
}

static float exponentials(const float *values, size_t count, float shift, float factor,
                          float *out_values)
{
    floats sums = {0};
    size_t done = 0;
    for (; count - done >= LANES; done += LANES) {
        floats results = exponential(((floats)load_words(values + done) - shift) * factor);
        memcpy(out_values + done, &results, sizeof results);
        sums += results;
    }
    float sum = 0;
    for (; done < count; done++) {
        out_values[done] = exponential(spread((values[done] - shift) * factor))[0];
        sum += out_values[done];
    }
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

static float highest(const float *values, size_t count)
{
    floats bests = spread(-INFINITY);
    size_t done = 0;
    for (; count - done >= LANES; done += LANES) {
        floats next = (floats)load_words(values + done);
        bests = pick((words)(next > bests), next, bests);
    }
    float best = -INFINITY;
    for (; done < count; done++)
        best = MOEC_MAX(values[done], best);
    for (int lane = 0; lane < LANES; lane++)
        best = MOEC_MAX(bests[lane], best);
    return best;
}

static uint32_t fold(const uint8_t *data, size_t bytes)
{
    words folded = {0};
    for (size_t done = 0; done < bytes; done += PANEL_ALIGNMENT) {
        __builtin_prefetch(data + done + PREFETCH_BYTES);
        UNROLLED
        for (size_t part = 0; part < PANEL_ALIGNMENT; part += sizeof(words))
            folded ^= load_words(data + done + part);
    }
    uint32_t result = 0;
    for (int lane = 0; lane < LANES; lane++)
        result ^= folded[lane];
    return result;
}

#endif
