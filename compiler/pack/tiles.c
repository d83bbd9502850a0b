#include "compiler/pack/tiles.h"

#include <math.h>
#include <pthread.h>

#include "runtime/base/numbers.h"

enum {
    STEPS = 4,
    STEP_COLUMNS = TILE_COLUMNS / STEPS,
    PAIRS = 4,
    LANES = 32,
};

static void pack_bf16(const plain_strip *strip, uint32_t *out)
{
    for (size_t step = 0; step < (size_t)strip->tiles * STEPS; step++) {
        for (size_t g = 0; g < HALF_STRIP; g++) {
            const uint32_t *upper = (const uint32_t *)(strip->codes + g * strip->code_pitch);
            const uint32_t *lower = upper + HALF_STRIP * strip->code_pitch / sizeof *upper;
            for (size_t pair = step * 8; pair < step * 8 + 4; pair++) {
                *out++ = upper[pair];
                *out++ = lower[pair];
                *out++ = upper[pair + 4];
                *out++ = lower[pair + 4];
            }
        }
    }
}

/* A byte of two codes, with its bits moved to where each of a word's four pairs keeps them. */
typedef uint32_t spread_table[PAIRS][256];
static spread_table spread_e2m1;
static spread_table spread_integers;
static pthread_once_t spread_once = PTHREAD_ONCE_INIT;

static void fill_spread_tables(void)
{
    /* Mantissa, low and high exponent bit, sign. */
    static const int places[PAIRS][4] = {
        {6, 7, 8, 15}, {3, 4, 5, 12}, {0, 1, 2, 9}, {13, 10, 11, 14}};
    for (int pair = 0; pair < PAIRS; pair++) {
        for (uint32_t byte = 0; byte < 256; byte++) {
            spread_integers[pair][byte] = (byte % 16 | byte / 16 << 16) << 4 * pair;
            for (int bit = 0; bit < 8; bit++)
                spread_e2m1[pair][byte] |= (byte >> bit & 1)
                                           << (places[pair][bit % 4] + bit / 4 * 16);
        }
    }
}

static void pack_nibbles(const plain_strip *strip, spread_table spread, uint32_t *out)
{
    pthread_once(&spread_once, fill_spread_tables);
    for (size_t tile = 0; tile < (size_t)strip->tiles; tile++) {
        for (size_t lane = 0; lane < LANES; lane++) {
            const uint8_t *upper =
                strip->codes + lane / 4 * strip->code_pitch + tile * 32 + lane % 4;
            const uint8_t *lower = upper + HALF_STRIP * strip->code_pitch;
            for (size_t at = 0; at < 32; at += 8)
                *out++ = spread[0][upper[at]] | spread[1][lower[at]] | spread[2][upper[at + 4]] |
                         spread[3][lower[at + 4]];
        }
    }
}

/* Columns 0, 1, 8 and 9. */
static uint32_t four_codes(const uint8_t *codes)
{
    return codes[0] | (uint32_t)codes[1] << 8 | (uint32_t)codes[8] << 16 | (uint32_t)codes[9] << 24;
}

/* The same columns of INT8. Each byte keeps its magnitude, and gets its neighbour's sign. */
static uint32_t four_integers(const uint8_t *codes)
{
    uint32_t word =
        codes[0] | (uint32_t)codes[8] << 8 | (uint32_t)codes[1] << 16 | (uint32_t)codes[9] << 24;
    uint32_t negative = word >> 7 & 0x01010101U;
    uint32_t magnitudes = (word ^ negative * 0xff) + negative;
    return magnitudes | (negative & 0x00010001U) << 15 | (negative & 0x01000100U) >> 1;
}

static inline void pack_bytes(const plain_strip *strip, uint32_t (*word_of)(const uint8_t *),
                              uint32_t *out)
{
    for (size_t half = 0; half < 2 * (size_t)strip->tiles; half++) {
        for (size_t lane = 0; lane < LANES; lane++) {
            const uint8_t *upper =
                strip->codes + lane / 4 * strip->code_pitch + half * 32 + lane % 4 * 2;
            for (size_t at = 0; at < 32; at += STEP_COLUMNS) {
                *out++ = word_of(upper + at);
                *out++ = word_of(upper + HALF_STRIP * strip->code_pitch + at);
            }
        }
    }
}

/* Columns 0, 8, 1, 9, 2, 10, 3 and 11. */
static uint32_t eight_codes(const uint8_t *codes)
{
    uint32_t first = codes[0] | (uint32_t)codes[1] << 16;
    uint32_t second = codes[4] | (uint32_t)codes[5] << 16;
    return ((first | first << 4) & 0x0f0f0f0fU) | ((second | second << 4) & 0x0f0f0f0fU) << 4;
}

static void pack_native_e2m1(const plain_strip *strip, uint32_t *out)
{
    for (size_t tile = 0; tile < (size_t)strip->tiles; tile++) {
        for (size_t lane = 0; lane < LANES; lane++) {
            const uint8_t *upper = strip->codes + lane / 4 * strip->code_pitch + tile * 32 +
                                   lane % 4 / 2 * 8 + lane % 2 * 2;
            for (size_t at = 0; at < 32; at += 16) {
                *out++ = eight_codes(upper + at);
                *out++ = eight_codes(upper + HALF_STRIP * strip->code_pitch + at);
            }
        }
    }
}

static int block_at(const source_row *row, int column, int block_columns)
{
    return column < row->columns ? row->blocks[column / block_columns] : 0;
}

static float scale_at(const source_row *row, int column)
{
    return column < row->columns ? row->scales[column / row->group] : 0;
}

static void clear_nibbles(plain_strip *strip, int row, int column, int count)
{
    memset(strip->codes + (size_t)row * strip->code_pitch + column / 2, 0, (size_t)count / 2);
}

static void place_exponent(int row, int block, uint32_t exponent, uint32_t *out)
{
    uint32_t placed = exponent << (row / HALF_STRIP * 16 + block % 2 * 8);
    out[block / 2 * HALF_STRIP + row % HALF_STRIP] |= placed << 7 | placed >> 25;
}

/* Moves a row's largest scale into its factor. A block more than 2^126 below that is lost, as it
 * would be in any FP32 sum. */
static void pack_mxfp4_scales(plain_strip *strip, int row, uint32_t *out)
{
    const source_row *source = &strip->rows[row];
    int largest = 1; /* Keeps the factor a normal number. */
    for (int i = 0; i < source->columns / MX_BLOCK; i++)
        largest = MOEC_MAX(largest, source->blocks[i]);
    strip->factor_and_bias[row][0] = bf16_to_float((uint16_t)(largest << 7));
    for (int block = 0; block < 2 * strip->tiles; block++) {
        int scale = block_at(source, block * MX_BLOCK, MX_BLOCK) - largest + STRIP_UNIT_SCALE;
        place_exponent(row, block, (uint32_t)MOEC_MAX(scale, 0), out);
    }
}

/* Makes the row's factor the power of two just above its scales, so that dividing by it is exact.
 */
static float take_out_power(plain_strip *strip, int row)
{
    const source_row *source = &strip->rows[row];
    float largest = 0;
    for (int column = 0; column < source->columns; column += source->group)
        largest = MOEC_MAX(largest, fabsf(scale_at(source, column)));
    int exponent = 0;
    frexpf(largest, &exponent);
    strip->factor_and_bias[row][0] = ldexpf(1, exponent);
    return strip->factor_and_bias[row][0];
}

/* A stored scale has no sign and is at least 2^-31 of the factor. So a negative one mirrors its
 * codes and its zero, and a smaller one, which no FP32 sum would notice, clears them. */
static uint32_t encode_int4_scale(plain_strip *strip, int row, int column, int count)
{
    const source_row *source = &strip->rows[row];
    float scale = scale_at(source, column) / strip->factor_and_bias[row][0];
    uint32_t magnitude = float_to_bf16(fabsf(scale));
    if (magnitude < STRIP_INT4_SCALE_BITS) {
        clear_nibbles(strip, row, column, count);
        return 0;
    }
    uint32_t zero = (uint32_t)block_at(source, column, source->group);
    uint8_t *codes = strip->codes + (size_t)row * strip->code_pitch + column / 2;
    for (int i = 0; scale < 0 && i < count / 2; i++)
        codes[i] = (uint8_t)~codes[i];
    return (scale < 0 ? 15 - zero : zero) << 12 | (magnitude - STRIP_INT4_SCALE_BITS);
}

static void pack_int4_scales(plain_strip *strip, int row, int tile_blocks, uint32_t *out)
{
    int count = TILE_COLUMNS / tile_blocks;
    take_out_power(strip, row);
    for (int block = 0; block < tile_blocks * strip->tiles; block++) {
        int word = (block / tile_blocks * HALF_STRIP + row % HALF_STRIP) * tile_blocks;
        out[word + block % tile_blocks] |= encode_int4_scale(strip, row, block * count, count)
                                           << (row / HALF_STRIP * 16);
    }
    strip->factor_and_bias[row][0] *=
        ldexpf(1, row < HALF_STRIP ? STRIP_INT4_UPPER_LOSS : STRIP_INT4_LOWER_LOSS);
}

/* The eight rows of a half lie in one block, and its first speaks for them. */
static void pack_fp8_scales(plain_strip *strip, int row, uint32_t *out)
{
    float factor = take_out_power(strip, row);
    for (int tile = 0; row % HALF_STRIP == 0 && tile < strip->tiles; tile++) {
        float scale = scale_at(&strip->rows[row], tile * TILE_COLUMNS) / factor;
        out[tile * 4 + row / HALF_STRIP] = float_to_bf16(scale * 0x1p120F) * 0x00010001U;
        memcpy(&out[tile * 4 + 2 + row / HALF_STRIP], &scale, sizeof scale);
    }
}

static void pack_mxfp8_scales(plain_strip *strip, int row, uint32_t *out)
{
    float factor = strip->factor_and_bias[row][0] = take_out_power(strip, row) / 2;
    for (int block = 0; block < 2 * strip->tiles; block++) {
        float scale = scale_at(&strip->rows[row], block * MX_BLOCK) / factor;
        int exponent = scale > 0 ? STRIP_MXFP8_UNIT_SCALE + ilogbf(scale) : 0;
        place_exponent(row, block, (uint32_t)MOEC_MAX(exponent, 0), out);
    }
}

static void pack_int8_scales(plain_strip *strip, int row, uint32_t *out)
{
    float power = take_out_power(strip, row);
    strip->factor_and_bias[row][0] *= STRIP_INT8_GAIN;
    for (int tile = 0; tile < strip->tiles; tile++) {
        float scale = scale_at(&strip->rows[row], tile * TILE_COLUMNS) / power;
        out[tile * HALF_STRIP + row % HALF_STRIP] |= (uint32_t)float_to_bf16(scale * 0x1p126F)
                                                     << (row / HALF_STRIP * 16);
    }
}

/* From E4M3 to five bits of exponent and no sign, in which no scale is subnormal. */
static uint32_t widen_nvfp4_scale(int scale)
{
    int exponent = scale / 8;
    if (exponent == 0)
        for (exponent = 1; scale < 8; exponent--)
            scale *= 2;
    return (uint32_t)((exponent + 15) * 8 + scale % 8);
}

static void pack_nvfp4_scales(plain_strip *strip, int row, uint32_t *out)
{
    const source_row *source = &strip->rows[row];
    strip->factor_and_bias[row][0] = scale_at(source, 0) * STRIP_NVFP4_GAIN;
    for (int step = 0; step < STEPS * strip->tiles; step++) {
        int scale = block_at(source, step * STEP_COLUMNS, NVFP4_BLOCK);
        int word = (step / STEPS * HALF_STRIP + row % HALF_STRIP) * 2 + step % STEPS / 2;
        if (scale == 0)
            clear_nibbles(strip, row, step * STEP_COLUMNS, STEP_COLUMNS);
        else
            out[word] |= widen_nvfp4_scale(scale) << (row / HALF_STRIP * 16 + step % 2 * 8);
    }
}

static void pack_native_nvfp4_scales(plain_strip *strip, int row, uint32_t *out)
{
    const source_row *source = &strip->rows[row];
    strip->factor_and_bias[row][0] = scale_at(source, 0) * STRIP_NVFP4_GAIN;
    for (int step = 0; step < STEPS * strip->tiles; step++)
        out[step / STEPS * STRIP_ROWS + row % HALF_STRIP * 2 + row / HALF_STRIP] |=
            (uint32_t)block_at(source, step * STEP_COLUMNS, NVFP4_BLOCK) << step % STEPS * 8;
}

static void pack_row_scales(int format, plain_strip *strip, int row, uint32_t *out)
{
    if (format == FORMAT_MXFP4)
        pack_mxfp4_scales(strip, row, out);
    else if (format == FORMAT_INT4 || format == FORMAT_INT4_FINE)
        pack_int4_scales(strip, row, format == FORMAT_INT4 ? 1 : 2, out);
    else if (format == FORMAT_FP8)
        strip->factor_and_bias[row][0] = scale_at(&strip->rows[row], 0);
    else if (format == FORMAT_FP8_BLOCK)
        pack_fp8_scales(strip, row, out);
    else if (format == FORMAT_MXFP8)
        pack_mxfp8_scales(strip, row, out);
    else if (format == FORMAT_INT8)
        pack_int8_scales(strip, row, out);
    else if (format == FORMAT_NVFP4)
        pack_nvfp4_scales(strip, row, out);
    else if (format == FORMAT_NVFP4_NATIVE)
        pack_native_nvfp4_scales(strip, row, out);
}

void pack_tiles(int format, plain_strip *strip, uint8_t *out)
{
    uint8_t *scales = out + (size_t)strip->tiles * TILE_CODE_BYTES(format);
    memset(scales, 0, (size_t)strip->tiles * TILE_SCALE_BYTES(format));
    for (int row = 0; row < STRIP_ROWS; row++)
        pack_row_scales(format, strip, row, (uint32_t *)scales);
    if (format == FORMAT_BF16)
        pack_bf16(strip, (uint32_t *)out);
    else if (format == FORMAT_FP8 || format == FORMAT_FP8_BLOCK || format == FORMAT_MXFP8)
        pack_bytes(strip, four_codes, (uint32_t *)out);
    else if (format == FORMAT_INT8)
        pack_bytes(strip, four_integers, (uint32_t *)out);
    else if (format == FORMAT_NVFP4_NATIVE)
        pack_native_e2m1(strip, (uint32_t *)out);
    else if (format == FORMAT_MXFP4 || format == FORMAT_NVFP4)
        pack_nibbles(strip, spread_e2m1, (uint32_t *)out);
    else
        pack_nibbles(strip, spread_integers, (uint32_t *)out);
}
