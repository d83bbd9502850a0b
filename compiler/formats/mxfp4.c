/* MXFP4 as gpt-oss stores its experts: NAME_blocks, U8 [experts, rows, columns / 32, 16], holds
 * E2M1 codes, and NAME_scales, U8 [experts, rows, columns / 32], a power of two for each block. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "compiler/formats/source.h"

enum {
    SCALE_BIAS = 127,
    SCALE_NAN = 255,
};

/* The root mean square of uniform codes under scales of 1 and 1/2. */
static const double RANDOM_SPREAD = 2.31;

typedef struct {
    char text[256];
} tensor_name;

static tensor_name name_with(const matrix_request *request, const char *suffix)
{
    tensor_name name;
    snprintf(name.text, sizeof name.text, "%s%s", request->name, suffix);
    return name;
}

static bool holds_mxfp4(const checkpoint *weights, const matrix_request *request)
{
    return request->experts > 0 && !checkpoint_has(weights, request->name);
}

static moec_status bind_mxfp4(checkpoint *weights, const matrix_request *request, ir_matrix *matrix,
                              matrix_source *source, moec_error *err)
{
    if (request->columns % MXFP4_BLOCK != 0)
        return moec_fail(err, MOEC_BAD_INPUT, "%s has %d inputs, but MXFP4 needs a multiple of %d",
                         request->name, request->columns, MXFP4_BLOCK);
    int blocks = request->columns / MXFP4_BLOCK;
    matrix->format = WEIGHT_MXFP4;

    tensor_name name = name_with(request, "_blocks");
    tensor_request codes =
        source_tensor_request(request, name.text, request->rows, blocks, MXFP4_BLOCK / 2);
    codes.packed = true;
    codes.random_high = UINT8_MAX;
    MOEC_TRY(checkpoint_require(weights, &codes, &source->values, err));

    name = name_with(request, "_scales");
    tensor_request scales = source_tensor_request(request, name.text, request->rows, blocks, 0);
    double scale = request->random_gain / sqrt(request->columns) / RANDOM_SPREAD;
    scales.packed = true;
    scales.random_high = (float)(SCALE_BIAS + round(log2(scale)));
    scales.random_low = scales.random_high - 1;
    return checkpoint_require(weights, &scales, &source->scales, err);
}

const checkpoint_format mxfp4_format = {
    .method = "mxfp4", .holds = holds_mxfp4, .bind = bind_mxfp4};

moec_status matrix_read_mxfp4(const ir_matrix *matrix, matrix_rows rows, uint8_t *out_codes,
                              uint8_t *out_scales, moec_error *err)
{
    if (matrix->format != WEIGHT_MXFP4)
        return moec_fail(err, MOEC_INTERNAL, "%s cannot be read as MXFP4", matrix->name);
    MOEC_TRY(source_check_rows(matrix, rows, err));
    const matrix_source *source = matrix->source;
    size_t blocks = (size_t)matrix->columns / MXFP4_BLOCK;
    MOEC_TRY(source_read_rows(source, source->values, READ_BYTES, (size_t)matrix->columns / 2, rows,
                              out_codes, err));
    MOEC_TRY(source_read_rows(source, source->scales, READ_BYTES, blocks, rows, out_scales, err));
    const uint8_t *bad = memchr(out_scales, SCALE_NAN, (size_t)rows.count * blocks);
    if (!bad)
        return MOEC_OK;
    int row = rows.first_row + (int)((size_t)(bad - out_scales) / blocks);
    return moec_fail(err, MOEC_BAD_INPUT,
                     "tensor %s is damaged: a scale in row %d of expert %d is %d, which means NaN",
                     source->scales->name, source->first_row + row * source->row_step, rows.expert,
                     SCALE_NAN);
}
