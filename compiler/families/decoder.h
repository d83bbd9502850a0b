/* What decoder-only transformers share. A family supplies its defaults and its layer.
 *
 * A failure is kept in the config's reader. After one, these functions do nothing and yield IR_NONE
 * or NULL, so a family's code need not check. */
#ifndef MOEC_FAMILIES_DECODER_H
#define MOEC_FAMILIES_DECODER_H

#include "compiler/families/config.h"
#include "compiler/families/rope.h"
#include "compiler/formats/load.h"

enum {
    DECODER_MAX_LAYERS = 1024,
    DECODER_MAX_WIDTH = 1 << 18,
    DECODER_MAX_HEADS = 1024,
    DECODER_MAX_HEAD_SIZE = 1024,
    DECODER_MAX_EXPERTS = 4096,
    DECODER_MAX_VOCABULARY = 1 << 22,
    DECODER_MAX_CONTEXT = 1 << 30,
};

#define DECODER_LAYER_PREFIX "model.layers."

typedef struct {
    int layers;
    int vocabulary;
    int hidden;
    int intermediate;
    int heads;
    int kv_heads;  /* As a default, 0 means `heads`. */
    int head_size; /* As a default, 0 means hidden / heads. */
    int max_context;
    double epsilon;
} decoder_shape;

typedef struct decoder decoder;

/* A row of the table of families. */
typedef struct {
    const char *model_type;
    const char *architecture;
    decoder_shape defaults;
    rope_defaults rope;
    ir_id (*layer)(decoder *model, ir_id x);
} model_family;

extern const model_family gpt_oss_family;
extern const model_family llama_family;

struct decoder {
    const model_family *family;
    config_view config;
    matrix_loader loader;
    ir_graph *graph;
    moec_bytes *notices;
    decoder_shape shape;
    int layer; /* The one being built, or IR_NO_LAYER. */
    ir_id angles;
};

void decoder_read_shape(decoder *model);
/* The embedding, the first `layers` layers and the head. */
void decoder_build(decoder *model, int layers);
bool decoder_failed(const decoder *model);

/* In a layer, the names that these take are relative to the layer. */
const ir_matrix *decoder_matrix(decoder *model, matrix_request request);
const ir_matrix *decoder_alternate_rows(decoder *model, const ir_matrix *whole, int first,
                                        const char *name);
const ir_vector *decoder_vector(decoder *model, const char *name, int size, float random_low,
                                float random_high);
/* These take a module's name, without ".weight". */
ir_id decoder_norm(decoder *model, ir_id x, const char *module);
ir_id decoder_linear(decoder *model, ir_id x, const char *module, int rows, bool has_bias,
                     float random_gain);

/* The random gain of a matrix whose result is added to the residual. */
float decoder_branch_gain(const decoder *model);

/* Whether layer_types, or else `usually`, gives this layer a sliding window. */
bool decoder_layer_slides(decoder *model, bool usually);
void decoder_require_silu(decoder *model);

typedef struct {
    bool has_bias;
    int window;
    const ir_vector *sinks;
} attention_settings;

/* Each yields x + block(norm(x)). */
ir_id decoder_attention(decoder *model, ir_id x, attention_settings settings);
ir_id decoder_feed_forward(decoder *model, ir_id x, bool has_bias);

#endif
