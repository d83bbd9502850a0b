/* compressed-tensors: groups of modules, each with 4-bit integers, FP8, MXFP8, NVFP4 or MXFP4.
 *
 * The integers are weight_packed, I32 [rows, columns / 8], with weight_scale [rows, groups] and,
 * unless they are symmetric, weight_zero_point, I32 [rows / 8, groups]. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/formats/int4.h"
#include "runtime/base/numbers.h"

static moec_status bind_integers(matrix_binding binding, moec_error *err)
{
    int groups = int4_describe(binding);
    int rows = binding.matrix->rows;
    int4_shapes shapes = {{rows, binding.matrix->columns / INT4_WORD_CODES},
                          {rows, groups},
                          {(int64_t)divide_up((uint64_t)rows, INT4_WORD_CODES), groups}};
    MOEC_TRY(int4_require(binding, shapes, err));
    return int4_bind_order(binding, ".weight_g_idx", err);
}

static moec_status read_zeros(const ir_matrix *matrix, matrix_rows rows, uint8_t *out_zeros,
                              moec_error *err)
{
    size_t groups = matrix_groups(matrix);
    size_t skipped = (size_t)rows.first_row % INT4_WORD_CODES;
    size_t count = divide_up(skipped + (size_t)rows.count, INT4_WORD_CODES) * groups;
    uint32_t *words = malloc((count + 1) * sizeof *words);
    if (!words)
        return moec_out_of_memory(err);
    uint64_t first = (uint64_t)rows.first_row / INT4_WORD_CODES * groups;
    moec_status status =
        tensor_read_bytes(matrix->source->zeros, first, count, (uint8_t *)words, err);
    for (size_t row = skipped; status == MOEC_OK && row < skipped + (size_t)rows.count; row++)
        for (size_t group = 0; group < groups; group++)
            *out_zeros++ =
                words[row / INT4_WORD_CODES * groups + group] >> row % INT4_WORD_CODES * 4 & 15;
    free(words);
    return status;
}

static moec_status read_integers(const ir_matrix *matrix, matrix_rows rows, scaled_rows out_rows,
                                 moec_error *err)
{
    const matrix_source *source = matrix->source;
    size_t groups = matrix_groups(matrix);
    size_t row_words = (size_t)matrix->columns / INT4_WORD_CODES;
    MOEC_TRY(tensor_read_bytes(source->values, (uint64_t)rows.first_row * row_words,
                               (size_t)rows.count * row_words, out_rows.codes, err));
    MOEC_TRY(
        source_read_rows(source, source->scales, READ_FLOATS, groups, rows, out_rows.scales, err));
    if (source->zeros)
        return read_zeros(matrix, rows, out_rows.blocks, err);
    memset(out_rows.blocks, INT4_MIDDLE, (size_t)rows.count * groups);
    return MOEC_OK;
}

static const checkpoint_format integer_format = {"pack-quantized", 1, INT4_GROUP_MULTIPLE,
                                                 bind_integers, read_integers};

static bool says(config_view config, const char *key, const char *text)
{
    const char *value = cJSON_GetStringValue(config_value(config, key));
    return value && strcmp(value, text) == 0;
}

static weight_scheme integer_scheme(config_view weights)
{
    weight_scheme scheme = {&integer_format, .codes = ".weight_packed", .scales = ".weight_scale"};
    int4_check_bits(weights, "num_bits");
    scheme.group = int4_read_group(weights, 0);
    scheme.zeros = config_flag(weights, "symmetric", true) ? NULL : ".weight_zero_point";
    if (config_value(weights, "strategy") &&
        !says(weights, "strategy", scheme.group > 0 ? "group" : "channel"))
        config_refuse(weights, "strategy", MOEC_UNSUPPORTED,
                      "integers need group with a group_size, or channel without one");
    scheme.has_activation_order = says(weights, "actorder", "group") ||
                                  says(weights, "actorder", "dynamic") ||
                                  cJSON_IsTrue(config_value(weights, "actorder"));
    return scheme;
}

static weight_scheme fp8_scheme(config_view weights)
{
    weight_scheme scheme = {&fp8_format, .codes = ".weight", .scales = ".weight_scale"};
    if (says(weights, "strategy", "block"))
        fp8_read_block(weights, "block_structure", &scheme);
    else if (says(weights, "strategy", "channel"))
        scheme.block_rows = 1;
    else if (says(weights, "strategy", "group") &&
             config_integer(weights, "group_size", 0, -1, INT_MAX) == MX_BLOCK)
        scheme.format = &mxfp8_format;
    else if (!says(weights, "strategy", "tensor"))
        config_refuse(weights, "strategy", MOEC_UNSUPPORTED,
                      "FP8 is supported by tensor, channel or block, and in groups of %d as MXFP8",
                      MX_BLOCK);
    return scheme;
}

static weight_scheme fp4_scheme(config_view weights)
{
    if (config_integer(weights, "num_bits", 4, 1, 32) != 4)
        config_refuse(weights, "num_bits", MOEC_UNSUPPORTED, "floats must have 4 or 8 bits");
    int group = config_integer(weights, "group_size", 0, -1, INT_MAX);
    if (group == MX_BLOCK)
        return (weight_scheme){&mxfp4_format, .codes = ".weight_packed", .scales = ".weight_scale"};
    if (group != NVFP4_BLOCK)
        config_refuse(weights, "group_size", MOEC_UNSUPPORTED,
                      "4-bit floats must be NVFP4, which has %d, or MXFP4, which has %d",
                      NVFP4_BLOCK, MX_BLOCK);
    return (weight_scheme){&nvfp4_format, .codes = ".weight_packed", .scales = ".weight_scale",
                           .global = ".weight_global_scale", .divides = true};
}

static void check_packing(config_view config, const checkpoint_format *format)
{
    const char *packing = format == &integer_format ? "pack-quantized"
                          : format == &fp8_format   ? "float-quantized"
                          : format == &mxfp8_format ? "mxfp8-quantized"
                          : format == &mxfp4_format ? "mxfp4-pack-quantized"
                                                    : "nvfp4-pack-quantized";
    if (config_value(config, "format") && !says(config, "format", packing) &&
        !says(config, "format", "mixed-precision") &&
        !(format == &fp8_format && says(config, "format", "naive-quantized")))
        config_refuse(config, "format", MOEC_UNSUPPORTED, "these weights are supported only as %s",
                      packing);
}

/* Only activations of the weights' own type can be quantised. Others stay at 16 bits. */
static void read_input(config_view input, weight_scheme *scheme)
{
    if (!says(input, "type", "float") || !config_flag(input, "symmetric", true))
        return;
    int bits = config_integer(input, "num_bits", 8, 1, 32);
    int group = MOEC_MAX(config_integer(input, "group_size", 0, -1, INT_MAX), 0);
    bool dynamic = cJSON_IsTrue(config_value(input, "dynamic"));
    if (scheme->format == &fp8_format && bits == 8 &&
        (dynamic || says(input, "strategy", "tensor")))
        fp8_set_input(scheme, dynamic, group);
    if (scheme->format == &nvfp4_format && bits == 4 && group == NVFP4_BLOCK) {
        scheme->input = INPUT_NVFP4;
        scheme->input_scale = ".input_global_scale";
    }
}

static weight_scheme group_scheme(config_view settings, config_view group)
{
    config_view weights = config_section(group, "weights");
    if (!weights.object)
        return (weight_scheme){0};
    weight_scheme scheme;
    if (!says(weights, "type", "float"))
        scheme = integer_scheme(weights);
    else if (config_integer(weights, "num_bits", 8, 1, 32) == 8)
        scheme = fp8_scheme(weights);
    else
        scheme = fp4_scheme(weights);
    read_input(config_section(group, "input_activations"), &scheme);
    check_packing(config_value(group, "format") ? group : settings, scheme.format);
    return scheme;
}

static bool is_own_name(const char *pattern, const char *module)
{
    return strcmp(pattern, module) == 0;
}

static bool fits_expression(const char *pattern, const char *module)
{
    return strncmp(pattern, "re:", 3) == 0 && name_starts_like(pattern + 3, module);
}

static bool is_class(const char *pattern, const char *module)
{
    (void)module;
    return strcmp(pattern, "Linear") == 0;
}

/* The most particular first. */
static name_test *const name_tests[] = {is_own_name, fits_expression, is_class};

static weight_scheme targeted_scheme(config_view settings, const char *module)
{
    config_view groups = config_section(settings, "config_groups");
    for (size_t i = 0; groups.object && i < MOEC_COUNT(name_tests); i++) {
        for (const cJSON *entry = groups.object->child; entry; entry = entry->next) {
            config_view group = config_section(groups, entry->string);
            if (settings_list_fits(group, "targets", name_tests[i], module))
                return group_scheme(settings, group);
        }
    }
    return (weight_scheme){0};
}

static weight_scheme compressed_tensors_scheme(config_view settings, const char *module)
{
    config_view transforms = config_section(settings, "transform_config");
    if (transforms.object && transforms.object->child)
        config_refuse(settings, "transform_config", MOEC_UNSUPPORTED,
                      "transforms are not supported");
    config_view sparsity = config_section(settings, "sparsity_config");
    if (config_value(sparsity, "format") && !says(sparsity, "format", "dense"))
        config_refuse(sparsity, "format", MOEC_UNSUPPORTED, "only dense is supported");
    weight_scheme scheme = targeted_scheme(settings, module);
    scheme.skipped = settings_list_names(settings, "ignore", is_own_name, module) ||
                     settings_list_fits(settings, "ignore", fits_expression, module) ||
                     settings_list_fits(settings, "ignore", is_class, module);
    return scheme;
}

const quantisation_method compressed_tensors_method = {"compressed-tensors",
                                                       compressed_tensors_scheme};
