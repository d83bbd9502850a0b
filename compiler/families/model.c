#include "compiler/families/model.h"

#include <string.h>
#include <strings.h>

#include "compiler/families/leftovers.h"

static const model_family *const families[] = {&gpt_oss_family, &llama_family};

static const model_family *find_family(config_view config)
{
    const char *type = config_text(config, "model_type", "");
    for (size_t i = 0; i < MOEC_COUNT(families); i++)
        if (strcmp(type, families[i]->model_type) == 0)
            return families[i];
    moec_bytes known = {0};
    for (size_t i = 0; i < MOEC_COUNT(families); i++)
        bytes_format(&known, "%s%s", i > 0 ? ", " : "", families[i]->model_type);
    config_refuse(config, "model_type", MOEC_UNSUPPORTED, "the supported architectures are: %s",
                  bytes_text(&known));
    bytes_free(&known);
    return NULL;
}

/* A classifier or a bare encoder has the same model_type as the model that generates text. */
static void check_architecture(const decoder *model)
{
    const cJSON *names = config_value(model->config, "architectures");
    if (!names || (cJSON_IsArray(names) && !names->child))
        return;
    for (const cJSON *name = names->child; name; name = name->next)
        if (cJSON_IsString(name) && strcasecmp(name->valuestring, model->family->architecture) == 0)
            return;
    config_refuse(model->config, "architectures", MOEC_UNSUPPORTED,
                  "the supported architecture for %s is %s", model->family->model_type,
                  model->family->architecture);
}

static void refuse_quantisation(config_view settings, const char *key)
{
    moec_bytes known = {0};
    checkpoint_format_list(&known);
    config_refuse(settings, key, MOEC_UNSUPPORTED, "the supported quantisations are: %s",
                  bytes_text(&known));
    bytes_free(&known);
}

/* Some tools describe their quantisation in a file of their own, and not in config.json. */
static void refuse_quantisation_file(config_reader *reader, const char *folder, const char *file,
                                     const char *section, const char *key)
{
    cJSON *root = NULL;
    if (reader->status == MOEC_OK)
        reader->status = config_read_optional(folder, file, &root, reader->err);
    config_view settings = {reader, section ? json_member(root, section) : root, file, section};
    if (root)
        refuse_quantisation(settings, key);
    cJSON_Delete(root);
}

static const checkpoint_format *find_format(config_view config, const char *folder)
{
    config_view settings = config_section(config, "quantization_config");
    const checkpoint_format *format =
        checkpoint_format_named(config_text(settings, "quant_method", ""));
    if (!format && settings.object && settings.object->child) {
        bool by_algorithm = config_value(settings, "quant_algo") != NULL;
        bool by_method = config_value(settings, "quant_method") || !by_algorithm;
        refuse_quantisation(settings, by_method ? "quant_method" : "quant_algo");
    }
    refuse_quantisation_file(config.reader, folder, "hf_quant_config.json", "quantization",
                             "quant_algo");
    refuse_quantisation_file(config.reader, folder, "quantize_config.json", NULL, "quant_method");
    return format;
}

static void build(decoder *model, const model_request *request)
{
    model->family = find_family(model->config);
    if (!model->family)
        return;
    check_architecture(model);
    model->loader.quantised = find_format(model->config, request->folder);
    decoder_read_shape(model);
    int layers = request->layers > 0 ? request->layers : model->shape.layers;
    if (layers > model->shape.layers)
        config_refuse(model->config, "num_hidden_layers", MOEC_BAD_ARGUMENT,
                      "--layers asks for %d of the %d", layers, model->shape.layers);
    if (!decoder_failed(model))
        decoder_build(model, layers);
    if (!decoder_failed(model))
        check_leftover_keys(model);
    if (!decoder_failed(model))
        check_leftover_tensors(model, layers);
    if (model->loader.rounded_matrices > 0)
        bytes_format(model->notices, "%d F16 or F32 matrices are rounded to BF16\n",
                     model->loader.rounded_matrices);
}

moec_status model_build(const model_request *request, ir_graph *graph, model_facts *out_facts,
                        moec_bytes *out_notices, moec_error *err)
{
    cJSON *root = NULL;
    MOEC_TRY(config_read_optional(request->folder, "config.json", &root, err));
    if (!root)
        return moec_fail(err, MOEC_NOT_FOUND, "%s: there is no config.json in it", request->folder);
    config_reader reader = {.err = err};
    decoder model = {.config = {&reader, root, "config.json"},
                     .loader = {.weights = request->weights, .arena = &graph->arena},
                     .graph = graph,
                     .notices = out_notices};
    build(&model, request);
    config_reader_free(&reader);
    cJSON_Delete(root);
    MOEC_TRY(reader.status);
    *out_facts =
        (model_facts){model.family->model_type, model.shape.vocabulary, model.shape.max_context};
    return bytes_check(out_notices, err);
}
