/* NVIDIA's ModelOpt: NVFP4 whose global scale multiplies, or FP8 with one scale for a matrix.
 * Both quantise the input in the same way, with a scale that was found beforehand, except that
 * W4A16_NVFP4 leaves it alone. It also has MXFP8. MIXED_PRECISION lists the modules, each with its
 * own algorithm. */
#include <limits.h>
#include <strings.h>

#include "compiler/formats/source.h"

static weight_scheme algorithm_scheme(config_view settings)
{
    weight_scheme scheme = {.codes = ".weight", .scales = ".weight_scale"};
    const char *algorithm = config_text(settings, "quant_algo", "");
    bool keeps_input = strcasecmp(algorithm, "W4A16_NVFP4") == 0;
    if (strcasecmp(algorithm, "FP8") == 0) {
        scheme.format = &fp8_format;
        scheme.input = INPUT_FP8_STATIC;
    } else if (strcasecmp(algorithm, "NVFP4") == 0 || keeps_input) {
        scheme.format = &nvfp4_format;
        scheme.input = keeps_input ? INPUT_16_BITS : INPUT_NVFP4;
        scheme.global = ".weight_scale_2";
        if (config_integer(settings, "group_size", NVFP4_BLOCK, 1, INT_MAX) != NVFP4_BLOCK)
            config_refuse(settings, "group_size", MOEC_UNSUPPORTED, "NVFP4 has %d", NVFP4_BLOCK);
    } else if (strcasecmp(algorithm, "MXFP8") == 0) {
        scheme.format = &mxfp8_format;
        scheme.other_scales[0] = ".weight_scale_inv"; /* As it is where it was taken over. */
    } else {
        config_refuse(
            settings, "quant_algo", MOEC_UNSUPPORTED,
            "only NVFP4, W4A16_NVFP4, FP8 and MXFP8 are supported, also in MIXED_PRECISION");
    }
    scheme.input_scale = scheme.input == INPUT_16_BITS ? NULL : ".input_scale";
    return scheme;
}

static weight_scheme listed_scheme(config_view settings, const char *module)
{
    config_view entries = config_section(settings, "quantized_layers");
    if (!entries.object) {
        config_refuse(settings, "quantized_layers", MOEC_BAD_INPUT, "MIXED_PRECISION needs it");
        return (weight_scheme){0};
    }
    const cJSON *entry = module_find_entry(entries.object, module);
    if (!entry)
        return (weight_scheme){0};
    /* There may be an entry for each of 50,000 matrices. A reader of its own keeps the config's
     * list of what has been read short. */
    config_reader reader = {.status = settings.reader->status, .err = settings.reader->err};
    weight_scheme scheme =
        algorithm_scheme((config_view){&reader, entry, settings.file, entry->string});
    settings.reader->status = reader.status;
    config_reader_free(&reader);
    return scheme;
}

weight_scheme modelopt_scheme_over(weight_scheme base, config_view settings, const char *module)
{
    const char *for_experts = config_text(settings, "moe_quant_algo", NULL);
    if (!config_value(settings, "quantized_layers")) {
        if (for_experts)
            config_refuse(settings, "moe_quant_algo", MOEC_UNSUPPORTED,
                          "quantized_layers must say which modules have it");
        return base;
    }
    weight_scheme listed = listed_scheme(settings, module);
    return listed.format ? listed : base;
}

static bool excludes(const char *pattern, const char *module)
{
    return name_fits_wildcards(pattern, module) || name_is_within(pattern, module) ||
           name_ends_with_parts(pattern, module);
}

static weight_scheme modelopt_scheme(config_view settings, const char *module)
{
    bool is_mixed = strcasecmp(config_text(settings, "quant_algo", ""), "MIXED_PRECISION") == 0;
    weight_scheme scheme = is_mixed ? listed_scheme(settings, module) : algorithm_scheme(settings);
    scheme.skipped = settings_list_names(settings, "exclude_modules", excludes, module) ||
                     settings_list_names(settings, "ignore", excludes, module);
    return scheme;
}

const quantisation_method modelopt_method = {"modelopt", modelopt_scheme};
