/* The table of quantisation methods, and which of them a checkpoint names. */
#include "compiler/formats/methods.h"

#include <string.h>
#include <strings.h>

static const quantisation_method *const methods[] = {
    &awq_method,  &compressed_tensors_method, &fp8_method,
    &gptq_method, &modelopt_method,           &mxfp4_method,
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
    if (config_value(loader->settings, "kv_cache_scheme") ||
        config_value(loader->settings, "kv_cache_quant_algo"))
        bytes_format(out_notices, "%s asks for a quantised KV cache; it is kept in BF16\n",
                     loader->settings.file);
}
