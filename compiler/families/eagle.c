/* EAGLE-3 and 3.1: a few Llama layers, of which the first attends over the token's embedding beside
 * a mixture of several of the target's residuals. NVIDIA's and SpecForge's configs are a Llama's
 * with further keys. Those of the speculators library have the Llama's in a section. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "compiler/families/draft.h"
#include "compiler/families/leftovers.h"
#include "runtime/base/numbers.h"

static const char IDS_KEY[] = "eagle_aux_hidden_state_layer_ids";

typedef struct {
    config_view top;
    bool is_speculators;
    int boundaries[DRAFT_MAX_BOUNDARIES];
    int boundary_count; /* With 0, it is fed what the target's head reads. */
    int vocabulary;
    bool norms_before_fc;
    bool norms_each_part;
    bool norms_residual;
    bool norms_output;
    attention_settings attention;
    bool mlp_has_bias;
} eagle_settings;

static void check_kind(const eagle_settings *settings)
{
    config_view top = settings->top;
    if (settings->is_speculators) {
        if (strcmp(config_text(top, "speculators_model_type", ""), "eagle3") != 0)
            config_refuse(top, "speculators_model_type", MOEC_UNSUPPORTED,
                          "only eagle3 is supported");
        return;
    }
    const cJSON *names = config_value(top, "architectures");
    const char *name = cJSON_GetStringValue(cJSON_GetArrayItem(names, 0));
    if (!name || !strcasestr(name, "eagle3"))
        config_refuse(top, "architectures", MOEC_UNSUPPORTED,
                      "a draft must be EAGLE-3, such as LlamaForCausalLMEagle3");
}

static int compare_integers(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/* Most drafts read after 2 layers, after half of them, and 2 or 3 before the end. That tells one
 * for a smaller sibling, whose sizes may otherwise be the same. Gives its layers, or 0. */
static int layers_by_pattern(const int *boundaries, int count)
{
    int layers = 2 * boundaries[1];
    return count == 3 && boundaries[0] == 2 && abs(layers - 2 - boundaries[2]) <= 1 ? layers : 0;
}

/* In eagle_config the ids count layers from 0, unless the last one shows that they are boundaries.
 */
static void read_boundaries(const draft_builder *self, config_view config, bool counts_layers,
                            const char *target_name, eagle_settings *settings)
{
    int layers = self->target->shape.layers;
    const cJSON *ids = config_value(config, IDS_KEY);
    int *boundaries = settings->boundaries;
    int count = cJSON_IsArray(ids) ? cJSON_GetArraySize(ids) : 0;
    if ((ids && !cJSON_IsArray(ids)) || count > DRAFT_MAX_BOUNDARIES) {
        config_refuse(config, IDS_KEY, MOEC_BAD_INPUT, "it must be a list of at most %d layers",
                      DRAFT_MAX_BOUNDARIES);
        return;
    }
    for (int i = 0; i < count; i++) {
        double id = cJSON_GetNumberValue(cJSON_GetArrayItem(ids, i));
        if (id >= 0 && id <= layers && id == (int)id)
            boundaries[i] = (int)id;
        else
            config_refuse(config, IDS_KEY, MOEC_BAD_INPUT,
                          "%s has %d layers, so the draft was made for another model", target_name,
                          layers);
    }
    if (count == 0) {
        const int usual[] = {MOEC_MIN(2, layers), layers / 2, MOEC_MAX(layers - 3, 0)};
        memcpy(boundaries, usual, sizeof usual);
        count = MOEC_COUNT(usual);
        counts_layers = false;
    }
    qsort(boundaries, (size_t)count, sizeof *boundaries, compare_integers);
    int offset = counts_layers && boundaries[count - 1] < layers;
    for (int i = 0; i < count; i++)
        boundaries[i] += offset;
    settings->boundary_count = count;
    int own_layers = layers_by_pattern(boundaries, count);
    if (ids && own_layers > 0 && own_layers + own_layers / 4 < layers)
        config_refuse(config, IDS_KEY, MOEC_BAD_INPUT,
                      "that is the usual choice for %d layers, and %s has %d, so the draft was "
                      "made for another model",
                      own_layers, target_name, layers);
}

static void read_layer(decoder *own, eagle_settings *settings)
{
    const char *type = config_text(own->config, "model_type", "llama");
    bool is_qwen = strcmp(type, "qwen3") == 0;
    if (!is_qwen && strcmp(type, "llama") != 0)
        config_refuse(own->config, "model_type", MOEC_UNSUPPORTED,
                      "a draft's layers must be llama or qwen3");
    own->family = is_qwen ? &qwen3_family : &llama_family;
    decoder_read_shape(own);
    own->shape.layers = config_integer(own->config, "num_hidden_layers", 1, 1, DECODER_MAX_LAYERS);
    decoder_require_silu(own);
    settings->attention = (attention_settings){
        .has_bias = config_flag(own->config, "attention_bias", false), .has_head_norms = is_qwen};
    settings->mlp_has_bias = config_flag(own->config, "mlp_bias", false);
}

static eagle_settings read_settings(draft_builder *self, config_view top, const char *target_name)
{
    eagle_settings settings = {top, config_value(top, "speculators_model_type") != NULL};
    check_kind(&settings);
    self->own.config =
        settings.is_speculators ? config_section(top, "transformer_layer_config") : top;
    read_layer(&self->own, &settings);
    config_view section = config_section(top, "eagle_config");
    bool has_own_ids = config_value(section, IDS_KEY) != NULL;
    if (config_flag(section, "use_aux_hidden_state", true))
        read_boundaries(self, has_own_ids ? section : top, has_own_ids, target_name, &settings);
    int tokens = self->own.shape.vocabulary;
    settings.vocabulary = config_integer(top, "draft_vocab_size", tokens, 1, tokens);
    settings.norms_before_fc =
        config_flag(section, "norm_before_fc", config_flag(top, "norm_before_fc", false));
    settings.norms_each_part = config_flag(top, "fc_norm", false);
    settings.norms_residual = config_flag(top, "norm_before_residual", settings.is_speculators);
    settings.norms_output = config_flag(top, "norm_output", false);
    return settings;
}

static const char *last_part(const char *name)
{
    return strrchr(name, '/') ? strrchr(name, '/') + 1 : name;
}

/* A fine-tuned or quantised model has another name than the one that its draft was trained on. So
 * a name that differs is only worth a warning. Some trainers call every target a Llama. */
static void check_verifier(const draft_builder *self, config_view top, const draft_request *request)
{
    config_view verifier = config_section(config_section(top, "speculators_config"), "verifier");
    const char *name = config_text(verifier, "name_or_path", NULL);
    const char *architecture =
        cJSON_GetStringValue(cJSON_GetArrayItem(config_value(verifier, "architectures"), 0));
    if (name && strcasestr(request->target_name, last_part(name)))
        return;
    const char *own = self->target->family->architecture;
    /* A model with images and its text model differ only after this word. */
    const char *task = strstr(own, "For");
    if (architecture && strcmp(architecture, llama_family.architecture) != 0 &&
        strncasecmp(architecture, own, (size_t)(task - own) + strlen("For")) != 0)
        config_refuse(verifier, "architectures", MOEC_BAD_INPUT,
                      "%s is a %s, so the draft was made for another model, %s",
                      request->target_name, own, name ? name : architecture);
    else if (name)
        bytes_format(self->own.notices,
                     "the draft was trained for %s; unless %s comes from that, few of its tokens "
                     "will stand\n",
                     name, request->target_name);
}

static void check_target(const draft_builder *self, config_view top, const draft_request *request)
{
    const decoder *own = &self->own;
    const decoder_shape *target = &self->target->shape;
    check_verifier(self, top, request);
    int hidden = config_integer(top, "target_hidden_size", own->shape.hidden, 1, DECODER_MAX_WIDTH);
    if (hidden != target->hidden)
        config_refuse(own->config, "hidden_size", MOEC_BAD_INPUT,
                      "that of %s is %d, so the draft was made for another model",
                      request->target_name, target->hidden);
    if (own->shape.vocabulary != target->vocabulary)
        config_refuse(own->config, "vocab_size", MOEC_BAD_INPUT,
                      "that of %s is %d, so the draft was made for another model",
                      request->target_name, target->vocabulary);
}

/* Many drafts store the target's embedding again, which the plan then need not. */
static const ir_matrix *choose_embedding(draft_builder *self)
{
    decoder *own = &self->own;
    const ir_matrix *shared = self->target->tables.embedding;
    bool can_share = shared->columns == own->shape.hidden;
    if (!decoder_has_tensor(own, "embed_tokens.weight") && can_share)
        return shared;
    const ir_matrix *stored =
        decoder_token_table(own, "embed_tokens.weight", shared->rows, MATRIX_EMBEDDING);
    bool is_equal = false;
    if (can_share && !decoder_failed(own))
        own->config.reader->status =
            matrix_compare(stored, shared, &is_equal, own->config.reader->err);
    return is_equal ? shared : stored;
}

static moec_status read_tokens(const draft_builder *self, int count, float *out_tokens,
                               moec_error *err)
{
    const tensor *stored = NULL;
    tensor_request request = {"d2t", PACKED_I64, {count}};
    MOEC_TRY(checkpoint_require(self->own.loader.weights, &request, &stored, err));
    int64_t *offsets = arena_allocate(&self->own.graph->arena, (size_t)count * sizeof *offsets);
    if (!offsets)
        return moec_out_of_memory(err);
    MOEC_TRY(tensor_read_bytes(stored, 0, (size_t)count, (uint8_t *)offsets, err));
    for (int row = 0; row < count; row++) {
        if (offsets[row] < -row || offsets[row] >= self->target->shape.vocabulary - row)
            return moec_fail(err, MOEC_BAD_INPUT,
                             "tensor d2t is damaged: element %d leads to no token", row);
        out_tokens[row] = (float)(row + offsets[row]);
    }
    return MOEC_OK;
}

static void choose_head(draft_builder *self, int rows, draft_ending *ending)
{
    decoder *own = &self->own;
    const ir_matrix *shared = self->target->tables.head;
    bool can_share = shared->rows == rows && shared->columns == own->shape.hidden;
    ending->head = !decoder_has_tensor(own, "lm_head.weight") && can_share
                       ? shared
                       : decoder_token_table(own, "lm_head.weight", rows, MATRIX_ORDINARY);
    if (!decoder_has_tensor(own, "d2t") && rows == shared->rows)
        return;
    float *tokens = NULL;
    ending->tokens = decoder_new_vector(own, "d2t", rows, &tokens);
    if (ending->tokens)
        own->config.reader->status = read_tokens(self, rows, tokens, own->config.reader->err);
}

static ir_id first_layer(decoder *own, const eagle_settings *settings, ir_id embedded, ir_id hidden)
{
    if (decoder_has_tensor(own, "midlayer.hidden_norm.weight"))
        own->names.body = "midlayer."; /* This is the layer's older name. */
    else
        own->layer = 0;
    ir_id token = decoder_norm(own, embedded, "input_layernorm");
    ir_id normed = decoder_norm(own, hidden, "hidden_norm");
    attention_inputs inputs =
        decoder_project_normed(own, decoder_side_by_side(own, token, normed), settings->attention);
    ir_id x = decoder_rotate_and_attend(own, settings->norms_residual ? normed : hidden, inputs,
                                        settings->attention);
    x = decoder_feed_forward(own, x, settings->mlp_has_bias);
    own->names.body = "";
    return x;
}

static void build_layers(draft_builder *self, const eagle_settings *settings)
{
    decoder *own = &self->own;
    const ir_matrix *embedding = choose_embedding(self);
    if (decoder_failed(own))
        return;
    ir_id hidden = draft_start(self);
    own->angles = decoder_angles(own, own->family->rope, own->shape.head_size);
    ir_id x = first_layer(own, settings, ir_embed(own->graph, embedding, 1), hidden);
    for (own->layer = 1; own->layer < own->shape.layers; own->layer++)
        x = decoder_feed_forward(own, decoder_attention(own, x, settings->attention),
                                 settings->mlp_has_bias);
    own->layer = IR_NO_LAYER;
    draft_ending ending = {x, decoder_norm(own, x, "norm")};
    if (settings->norms_output)
        ending.hidden = ending.normed;
    choose_head(self, settings->vocabulary, &ending);
    draft_end(self, ending);
}

static ir_id norm_of_any_width(decoder *own, ir_id x, const char *module)
{
    int width = ir_width(ir_current(own->graph), x);
    const ir_vector *weight =
        decoder_vector(own, decoder_join(own, module, "weight"), width, 0.9F, 1.1F);
    return weight ? ir_norm(own->graph, x, weight, (float)own->shape.epsilon) : IR_NONE;
}

static ir_id mix_boundaries(draft_builder *self, const eagle_settings *settings)
{
    decoder *own = &self->own;
    ir_id joined = IR_NONE;
    for (int i = 0; i < settings->boundary_count && !decoder_failed(own); i++) {
        const char digit[] = {(char)('0' + i), '\0'};
        ir_id part = draft_take(self, settings->boundaries[i]);
        if (settings->norms_each_part)
            part = norm_of_any_width(own, part, decoder_join(own, "fc_norm", digit));
        joined = i == 0 ? part : decoder_side_by_side(own, joined, part);
    }
    if (settings->norms_before_fc && !decoder_failed(own))
        joined = norm_of_any_width(own, joined, "input_norm");
    return decoder_linear(own, joined, "fc", own->shape.hidden, decoder_has_tensor(own, "fc.bias"),
                          1);
}

/* A tensor that nothing reads means a variant that would draft badly without a word. */
static void check_leftovers(decoder *own)
{
    const char *name = NULL;
    for (size_t i = 0; !decoder_failed(own) && (name = checkpoint_unused(own->loader.weights, i));
         i++)
        if (strcmp(name, "t2d") != 0 && !strstr(name, "rotary_emb") && !strstr(name, "verifier_"))
            bytes_format(own->notices,
                         "the draft's tensor %s has no place in it, and is left out\n", name);
}

static void check_keys(decoder *own, const eagle_settings *settings)
{
    note_leftover_draft_keys(settings->top, own->notices);
    note_leftover_draft_keys(config_section(settings->top, "eagle_config"), own->notices);
    if (settings->is_speculators)
        note_leftover_draft_keys(own->config, own->notices);
}

static const char *name_boundaries(const decoder *target, const eagle_settings *settings)
{
    moec_arena *arena = &target->graph->arena;
    const char *words = settings->boundary_count > 0 ? "the residual after " : "the last layer";
    for (int i = 0; words && i < settings->boundary_count; i++) {
        bool is_last = i + 1 == settings->boundary_count;
        words = arena_format(arena, "%s%s%d%s", words,
                             i == 0    ? ""
                             : is_last ? " and "
                                       : ", ",
                             MOEC_MIN(settings->boundaries[i], target->built_layers),
                             is_last ? " layers" : "");
    }
    return words;
}

const char *eagle_build(draft_builder *self, const draft_request *request)
{
    decoder *own = &self->own;
    config_reader *reader = own->config.reader;
    cJSON *root = NULL;
    reader->status = config_read_optional(request->folder, "config.json", &root, reader->err);
    if (!root && !decoder_failed(own))
        reader->status = moec_fail(reader->err, MOEC_NOT_FOUND, "there is no config.json in it");
    config_view top = {reader, root, "config.json"};
    own->names.body = "";
    own->loader = (matrix_loader){.weights = request->weights, .arena = &own->graph->arena};
    eagle_settings settings = read_settings(self, top, request->target_name);
    check_target(self, top, request);
    if (!decoder_failed(own))
        loader_read_quantisation(&own->loader, top, request->folder, own->notices);
    if (!decoder_failed(own))
        build_layers(self, &settings);
    draft_follow(self, settings.boundary_count > 0 ? mix_boundaries(self, &settings)
                                                   : draft_take_final(self));
    check_leftovers(own);
    if (!decoder_failed(own))
        check_keys(own, &settings);
    cJSON_Delete(own->loader.settings_file);
    cJSON_Delete(root);
    return name_boundaries(self->target, &settings);
}
