/* MXFP4: U8 [rows, columns / 2] of E2M1 codes, and U8 [rows, columns / 32] with a power of two for
 * each block. gpt-oss has all of a layer's experts in one pair of tensors, and its codes are
 * [experts, rows, columns / 32, 16]. */
#include <math.h>
#include <string.h>

#include "compiler/formats/source.h"

enum {
    SCALE_BIAS = 127,
    SCALE_NAN = 255,
};

/* The root mean square of uniform codes under scales of 1 and 1/2. */
static const double RANDOM_SPREAD = 2.31;

moec_status mx_bind_scales(matrix_binding binding, double code_spread, moec_error *err)
{
    const matrix_request *request = binding.request;
    tensor_request scales = source_tensor_request(request, binding.source->scheme.scales,
                                                  request->rows, request->columns / MX_BLOCK, 0);
    scales.packed = PACKED_E8M0;
    scales.random_high = SCALE_BIAS + roundf(log2f(source_random_scale(request, code_spread)));
    scales.random_low = scales.random_high - 1;
    return source_require(binding, scales, &binding.source->scales, err);
}

static moec_status bind_mxfp4(matrix_binding binding, moec_error *err)
{
    const matrix_request *request = binding.request;
    int blocks = request->columns / MX_BLOCK;
    binding.matrix->format = WEIGHT_MXFP4;

    const weight_scheme *scheme = &binding.source->scheme;
    tensor_request codes =
        request->experts > 0
            ? source_tensor_request(request, scheme->codes, request->rows, blocks, MX_BLOCK / 2)
            : source_tensor_request(request, scheme->codes, request->rows, request->columns / 2, 0);
    codes.packed = PACKED_NIBBLES;
    codes.random_high = UINT8_MAX;
    MOEC_TRY(source_require(binding, codes, &binding.source->values, err));
    return mx_bind_scales(binding, RANDOM_SPREAD, err);
}

const checkpoint_format mxfp4_format = {"MXFP4", 1, MX_BLOCK, bind_mxfp4};

static weight_scheme mxfp4_scheme(config_view settings, const char *module)
{
    (void)settings;
    (void)module;
    return (weight_scheme){&mxfp4_format, .codes = "_blocks", .scales = "_scales"};
}

const quantisation_method mxfp4_method = {"mxfp4", .stacked_scheme_for = mxfp4_scheme};

static moec_status read_mxfp4_run(const ir_matrix *matrix, matrix_rows rows, size_t done,
                                  void *out_rows, moec_error *err)
{
    const matrix_source *source = matrix->source;
    size_t blocks = (size_t)matrix->columns / MX_BLOCK;
    const scaled_rows *all = out_rows;
    uint8_t *out_codes = all->codes + done * (size_t)matrix->columns / 2;
    uint8_t *out_scales = all->blocks + done * blocks;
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

moec_status matrix_read_mxfp4(const ir_matrix *matrix, matrix_rows rows, uint8_t *out_codes,
                              uint8_t *out_scales, moec_error *err)
{
    if (matrix->format != WEIGHT_MXFP4)
        return moec_fail(err, MOEC_INTERNAL, "%s cannot be read as MXFP4", matrix->name);
    scaled_rows out_rows = {0};
    out_rows.codes = out_codes;
    out_rows.blocks = out_scales;
    return source_read_runs(matrix, rows, read_mxfp4_run, &out_rows, err);
}
