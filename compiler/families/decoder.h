/* What decoder-only transformers share. A family supplies its defaults and its layer.
 *
 * A failure is kept in the config's reader. After one, these functions do nothing and yield IR_NONE
 * or NULL, so a family's code need not check. */
#ifndef MOEC_FAMILIES_DECODER_H
#define MOEC_FAMILIES_DECODER_H

#include "compiler/checkpoint/config.h"
#include "compiler/families/rope.h"
#include "compiler/formats/load.h"
#include "passes/ir/build.h"

enum {
    DECODER_MAX_LAYERS = 1024,
    DECODER_MAX_WIDTH = 1 << 18,
    DECODER_MAX_HEADS = 1024,
    DECODER_MAX_HEAD_SIZE = 1024,
    DECODER_MAX_BLOCK = 1024, /* Of tokens that are pooled or chosen together. */
    DECODER_MAX_EXPERTS = 4096,
    DECODER_MAX_VOCABULARY = 1 << 22,
    DECODER_MAX_CONTEXT = 1 << 30,
};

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
    bool tied; /* Whether the head is the embedding. */
} decoder_shape;

/* Where the tensors are. NULL stands for the usual name, which the comments give. */
typedef struct {
    const char *body;       /* "model.": all but the head start with it, and then "layers.N.". */
    const char *other_body; /* It counts instead if the checkpoint has its embedding there. */
    const char *embedding;  /* "embed_tokens.weight", */
    const char *final_norm; /* and "norm", within the body. */
    const char *head;       /* "lm_head.weight" */
    const char *other_embedding; /* The same as `embedding`: its name within `other_body`. */
} tensor_names;

typedef struct decoder decoder;

/* A family's head for multi-token prediction (MTP), whose tensors start with "mtp.". */
typedef struct {
    const char *count_key; /* Of the config. It is more than 0 if the checkpoint should have one. */
    /* A tensor of each of its modules and layers, then NULL. The first shows that it is there. */
    const char *const *tensors;
    /* Yields the normed hidden state that follows `hidden` and the token that is `embedded`. */
    ir_id (*build)(decoder *model, ir_id embedded, ir_id hidden);
    /* Its tensors are instead those of a layer after the last, to which `tensors` are relative. */
    bool is_further_layer;
} mtp_head;

/* A row of the table of families. */
typedef struct {
    const char *model_type;
    const char *architecture;
    decoder_shape defaults;
    rope_defaults rope; /* Without a theta, the layers make what angles they need. */
    ir_id (*layer)(decoder *model, ir_id x);
    void (*read_settings)(decoder *model); /* May be NULL. It may change the shape. */
    const char *section; /* Of the config, where the text model is part of a larger one. */
    tensor_names names;
    float norm_offset; /* It is added to the weight of each norm. */
    /* Patterns of keys that do not change what the text model computes, each before a space. */
    const char *ignored_keys;
    const mtp_head *mtp; /* May be NULL. */
    bool ignores_head_dim;
    /* These two are for a residual of several streams. The first makes it of the embedding, and the
     * second takes the place of decoder_final_norm. */
    ir_id (*spread)(decoder *model, ir_id embedded);
    ir_id (*finish)(decoder *model, ir_id streams);
} model_family;

extern const model_family deepseek_v3_family;
extern const model_family deepseek_v32_family;
extern const model_family deepseek_v4_family;
extern const model_family gemma4_family;
extern const model_family gemma4_text_family;
extern const model_family glm4_moe_lite_family;
extern const model_family glm5_next_family;
extern const model_family glm_moe_dsa_family;
extern const model_family gpt_oss_family;
extern const model_family granite_moe_family;
extern const model_family kimi_k2_family;
extern const model_family kimi_k25_family;
extern const model_family llama_family;
extern const model_family llama4_family;
extern const model_family llama4_text_family;
extern const model_family minimax_m2_family;
extern const model_family minimax_m3_family;
extern const model_family mixtral_family;
extern const model_family nemotron_h_family;
extern const model_family qwen2_family;
extern const model_family qwen3_family;
extern const model_family qwen3_moe_family;
extern const model_family qwen3_next_family;
extern const model_family qwen3_5_family;
extern const model_family qwen3_5_text_family;
extern const model_family qwen3_5_moe_family;
extern const model_family qwen3_5_moe_text_family;
extern const model_family qwen4_family;
extern const model_family qwen4_text_family;

typedef struct {
    const ir_matrix *embedding;
    const ir_matrix *head;
} token_tables;

struct decoder {
    const model_family *family;
    config_view config;
    matrix_loader loader;
    ir_graph *graph;
    moec_bytes *notices;
    decoder_shape shape;
    tensor_names names; /* None is NULL. */
    bool has_tensor_shares;
    float embedding_factor;
    float logit_factor;
    float logit_limit; /* Of a soft cap, or 0. */
    int layer;         /* The one being built, or IR_NO_LAYER. */
    ir_id angles;
    ir_id other_angles; /* For a family with two kinds of attention. */
    ir_id chosen_keys;  /* Of the latest indexer. */
    ir_id token;        /* For a family whose layers depend on it. */
    float angle_factor; /* By which a rotation also scales. */
    /* These count the attentions so far: with a window, with FP8, and with the checkpoint's scales.
     */
    struct {
        int windows;
        int narrowed;
        int scaled;
    } caches;
    /* A draft model builds on these. Boundary b is the residual after b of the built layers. */
    token_tables tables;
    const ir_vector *final_norm;
    ir_id *boundaries;
    int built_layers;
    bool is_draft;
};

void decoder_read_shape(decoder *model);
/* The embedding, the first `layers` layers and the head. */
void decoder_build(decoder *model, int layers);
/* These two follow decoder_build, and say in the notices what precision was given up. The first
 * rounds the wider matrices to so many bits, or leaves them with 0. */
void decoder_quantise(decoder *model, int dense_bits, int expert_bits);
void decoder_finish_caches(decoder *model);
/* Rounds one function's wider matrices, apart from routers, without a notice. */
void decoder_narrow(decoder *model, const ir_function *function, int bits);
bool decoder_failed(const decoder *model);
/* Keeps the result of a call that was given decoder_error. */
void decoder_keep(decoder *model, moec_status status);
moec_error *decoder_error(const decoder *model);
/* Zeros that live as long as the graph, or NULL. */
void *decoder_allocate(decoder *model, size_t count, size_t size);

/* A norm's weight is its tensor plus the family's offset, times `factor`. The random range is that
 * of the sum. */
typedef struct {
    float random_low;
    float random_high;
    float factor;
} norm_wish;

#define USUAL_NORM ((norm_wish){0.9F, 1.1F, 1})

/* The norm before the head, and what its weight is like. */
ir_id decoder_final_norm(decoder *model, ir_id x);
norm_wish decoder_final_wish(const decoder *model);

ir_id decoder_angles(decoder *model, rope_defaults defaults, int head_size);
/* For a head's first or last elements, which the config counts under `key`. */
ir_id decoder_partial_angles(decoder *model, rope_defaults defaults, const char *key, int usually);
/* How many elements of a head these angles turn. */
int decoder_rotated_size(const decoder *model, ir_id angles);

/* The names that these take are relative to the layer, or outside one to the body. */
const char *decoder_full_name(decoder *model, const char *name, const char *suffix);
const ir_matrix *decoder_matrix(decoder *model, matrix_request request);
bool decoder_has_tensor(decoder *model, const char *name);
/* NULL unless the checkpoint's files hold it. */
const tensor *decoder_find_tensor(decoder *model, const char *name);
/* One of two halves: every other row if `alternate`, and otherwise a run of rows. */
const ir_matrix *decoder_half(decoder *model, const ir_matrix *whole, int half, bool alternate);
/* Some rows of a matrix, and the same as a linear of x. `part` joins the matrix's name. */
const ir_matrix *decoder_rows(decoder *model, const ir_matrix *whole, row_runs runs,
                              const char *part);
ir_id decoder_linear_of_rows(decoder *model, ir_id x, const ir_matrix *whole, row_runs runs,
                             const char *part);
/* One row for each of `tokens`, under its full name. */
const ir_matrix *decoder_token_table(decoder *model, const char *name, int tokens,
                                     matrix_role role);
/* A tensor's elements, or NULL. */
float *decoder_floats(decoder *model, tensor_request request);
int64_t *decoder_integers(decoder *model, tensor_request request);
const ir_vector *decoder_flattened(decoder *model, tensor_request request);
/* Zeros for the caller to fill in, or NULL. */
const ir_vector *decoder_new_vector(decoder *model, const char *name, int size, float **out_values);
const ir_vector *decoder_vector(decoder *model, const char *name, int size, float random_low,
                                float random_high);
/* `size` times `value`, from no tensor. */
const ir_vector *decoder_constant_vector(decoder *model, const char *name, int size, float value);
/* "first.second", which lives as long as the graph. */
const char *decoder_join(decoder *model, const char *first, const char *second);
/* These take a module's name, without ".weight". */
const ir_vector *decoder_norm_weight(decoder *model, const char *module, int size, norm_wish wish);
ir_id decoder_norm(decoder *model, ir_id x, const char *module);
/* Random weights lie near `random_weight`. */
ir_id decoder_head_norm(decoder *model, ir_id x, const char *module, int head_size,
                        float random_weight);
const ir_matrix *decoder_module(decoder *model, const char *module, bool has_bias,
                                matrix_request request);
ir_id decoder_linear(decoder *model, ir_id x, const char *module, int rows, bool has_bias,
                     float random_gain);
ir_id decoder_router(decoder *model, ir_id x, const char *module, int experts, bool has_bias);
/* A linear of a bottleneck. The request names tensors, and needs no columns. */
ir_id decoder_from_low_rank(decoder *model, ir_id x, matrix_request request);

/* The random gain of a matrix whose result is added to the residual. */
float decoder_branch_gain(const decoder *model);

/* Which of `choices`, which NULL ends, the list under `key` has for this layer. */
int decoder_layer_choice(decoder *model, const char *key, const char *const *choices, int usually);
/* This layer's entry in a list of whole numbers. */
int decoder_layer_number(decoder *model, config_view config, const char *key, int usually);
/* Whether mlp_layer_types, or else `usually`, gives this layer a dense block. */
bool decoder_layer_is_dense(decoder *model, bool usually);
/* Whether layer_types, or else `usually`, gives this layer the type `local` and not full
 * attention. */
bool decoder_layer_is_local(decoder *model, const char *local, bool usually);
bool decoder_layer_slides(decoder *model, bool usually);
/* This layer's window, or 0, by Qwen's keys. Unless `every_layer`, max_window_layers counts. */
int decoder_qwen_window(decoder *model, bool every_layer);
/* Refuses any other text under the key. */
void decoder_require(decoder *model, const char *key, const char *text);
/* Refuses a flag that differs from `value`. */
void decoder_require_flag(decoder *model, config_view config, const char *key, bool value);
void decoder_require_silu(decoder *model);
/* Whether Qwen's keys give this layer a dense block in the place of experts. */
bool decoder_qwen_layer_is_dense(const decoder *model);

typedef struct {
    bool has_bias;
    bool lacks_output_bias; /* Then has_bias is for q, k and v alone. */
    bool has_head_norms;
    float scale; /* 0 for one over the root of the head size. */
    int window;
    bool chunked;
    const ir_vector *sinks;
    ir_id chosen; /* As in ir_attention. */
} attention_settings;

typedef struct {
    ir_id q;
    ir_id k;
    ir_id v;
} attention_inputs;

/* For a family whose caches --kv fp8 does not cover. `what` is what its layers do. */
void decoder_refuse_fp8_cache(decoder *model, const char *what);
/* As ir_attend, with the type of cache that the user has asked for. */
ir_id decoder_attend_to_cache(decoder *model, attention_inputs inputs, ir_attention attention);

/* Each yields x + block(norm(x)). */
ir_id decoder_attention(decoder *model, ir_id x, attention_settings settings);
ir_id decoder_feed_forward(decoder *model, ir_id x, bool has_bias);

/* Rotates the queries and keys, and goes on with decoder_attend. */
ir_id decoder_rotate_and_attend(decoder *model, ir_id x, attention_inputs inputs,
                                attention_settings settings);

/* The two ends of decoder_attention, for a family with steps of its own between them. */
attention_inputs decoder_project(decoder *model, ir_id x, attention_settings settings);
/* The first of them without its norm. */
attention_inputs decoder_project_normed(decoder *model, ir_id normed, attention_settings settings);
ir_id decoder_attend(decoder *model, ir_id x, attention_inputs inputs, attention_settings settings);

/* down(glu(gate(normed), up(normed))), with no gate for a squared ReLU. */
ir_id decoder_gated(decoder *model, ir_id normed, const char *module, int width, bool has_bias,
                    ir_glu glu);

typedef struct {
    const char *gate;
    const char *up;
    const char *down;
} gated_names;

/* The same for a module whose three linears have other names. */
ir_id decoder_gated_named(decoder *model, ir_id normed, const char *module, gated_names names,
                          int width, bool has_bias, ir_glu glu);
/* These three yield IR_NONE after a failure. The first is ir_apply. */
ir_id decoder_apply(decoder *model, ir_op op);
ir_id decoder_add(decoder *model, ir_id a, ir_id b);
ir_id decoder_side_by_side(decoder *model, ir_id a, ir_id b);

typedef struct {
    const char *embedding_norm;
    const char *hidden_norm;
    const char *projection;
} mtp_modules;

/* What an MTP head's first layer reads: both inputs normed, side by side, and projected. */
ir_id decoder_mtp_input(decoder *model, ir_id embedded, ir_id hidden, mtp_modules modules);

/* SiLU with both inputs cut off at the config's swiglu_limit. */
ir_glu decoder_limited_silu(decoder *model);

/* x + down(silu(gate(normed)) * up(normed)) */
ir_id decoder_add_gated(decoder *model, ir_id x, ir_id normed, const char *module, int width,
                        bool has_bias);

#endif
