/* Random weights are scaled so that the embedding, with a root mean square of 1, outweighs all that
 * the layers add to it. Each token then routes by its own embedding, and routing stays spread. */
#include "compiler/families/decoder.h"

#include <math.h>

static const float RANDOM_LOGIT_SPREAD = 2.5F;

bool decoder_failed(const decoder *model)
{
    return model->config.reader->status != MOEC_OK;
}

/* Here and in read_head_size, a family's own default holds only for an absent key; null asks for
 * the derived value. */
static void read_heads(config_view config, decoder_shape *shape)
{
    shape->heads =
        config_integer(config, "num_attention_heads", shape->heads, 1, DECODER_MAX_HEADS);
    if (shape->kv_heads == 0 || config_is_null(config, "num_key_value_heads"))
        shape->kv_heads = shape->heads;
    shape->kv_heads =
        config_integer(config, "num_key_value_heads", shape->kv_heads, 1, DECODER_MAX_HEADS);
    if (shape->heads % shape->kv_heads != 0)
        config_refuse(config, "num_attention_heads", MOEC_BAD_INPUT,
                      "it must be a multiple of num_key_value_heads, %d", shape->kv_heads);
}

static void read_head_size(config_view config, decoder_shape *shape)
{
    if (shape->head_size == 0 || config_is_null(config, "head_dim"))
        shape->head_size = shape->hidden / shape->heads;
    shape->head_size =
        config_integer(config, "head_dim", shape->head_size, 2, DECODER_MAX_HEAD_SIZE);
    if (shape->head_size < 2 || shape->head_size > DECODER_MAX_HEAD_SIZE || shape->head_size % 2)
        config_refuse(config, "head_dim", MOEC_BAD_INPUT,
                      "a head's size, here %d, must be an even number from 2 to %d",
                      shape->head_size, DECODER_MAX_HEAD_SIZE);
}

void decoder_read_shape(decoder *model)
{
    config_view config = model->config;
    decoder_shape shape = model->family->defaults;
    shape.layers = config_integer(config, "num_hidden_layers", shape.layers, 1, DECODER_MAX_LAYERS);
    shape.vocabulary =
        config_integer(config, "vocab_size", shape.vocabulary, 1, DECODER_MAX_VOCABULARY);
    shape.hidden = config_integer(config, "hidden_size", shape.hidden, 1, DECODER_MAX_WIDTH);
    shape.intermediate =
        config_integer(config, "intermediate_size", shape.intermediate, 1, DECODER_MAX_WIDTH);
    shape.max_context = config_integer(config, "max_position_embeddings", shape.max_context, 1,
                                       DECODER_MAX_CONTEXT);
    shape.epsilon = config_number(config, "rms_norm_eps", shape.epsilon, 1e-30, 1);
    shape.tied = config_flag(config, "tie_word_embeddings", model->shape.tied);
    read_heads(config, &shape);
    if (!model->family->ignores_head_dim)
        read_head_size(config, &shape);
    model->shape = shape;
    model->embedding_factor = 1;
    model->logit_factor = 1;
    if (model->family->read_settings)
        model->family->read_settings(model);
}

float decoder_branch_gain(const decoder *model)
{
    return 0.5F / sqrtf((float)model->shape.layers);
}

/* A tied checkpoint may store its table under either name, or under both. */
static token_tables load_token_tables(decoder *model)
{
    const char *embedding = decoder_full_name(model, model->names.embedding, "");
    const char *head = model->names.head;
    bool tied = model->shape.tied;
    int tokens = model->shape.vocabulary;
    bool has_embedding = checkpoint_has(model->loader.weights, embedding);
    bool has_head = checkpoint_has(model->loader.weights, head);
    if (tied && !(has_embedding && has_head)) {
        const ir_matrix *only =
            decoder_token_table(model, has_head ? head : embedding, tokens, MATRIX_EMBEDDING);
        return (token_tables){only, only};
    }
    token_tables tables;
    tables.embedding = decoder_token_table(model, embedding, tokens, MATRIX_EMBEDDING);
    tables.head = decoder_token_table(model, head, tokens, MATRIX_ORDINARY);
    if (!tied || decoder_failed(model))
        return tables;
    bool equal = false;
    decoder_keep(model,
                 matrix_compare(tables.embedding, tables.head, &equal, decoder_error(model)));
    if (equal)
        tables.head = tables.embedding;
    else
        bytes_format(model->notices,
                     "tie_word_embeddings is true, but %s differs from %s, so both are kept\n",
                     head, embedding);
    return tables;
}

/* Random weights have both signs, or with tied embeddings each token would predict itself. */
norm_wish decoder_final_wish(const decoder *model)
{
    float bound = RANDOM_LOGIT_SPREAD * sqrtf(3.0F / (float)model->shape.hidden);
    return (norm_wish){-bound, bound, model->logit_factor};
}

ir_id decoder_final_norm(decoder *model, ir_id x)
{
    model->final_norm = decoder_norm_weight(model, model->names.final_norm, model->shape.hidden,
                                            decoder_final_wish(model));
    return decoder_failed(model)
               ? IR_NONE
               : ir_norm(model->graph, x, model->final_norm, (float)model->shape.epsilon);
}

static void build_head(decoder *model, ir_id x, const ir_matrix *head)
{
    ir_id normed = (model->family->finish ? model->family->finish : decoder_final_norm)(model, x);
    if (decoder_failed(model))
        return;
    ir_graph *graph = model->graph;
    ir_id logits = ir_linear(graph, ir_select(graph, normed), head);
    if (model->logit_limit > 0)
        logits =
            ir_apply(graph, (ir_op){IR_SOFT_CAP, {logits}, .as.soft_cap = {model->logit_limit}});
    ir_sample(graph, logits);
}

static void enter_layer(decoder *model, int layer)
{
    model->layer = layer;
    model->graph->layer = layer;
}

/* Shards are chosen from what a build on random weights looks for. That build takes the usual body,
 * so it must look for the other's parts too. */
static void look_in_other_body(decoder *model, int layers)
{
    decoder_has_tensor(model, decoder_join(model, model->names.final_norm, "weight"));
    for (model->layer = 0; model->layer < layers; model->layer++)
        decoder_has_tensor(model, "weight");
    model->layer = IR_NO_LAYER;
}

static void choose_names(decoder *model, int layers)
{
    const tensor_names *own = &model->family->names;
    model->names = (tensor_names){
        .body = own->other_body,
        .embedding = own->embedding ? own->embedding : "embed_tokens.weight",
        .final_norm = own->final_norm ? own->final_norm : "norm",
        .head = own->head ? own->head : "lm_head.weight",
    };
    const char *other_embedding =
        own->other_embedding ? own->other_embedding : model->names.embedding;
    if (own->other_body)
        look_in_other_body(model, layers);
    if (own->other_body && decoder_has_tensor(model, other_embedding))
        model->names.embedding = other_embedding;
    else
        model->names.body = own->body ? own->body : "model.";
}

void decoder_build(decoder *model, int layers)
{
    enter_layer(model, IR_NO_LAYER);
    choose_names(model, layers);
    model->tables = load_token_tables(model);
    model->built_layers = layers;
    model->boundaries = decoder_allocate(model, (size_t)layers + 1, sizeof(ir_id));
    if (decoder_failed(model))
        return;
    ir_id x = ir_embed(model->graph, model->tables.embedding, model->embedding_factor);
    if (model->family->rope.theta > 0)
        model->angles = decoder_angles(model, model->family->rope, model->shape.head_size);
    if (model->family->spread && !decoder_failed(model))
        x = model->family->spread(model, x);
    for (int layer = 0; layer < layers && !decoder_failed(model); layer++) {
        enter_layer(model, layer);
        model->boundaries[layer] = x;
        x = model->family->layer(model, x);
    }
    model->boundaries[layers] = x;
    enter_layer(model, IR_NO_LAYER);
    build_head(model, x, model->tables.head);
}
