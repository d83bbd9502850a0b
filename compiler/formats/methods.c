/* The table of quantisation methods, and which of them a checkpoint names. */
#include "compiler/formats/methods.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "runtime/base/units.h"

static const quantisation_method *const methods[] = {
    &auto_round_method, &awq_method,   &compressed_tensors_method,
    &fp8_method,        &gptq_method,  &modelopt_method,
    &mxfp4_method,      &mxfp8_method,
};

const quantisation_method *quantisation_method_named(const char *name)
{
    for (size_t i = 0; i < MOEC_COUNT(methods); i++)
        if (strcasecmp(methods[i]->name, name) == 0)
            return methods[i];
    return NULL;
}

static void choose_method(matrix_loader *loader, config_view settings, const char *usual)
{
    loader->settings = settings;
    loader->method = quantisation_method_named(config_text(settings, "quant_method", usual));
    if (loader->method)
        return;
    moec_bytes known = {0};
    for (size_t i = 0; i < MOEC_COUNT(methods); i++)
        bytes_format(&known, "%s%s", i > 0 ? ", " : "", methods[i]->name);
    config_refuse(settings, "quant_method", MOEC_UNSUPPORTED, "the supported quantisations are: %s",
                  bytes_text(&known));
    bytes_free(&known);
}

/* Some tools describe their quantisation in a file of their own, and not in config.json. */
static void read_other_files(matrix_loader *loader, config_reader *reader, const char *folder)
{
    static const struct {
        const char *file;
        const char *section;
        const char *method;
    } others[] = {{"hf_quant_config.json", "quantization", "modelopt"},
                  {"quantize_config.json", NULL, "gptq"}};
    for (size_t i = 0; i < MOEC_COUNT(others) && !loader->settings_file; i++) {
        if (reader->status == MOEC_OK)
            reader->status =
                config_read_optional(folder, others[i].file, &loader->settings_file, reader->err);
        config_view settings = {reader, loader->settings_file, others[i].file};
        if (others[i].section && config_value(settings, others[i].section))
            settings = config_section(settings, others[i].section);
        if (settings.object)
            choose_method(loader, settings, others[i].method);
    }
}

/* Whether any key or text has a number after "experts", as a name or within a pattern. */
static bool names_single_experts(const cJSON *value)
{
    const char *texts[] = {value->string, cJSON_GetStringValue(value)};
    for (size_t index = 0; index < MOEC_COUNT(texts); index++) {
        const char *found = texts[index] ? strstr(texts[index], "experts") : NULL;
        const char *after = found ? found + strlen("experts") : "";
        if (isdigit((unsigned char)after[strspn(after, ".\\([?:")]))
            return true;
    }
    for (const cJSON *child = value->child; child; child = child->next) {
        if (names_single_experts(child))
            return true;
    }
    return false;
}

void loader_read_quantisation(matrix_loader *loader, config_view config, const char *folder,
                              moec_bytes *out_notices)
{
    config_view settings = config_section(config, "quantization_config");
    if (settings.object && settings.object->child)
        choose_method(loader, settings, config_value(settings, "quant_algo") ? "modelopt" : "");
    else
        read_other_files(loader, config.reader, folder);
    if (!loader->method)
        return;
    loader->names_single_experts = names_single_experts(loader->settings.object);
    bool asks_for_cache = config_value(loader->settings, "kv_cache_scheme") ||
                          config_value(loader->settings, "kv_cache_quant_algo");
    if (asks_for_cache && !loader->has_fp8_cache)
        bytes_format(out_notices,
                     "%s asks for a quantised KV cache; it is kept in BF16 without --kv fp8\n",
                     loader->settings.file);
}

static void report_widening(const matrix_loader *loader, moec_bytes *out_notices)
{
    static const char *const REASONS[WIDENING_REASONS] = {
        [WIDENED_FOR_OTHER_EXPERTS] = "their layers' experts differ in format",
        [WIDENED_FOR_GATE_AND_UP] = "their experts' gate and up differ in format",
        [WIDENED_FOR_ACTIVATION_ORDER] = "they are in activation order",
        [WIDENED_FOR_CUT_BLOCKS] = "they share blocks of scales with other projections",
        [WIDENED_FOR_STACKING] = "they differ in format from the others of one product",
        [WIDENED_FOR_HEADS] = "latent attention takes them apart by heads",
    };
    for (size_t reason = 0; reason < WIDENING_REASONS; reason++) {
        const widening_cost *cost = &loader->widened[reason];
        if (cost->matrices > 0)
            bytes_format(
                out_notices,
                "%d quantised matrices, first %s, are widened to BF16 because %s: they take "
                "%s in place of %s, and are that much slower to read\n",
                cost->matrices, cost->first_name, REASONS[reason],
                size_in_words(cost->wide_bytes).text, size_in_words(cost->stored_bytes).text);
    }
}

void loader_finish(const matrix_loader *loader, moec_bytes *out_notices)
{
    if (loader->method)
        settings_judge_unread(loader->settings, loader->method->name, out_notices);
    if (loader->rounded_matrices > 0)
        bytes_format(out_notices, "%d F16 or F32 matrices are rounded to BF16\n",
                     loader->rounded_matrices);
    if (loader->rounded_scales > 0)
        bytes_format(out_notices,
                     "%d matrices have F16 or F32 scales, which CUDA targets round to BF16\n",
                     loader->rounded_scales);
    report_widening(loader, out_notices);
    if (loader->reordered_matrices > 0)
        bytes_format(out_notices,
                     "%d matrices are in activation order, so each of their inputs is reordered "
                     "first, which takes one or two more launches on a GPU\n",
                     loader->reordered_matrices);
    if (loader->unjoined_matrices > 0)
        bytes_format(out_notices,
                     "%d matrices, first %s, differ in format from those that share their input, "
                     "so on a GPU these run apart, in several launches in place of one\n",
                     loader->unjoined_matrices, loader->first_unjoined);
}
