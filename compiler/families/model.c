#include "compiler/families/model.h"

#include <string.h>
#include <strings.h>

#include "compiler/families/draft.h"
#include "compiler/families/leftovers.h"

static const model_family *const families[] = {&deepseek_v3_family,
                                               &deepseek_v32_family,
                                               &deepseek_v4_family,
                                               &gemma4_family,
                                               &gemma4_text_family,
                                               &glm4_moe_lite_family,
                                               &glm5_next_family,
                                               &glm_moe_dsa_family,
                                               &gpt_oss_family,
                                               &granite_moe_family,
                                               &kimi_k2_family,
                                               &kimi_k25_family,
                                               &llama_family,
                                               &llama4_family,
                                               &llama4_text_family,
                                               &minimax_m2_family,
                                               &minimax_m3_family,
                                               &mixtral_family,
                                               &nemotron_h_family,
                                               &qwen2_family,
                                               &qwen3_family,
                                               &qwen3_5_family,
                                               &qwen3_5_text_family,
                                               &qwen3_5_moe_family,
                                               &qwen3_5_moe_text_family,
                                               &qwen3_moe_family,
                                               &qwen3_next_family,
                                               &qwen4_family,
                                               &qwen4_text_family};

static const model_family *find_family(config_view config)
{
    const char *type = config_text(config, "model_type", "");
    const char *architecture =
        cJSON_GetStringValue(cJSON_GetArrayItem(config_value(config, "architectures"), 0));
    if (architecture && strcasestr(architecture, "eagle3")) {
        config_refuse(
            config, "architectures", MOEC_UNSUPPORTED,
            "this is a draft model; give it to --draft, beside the model that it drafts for");
        return NULL;
    }
    for (size_t i = 0; i < MOEC_COUNT(families); i++)
        if (strcmp(type, families[i]->model_type) == 0)
            return families[i];
    if (strcmp(type, "deepseek_v41") == 0 || strcmp(type, "kimi_k3") == 0) {
        config_refuse(
            config, "model_type", MOEC_UNSUPPORTED,
            "%s is not supported, because transformers has no version of it to check against",
            type);
        return NULL;
    }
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

/* Kimi describes its quantisation with the text model, and all others at the top. */
static config_view quantisation_holder(const decoder *model)
{
    if (!model->family->section)
        return model->config;
    config_view text = config_section(model->config, model->family->section);
    return config_value(text, "quantization_config") &&
                   !config_value(model->config, "quantization_config")
               ? text
               : model->config;
}

/* From here on, the config is that of the text model. */
static void enter_text_model(decoder *model)
{
    model->shape.tied =
        config_flag(model->config, "tie_word_embeddings", model->family->defaults.tied);
    if (!model->family->section)
        return;
    config_view text = config_section(model->config, model->family->section);
    check_leftover_keys(model);
    model->config = text;
}

static void build(decoder *model, const model_request *request, model_facts *out_facts)
{
    model->family = find_family(model->config);
    if (!model->family)
        return;
    check_architecture(model);
    loader_read_quantisation(&model->loader, quantisation_holder(model), request->folder,
                             model->notices);
    enter_text_model(model);
    decoder_read_shape(model);
    int layers = request->layers > 0 ? request->layers : model->shape.layers;
    if (layers > model->shape.layers)
        config_refuse(model->config, "num_hidden_layers", MOEC_BAD_ARGUMENT,
                      "--layers asks for %d of the %d", layers, model->shape.layers);
    if (!decoder_failed(model))
        decoder_build(model, layers);
    if (!decoder_failed(model) && model->graph->lacks_memory)
        model->config.reader->status = moec_out_of_memory(model->config.reader->err);
    if (!decoder_failed(model))
        decoder_quantise(model, request->precision.dense_bits, request->precision.expert_bits);
    if (!decoder_failed(model))
        decoder_finish_caches(model);
    if (!decoder_failed(model))
        check_leftover_keys(model);
    if (!decoder_failed(model))
        draft_build(model, &request->draft, out_facts);
    if (!decoder_failed(model))
        check_leftover_tensors(model, layers);
    if (!decoder_failed(model))
        loader_finish(&model->loader, model->notices);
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
                     .loader = {.weights = request->weights,
                                .arena = &graph->arena,
                                .has_fp8_cache = request->precision.fp8_cache},
                     .graph = graph,
                     .notices = out_notices,
                     .has_tensor_shares = request->has_tensor_shares};
    *out_facts = (model_facts){0};
    build(&model, request, out_facts);
    config_reader_free(&reader);
    cJSON_Delete(model.loader.settings_file);
    cJSON_Delete(root);
    MOEC_TRY(reader.status);
    out_facts->family = model.family->model_type;
    out_facts->vocabulary = model.shape.vocabulary;
    out_facts->max_context = model.shape.max_context;
    return bytes_check(out_notices, err);
}
