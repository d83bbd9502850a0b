/* NVFP4: U8 [rows, columns / 2] of E2M1 codes, F8_E4M3 [rows, columns / 16] of scales, and one
 * more scale for the whole matrix. */
#include "compiler/formats/source.h"

enum {
    E4M3_ONE = 0x38,
    E4M3_BELOW_TWO = 0x3f,
};

/* The root mean square of uniform codes under scales from 1 to 2. */
static const double RANDOM_SPREAD = 4.29;

static moec_status bind_nvfp4(matrix_binding binding, moec_error *err)
{
    ir_matrix *matrix = binding.matrix;
    matrix_source *source = binding.source;
    const weight_scheme *scheme = &source->scheme;
    matrix->format = WEIGHT_NVFP4;
    matrix->group = matrix->columns;
    tensor_request codes = {
        scheme->codes, PACKED_U8, {matrix->rows, matrix->columns / 2}, 0, UINT8_MAX};
    MOEC_TRY(source_require(binding, codes, &source->values, err));
    tensor_request scales = {scheme->scales,
                             PACKED_E4M3,
                             {matrix->rows, matrix->columns / NVFP4_BLOCK},
                             E4M3_ONE,
                             E4M3_BELOW_TWO};
    MOEC_TRY(source_require(binding, scales, &source->scales, err));
    float scale = source_random_scale(binding.request, RANDOM_SPREAD);
    float stored = scheme->divides ? 1 / scale : scale;
    tensor_request global = {scheme->global, .random_low = stored, .random_high = stored};
    return source_require(binding, global, &source->global, err);
}

static moec_status read_nvfp4(const ir_matrix *matrix, matrix_rows rows, scaled_rows out_rows,
                              moec_error *err)
{
    const matrix_source *source = matrix->source;
    float global = 0;
    MOEC_TRY(tensor_read_floats(source->global, 0, 1, &global, err));
    for (int row = 0; row < rows.count; row++)
        out_rows.scales[row] = source->scheme.divides ? 1 / global : global;
    MOEC_TRY(source_read_rows(source, source->values, READ_BYTES, (size_t)matrix->columns / 2, rows,
                              out_rows.codes, err));
    return source_read_rows(source, source->scales, READ_BYTES, matrix_block_bytes(matrix), rows,
                            out_rows.blocks, err);
}

const checkpoint_format nvfp4_format = {"NVFP4", 1, NVFP4_BLOCK, bind_nvfp4, read_nvfp4};
