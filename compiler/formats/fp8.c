/* FP8: weight is F8_E4M3 [rows, columns], and is multiplied by a scale for each block, each row or
 * the whole matrix. The method of this name has blocks, or else one scale. Its blocks may also be
 * for stacked experts: NAME is then [experts, rows, columns], beside NAME_scale_inv. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "compiler/formats/source.h"
#include "runtime/base/numbers.h"

enum {
    BLOCK_COLUMN_MULTIPLE = 64,
    INPUT_BLOCK = 128,
};

moec_status fp8_bind_codes(matrix_binding binding, moec_error *err)
{
    tensor_request codes = source_tensor_request(binding.request, binding.source->scheme.codes,
                                                 binding.matrix->rows, binding.matrix->columns, 0);
    codes.packed = PACKED_E4M3;
    codes.random_high = UINT8_MAX;
    return source_require(binding, codes, &binding.source->values, err);
}

static moec_status bind_fp8(matrix_binding binding, moec_error *err)
{
    ir_matrix *matrix = binding.matrix;
    const weight_scheme *scheme = &binding.source->scheme;
    matrix->format = scheme->group > 0 ? WEIGHT_FP8_BLOCK : WEIGHT_FP8;
    matrix->group = scheme->group > 0 ? MOEC_MIN(scheme->group, matrix->columns) : matrix->columns;
    MOEC_TRY(fp8_bind_codes(binding, err));

    float scale = source_random_scale(binding.request, FP8_RANDOM_SPREAD);
    tensor_request scales = {scheme->scales};
    if (scheme->block_rows > 0) {
        int bands = (int)divide_up((uint64_t)matrix->rows, (uint64_t)scheme->block_rows);
        scales = source_tensor_request(binding.request, scheme->scales, bands,
                                       (int)matrix_groups(matrix), 0);
    }
    scales.random_low = 0.8F * scale;
    scales.random_high = 1.2F * scale;
    return source_require(binding, scales, &binding.source->scales, err);
}

static moec_status read_fp8(const ir_matrix *matrix, matrix_rows rows, scaled_rows out_rows,
                            moec_error *err)
{
    const matrix_source *source = matrix->source;
    size_t groups = matrix_groups(matrix);
    MOEC_TRY(source_read_rows(source, source->values, READ_BYTES, (size_t)matrix->columns, rows,
                              out_rows.codes, err));
    int block_rows = source->scheme.block_rows > 0 ? source->scheme.block_rows : matrix->rows;
    if (block_rows == 1)
        return source_read_rows(source, source->scales, READ_FLOATS, groups, rows, out_rows.scales,
                                err);
    uint64_t first_band =
        (uint64_t)rows.expert * divide_up((uint64_t)matrix->rows, (uint64_t)block_rows);
    for (int i = 0; i < rows.count; i++) {
        int row = rows.first_row + i;
        float *scales = out_rows.scales + (size_t)i * groups;
        if (i > 0 && row % block_rows != 0)
            memcpy(scales, scales - groups, groups * sizeof *scales);
        else
            MOEC_TRY(tensor_read_floats(source->scales, (first_band + row / block_rows) * groups,
                                        groups, scales, err));
    }
    return MOEC_OK;
}

const checkpoint_format fp8_format = {"FP8", 1, 1, bind_fp8, read_fp8};

static moec_status bind_stacked(matrix_binding binding, moec_error *err)
{
    if (binding.request->transposed || binding.source->scheme.block_rows == 0)
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "%s stacks experts in FP8, which is supported only as [experts, outputs, "
                         "inputs] and with a weight_block_size",
                         binding.request->name);
    return bind_fp8(binding, err);
}

/* Gate and up are its halves, and each must start where kernels take a new scale. */
static const checkpoint_format stacked_format = {
    "FP8 of stacked experts", 2 * FP8_BLOCK_ROW_MULTIPLE, 1, bind_stacked, read_fp8};

/* 0 unless it is a positive multiple. */
static int multiple_of(const cJSON *size, int grain)
{
    double value = cJSON_GetNumberValue(size);
    bool valid = value >= 1 && value <= INT_MAX && value == (int)value && (int)value % grain == 0;
    return valid ? (int)value : 0;
}

void fp8_read_block(config_view settings, const char *key, weight_scheme *scheme)
{
    const cJSON *sizes = config_value(settings, key);
    scheme->block_rows = multiple_of(cJSON_GetArrayItem(sizes, 0), FP8_BLOCK_ROW_MULTIPLE);
    scheme->group = multiple_of(cJSON_GetArrayItem(sizes, 1), BLOCK_COLUMN_MULTIPLE);
    if (cJSON_GetArraySize(sizes) != 2 || scheme->block_rows == 0 || scheme->group == 0)
        config_refuse(settings, key, MOEC_UNSUPPORTED,
                      "it must be [outputs, inputs], multiples of %d and of %d",
                      FP8_BLOCK_ROW_MULTIPLE, BLOCK_COLUMN_MULTIPLE);
}

void fp8_set_input(weight_scheme *scheme, bool dynamic, int columns)
{
    if (!dynamic) {
        scheme->input = INPUT_FP8_STATIC;
        scheme->input_scale = ".input_scale";
        scheme->other_input_scale = ".activation_scale";
    } else if (columns == 0 || columns == INPUT_BLOCK) {
        scheme->input = columns == 0 ? INPUT_FP8_BY_TOKEN : INPUT_FP8_BY_BLOCK;
    }
}

static void read_activation_scheme(config_view settings, weight_scheme *scheme)
{
    const char *wanted = config_text(settings, "activation_scheme", NULL);
    if (!wanted)
        return;
    bool dynamic = strcasecmp(wanted, "dynamic") == 0;
    if (!dynamic && strcasecmp(wanted, "static") != 0)
        config_refuse(settings, "activation_scheme", MOEC_UNSUPPORTED,
                      "it must be dynamic or static");
    fp8_set_input(scheme, dynamic, scheme->group);
}

/* A pattern must end where a part of the name does, or mlp.gate would catch mlp.gate_proj. */
static bool names_module_or_parent(const char *pattern, const char *module)
{
    if (!strpbrk(pattern, "*+?|([\\^$"))
        return name_ends_with(pattern, module) || name_is_within(pattern, module);
    char whole[512];
    snprintf(whole, sizeof whole, "(?:%s)(?:\\.|$)", pattern);
    return name_starts_like(whole, module);
}

bool fp8_skips(config_view settings, const char *module)
{
    return module_is_head(module) ||
           settings_list_names(settings, "modules_to_not_convert", names_module_or_parent,
                               module) ||
           settings_list_names(settings, "ignored_layers", names_module_or_parent, module);
}

static weight_scheme fp8_scheme(config_view settings, const char *module)
{
    const char *codes = config_text(settings, "fmt", "e4m3");
    if (strcmp(codes, "e4m3") != 0 && strcmp(codes, "float8_e4m3fn") != 0)
        config_refuse(settings, "fmt", MOEC_UNSUPPORTED, "only e4m3 is supported");
    /* Either way, the tensor's own type says how to read the scales. */
    const char *scales = config_text(settings, "scale_fmt", "float");
    if (strcmp(scales, "float") != 0 && strcmp(scales, "ue8m0") != 0)
        config_refuse(settings, "scale_fmt", MOEC_UNSUPPORTED, "it must be float or ue8m0");
    weight_scheme scheme = {&fp8_format, .codes = ".weight", .scales = ".weight_scale",
                            .other_scales = {".weight_scale_inv", ".scale"}};
    if (config_value(settings, "weight_block_size")) {
        scheme.scales = ".weight_scale_inv";
        scheme.other_scales[0] = ".weight_scale";
        fp8_read_block(settings, "weight_block_size", &scheme);
    }
    read_activation_scheme(settings, &scheme);
    scheme.skipped = fp8_skips(settings, module);
    return modelopt_scheme_over(scheme, settings, module);
}

/* Publishers give each quantised expert its own tensors, so only a file says that these are FP8. */
static weight_scheme stacked_scheme(config_view settings, const char *module)
{
    weight_scheme plain = fp8_scheme(settings, module);
    return (weight_scheme){
        &stacked_format,      .skipped = true,
        .codes = "",          .scales = "_scale_inv",
        .group = plain.group, .block_rows = plain.block_rows,
        .input = plain.input, .input_scale = plain.input_scale ? "_activation_scale" : NULL};
}

const quantisation_method fp8_method = {"fp8", fp8_scheme, stacked_scheme};
