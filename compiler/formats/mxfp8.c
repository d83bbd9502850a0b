/* MXFP8: weight is F8_E4M3 [rows, columns], and each 32 columns of a row have a power of two, whose
 * exponent is a byte. No kernel quantises activations in this way, so they keep their 16 bits. */
#include <stdlib.h>

#include "compiler/formats/source.h"
#include "runtime/base/numbers.h"

static moec_status bind_mxfp8(matrix_binding binding, moec_error *err)
{
    binding.matrix->format = WEIGHT_MXFP8;
    binding.matrix->group = MX_BLOCK;
    MOEC_TRY(fp8_bind_codes(binding, err));
    return mx_bind_scales(binding, FP8_RANDOM_SPREAD, err);
}

static moec_status read_mxfp8(const ir_matrix *matrix, matrix_rows rows, scaled_rows out_rows,
                              moec_error *err)
{
    const matrix_source *source = matrix->source;
    MOEC_TRY(source_read_rows(source, source->values, READ_BYTES, (size_t)matrix->columns, rows,
                              out_rows.codes, err));
    size_t count = (size_t)rows.count * matrix_groups(matrix);
    uint8_t *exponents = malloc(count + 1);
    if (!exponents)
        return moec_out_of_memory(err);
    moec_status status = source_read_rows(source, source->scales, READ_BYTES, matrix_groups(matrix),
                                          rows, exponents, err);
    for (size_t i = 0; status == MOEC_OK && i < count; i++)
        out_rows.scales[i] = e8m0_to_float(exponents[i]);
    free(exponents);
    return status;
}

const checkpoint_format mxfp8_format = {"MXFP8", 1, MX_BLOCK, bind_mxfp8, read_mxfp8};

static weight_scheme mxfp8_scheme(config_view settings, const char *module)
{
    const cJSON *block = config_value(settings, "weight_block_size");
    if (block && (cJSON_GetNumberValue(cJSON_GetArrayItem(block, 0)) != 1 ||
                  cJSON_GetNumberValue(cJSON_GetArrayItem(block, 1)) != MX_BLOCK))
        config_refuse(settings, "weight_block_size", MOEC_UNSUPPORTED, "MXFP8 has [1, %d]",
                      MX_BLOCK);
    config_value(settings, "activation_scheme");
    weight_scheme scheme = {&mxfp8_format, fp8_skips(settings, module), .codes = ".weight",
                            .scales = ".weight_scale_inv", .other_scales = {".weight_scale"}};
    return modelopt_scheme_over(scheme, settings, module);
}

const quantisation_method mxfp8_method = {"mxfp8", mxfp8_scheme};
