/* Packs matrices as templates/strip_layout.h describes. */
#include <pthread.h>
#include <stdlib.h>

#include "compiler/formats/matrix.h"
#include "compiler/pack/pack.h"
#include "passes/strips.h"

enum {
    HALF_STRIP = STRIP_ROWS / 2,
    STEPS = 4,
    PAIRS = 4,
};

/* Eight consecutive rows of one of the weight's matrices: the upper or lower half of a strip. */
typedef struct {
    int matrix;
    int first_row;
} half_source;

/* The rows of one matrix that a range of strips needs, as the checkpoint gives them. */
typedef struct {
    matrix_rows rows;
    uint8_t *codes;
    uint8_t *scales;
    float *biases;
} source_rows;

/* One strip's rows, padded with zeros to whole tiles. */
typedef struct {
    int tiles;
    size_t code_pitch;
    size_t scale_pitch;
    uint8_t *codes;
    uint8_t *scales;
    float factor_and_bias[STRIP_ROWS][2];
} plain_strip;

static half_source locate_half(const stored_weight *weight, uint64_t strip, int half)
{
    int row = (int)strip * STRIP_ROWS;
    if (weight->order == ORDER_PLAIN)
        return (half_source){0, row + half * HALF_STRIP};
    if (weight->order == ORDER_GATE_UP)
        return (half_source){half, row / 2};
    int matrix = 0;
    for (; row >= weight->matrices[matrix]->rows; matrix++)
        row -= weight->matrices[matrix]->rows;
    int within_head = row % weight->head_size;
    return (half_source){matrix, row - within_head / 2 + half * weight->head_size / 2};
}

static size_t row_code_bytes(weight_format format, int columns)
{
    return format == WEIGHT_BF16 ? (size_t)columns * 2 : (size_t)columns / 2;
}

static size_t row_scale_bytes(weight_format format, int columns)
{
    return format == WEIGHT_BF16 ? 0 : (size_t)columns / MXFP4_BLOCK;
}

static matrix_rows rows_needed(const stored_weight *weight, unit_range range, int matrix)
{
    int limit = weight->matrices[matrix]->rows;
    int first = limit;
    int end = 0;
    for (uint64_t i = 0; i < 2 * range.count; i++) {
        half_source source = locate_half(weight, range.first + i / 2, (int)(i % 2));
        if (source.matrix != matrix)
            continue;
        first = MOEC_MIN(first, source.first_row);
        end = MOEC_MAX(end, MOEC_MIN(limit, source.first_row + HALF_STRIP));
    }
    return (matrix_rows){range.expert, first, MOEC_MAX(end - first, 0)};
}

static moec_status read_rows(const ir_matrix *matrix, matrix_rows rows, source_rows *out,
                             moec_error *err)
{
    out->rows = rows;
    if (rows.count == 0)
        return MOEC_OK;
    size_t count = (size_t)rows.count;
    out->codes = malloc(count * row_code_bytes(matrix->format, matrix->columns));
    out->scales = malloc(count * row_scale_bytes(matrix->format, matrix->columns) + 1);
    out->biases = malloc(count * sizeof *out->biases);
    if (!out->codes || !out->scales || !out->biases)
        return moec_out_of_memory(err);
    MOEC_TRY(matrix_read_bias(matrix, rows, out->biases, err));
    if (matrix->format == WEIGHT_BF16)
        return matrix_read_bf16(matrix, rows, (uint16_t *)out->codes, err);
    return matrix_read_mxfp4(matrix, rows, out->codes, out->scales, err);
}

static void gather_strip(const stored_weight *weight, const source_rows *sources, uint64_t index,
                         plain_strip *strip)
{
    const ir_matrix *shape = weight->matrices[0];
    size_t code_bytes = row_code_bytes(shape->format, shape->columns);
    size_t scale_bytes = row_scale_bytes(shape->format, shape->columns);
    for (size_t row = 0; row < STRIP_ROWS; row++) {
        half_source half = locate_half(weight, index, (int)row / HALF_STRIP);
        const source_rows *source = &sources[half.matrix];
        size_t at = (size_t)(half.first_row - source->rows.first_row) + row % HALF_STRIP;
        uint8_t *codes = strip->codes + row * strip->code_pitch;
        uint8_t *scales = strip->scales + row * strip->scale_pitch;
        bool exists = at < (size_t)source->rows.count;
        memset(scales, 0, strip->scale_pitch);
        strip->factor_and_bias[row][0] = 1;
        strip->factor_and_bias[row][1] = exists ? source->biases[at] : 0;
        if (exists) {
            memcpy(codes, source->codes + at * code_bytes, code_bytes);
            memcpy(scales, source->scales + at * scale_bytes, scale_bytes);
        } else {
            memset(codes, 0, code_bytes);
        }
    }
}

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
static uint32_t spread_codes[PAIRS][256];
static pthread_once_t spread_codes_once = PTHREAD_ONCE_INIT;

static void fill_spread_codes(void)
{
    /* Mantissa, low and high exponent bit, sign. */
    static const int places[PAIRS][4] = {
        {6, 7, 8, 15}, {3, 4, 5, 12}, {0, 1, 2, 9}, {13, 10, 11, 14}};
    for (int pair = 0; pair < PAIRS; pair++)
        for (uint32_t byte = 0; byte < 256; byte++)
            for (int bit = 0; bit < 8; bit++)
                spread_codes[pair][byte] |= (byte >> bit & 1)
                                            << (places[pair][bit % 4] + bit / 4 * 16);
}

static void pack_mxfp4_codes(const plain_strip *strip, uint32_t *out)
{
    pthread_once(&spread_codes_once, fill_spread_codes);
    for (size_t tile = 0; tile < (size_t)strip->tiles; tile++) {
        for (size_t lane = 0; lane < 32; lane++) {
            const uint8_t *upper =
                strip->codes + lane / 4 * strip->code_pitch + tile * 32 + lane % 4;
            const uint8_t *lower = upper + HALF_STRIP * strip->code_pitch;
            for (size_t at = 0; at < 32; at += 8)
                *out++ = spread_codes[0][upper[at]] | spread_codes[1][lower[at]] |
                         spread_codes[2][upper[at + 4]] | spread_codes[3][lower[at + 4]];
        }
    }
}

/* Moves a row's largest scale into its factor. A block more than 2^126 below that is lost, as it
 * would be in any FP32 sum. */
static void normalise_scales(plain_strip *strip, size_t row)
{
    uint8_t *scales = strip->scales + row * strip->scale_pitch;
    int largest = 1; /* Keeps the factor a normal number. */
    for (size_t i = 0; i < strip->scale_pitch; i++)
        largest = MOEC_MAX(largest, scales[i]);
    for (size_t i = 0; i < strip->scale_pitch; i++)
        scales[i] = (uint8_t)MOEC_MAX(scales[i] - largest + STRIP_UNIT_SCALE, 0);
    strip->factor_and_bias[row][0] = bf16_to_float((uint16_t)(largest << 7));
}

static void pack_mxfp4_scales(plain_strip *strip, uint32_t *out)
{
    for (size_t row = 0; row < STRIP_ROWS; row++)
        normalise_scales(strip, row);
    for (size_t tile = 0; tile < (size_t)strip->tiles; tile++) {
        for (size_t g = 0; g < HALF_STRIP; g++) {
            const uint8_t *upper = strip->scales + g * strip->scale_pitch + 2 * tile;
            const uint8_t *lower = upper + HALF_STRIP * strip->scale_pitch;
            uint32_t word = upper[0] | (uint32_t)upper[1] << 8 | (uint32_t)lower[0] << 16 |
                            (uint32_t)lower[1] << 24;
            *out++ = word << 7 | word >> 25;
        }
    }
}

static void pack_strip(const stored_weight *weight, plain_strip *strip, uint8_t *out)
{
    int format = strip_format(weight->matrices[0]->format);
    size_t tiles = (size_t)strip->tiles;
    if (format == FORMAT_BF16) {
        pack_bf16(strip, (uint32_t *)out);
    } else {
        pack_mxfp4_codes(strip, (uint32_t *)out);
        pack_mxfp4_scales(strip, (uint32_t *)(out + tiles * TILE_CODE_BYTES(format)));
    }
    size_t rows_at = tiles * TILE_BYTES(format);
    memset(out + rows_at, 0, weight->unit_bytes - rows_at);
    memcpy(out + rows_at, strip->factor_and_bias, STRIP_ROW_BYTES);
}

moec_status pack_strips(const stored_weight *weight, unit_range range, void *out_units,
                        moec_error *err)
{
    const ir_matrix *shape = weight->matrices[0];
    plain_strip strip = {
        .tiles = tile_count(shape->columns),
        .code_pitch = row_code_bytes(shape->format, padded_width(shape->columns)),
        .scale_pitch = row_scale_bytes(shape->format, padded_width(shape->columns)),
    };
    strip.codes = calloc(STRIP_ROWS, strip.code_pitch);
    strip.scales = calloc(STRIP_ROWS, strip.scale_pitch + 1);
    source_rows sources[IR_MAX_MATRICES] = {0};
    moec_status status = strip.codes && strip.scales ? MOEC_OK : moec_out_of_memory(err);
    for (int i = 0; status == MOEC_OK && i < IR_MAX_MATRICES && weight->matrices[i]; i++)
        status = read_rows(weight->matrices[i], rows_needed(weight, range, i), &sources[i], err);
    for (uint64_t i = 0; status == MOEC_OK && i < range.count; i++) {
        gather_strip(weight, sources, range.first + i, &strip);
        pack_strip(weight, &strip, (uint8_t *)out_units + i * weight->unit_bytes);
    }
    for (int i = 0; i < IR_MAX_MATRICES; i++) {
        free(sources[i].codes);
        free(sources[i].scales);
        free(sources[i].biases);
    }
    free(strip.codes);
    free(strip.scales);
    return status;
}
