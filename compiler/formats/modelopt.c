/* NVIDIA's ModelOpt: NVFP4 whose global scale multiplies, or FP8 with one scale for a matrix.
 * Both quantise the input in the same way, with a scale that was found beforehand. */
#include <limits.h>
#include <strings.h>

#include "compiler/formats/source.h"

static weight_scheme modelopt_scheme(config_view settings, const char *module)
{
    weight_scheme scheme = {
        .codes = ".weight", .scales = ".weight_scale", .input_scale = ".input_scale"};
    const char *algorithm = config_text(settings, "quant_algo", "");
    if (strcasecmp(algorithm, "FP8") == 0) {
        scheme.format = &fp8_format;
        scheme.input = INPUT_FP8_STATIC;
    } else if (strcasecmp(algorithm, "NVFP4") == 0) {
        scheme.format = &nvfp4_format;
        scheme.input = INPUT_NVFP4;
        scheme.global = ".weight_scale_2";
        if (config_integer(settings, "group_size", NVFP4_BLOCK, 1, INT_MAX) != NVFP4_BLOCK)
            config_refuse(settings, "group_size", MOEC_UNSUPPORTED, "NVFP4 has %d", NVFP4_BLOCK);
    } else {
        config_refuse(settings, "quant_algo", MOEC_UNSUPPORTED, "only NVFP4 and FP8 are supported");
    }
    scheme.skipped = settings_list_fits(settings, "exclude_modules", name_fits_wildcards, module) ||
                     settings_list_fits(settings, "ignore", name_fits_wildcards, module);
    return scheme;
}

const quantisation_method modelopt_method = {"modelopt", modelopt_scheme};
