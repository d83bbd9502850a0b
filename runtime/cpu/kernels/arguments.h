/* The CPU kernels and their arguments. This is part of the plan format: the kernel NAME takes a
 * cpu_NAME_arguments, in which each pointer is eight bytes that a relocation fills in.
 *
 * Those of the row kernels stand beside their kernels.
 *
 * Values are f32 [rows, width]. `rows` points at a count of live rows in the step buffer. */
#ifndef MOEC_KERNELS_ARGUMENTS_H
#define MOEC_KERNELS_ARGUMENTS_H

#include "runtime/cpu/vector/panel.h"
#include "runtime/plan/chains.h"
#include "runtime/plan/state_places.h"

#define CPU_KERNELS(ROW)                                                                           \
    ROW(embed)                                                                                     \
    ROW(scale)                                                                                     \
    ROW(position)                                                                                  \
    ROW(linear)                                                                                    \
    ROW(append)                                                                                    \
    ROW(attend)                                                                                    \
    ROW(append_fp8)                                                                                \
    ROW(attend_fp8)                                                                                \
    ROW(head_linear)                                                                               \
    ROW(append_latent)                                                                             \
    ROW(attend_latent)                                                                             \
    ROW(append_entry)                                                                              \
    ROW(choose_keys)                                                                               \
    ROW(attend_listed)                                                                             \
    ROW(look_back)                                                                                 \
    ROW(token)                                                                                     \
    ROW(hash_ngrams)                                                                               \
    ROW(look_up)                                                                                   \
    ROW(weigh_streams)                                                                             \
    ROW(convolve)                                                                                  \
    ROW(recur)                                                                                     \
    ROW(route)                                                                                     \
    ROW(route_by_rule)                                                                             \
    ROW(group)                                                                                     \
    ROW(expert_linear)                                                                             \
    ROW(weigh)                                                                                     \
    ROW(combine)                                                                                   \
    ROW(select)                                                                                    \
    ROW(sample)                                                                                    \
    ROW(place_chains)                                                                              \
    ROW(accept)                                                                                    \
    ROW(keep_drafts)                                                                               \
    ROW(commit_inputs)                                                                             \
    ROW(commit_states)                                                                             \
    ROW(recall)                                                                                    \
    ROW(remember)                                                                                  \
    ROW(pick)                                                                                      \
    ROW(probe)

_Static_assert(sizeof(void *) == 8, "relocations are eight bytes");

enum {
    CPU_MAX_ARGUMENT_BYTES = 144,
    CPU_BLOCK_INPUTS = 64, /* Inputs that share one pass over a matrix. */
};

typedef struct {
    const uint8_t *panels;
    int format; /* A panel_format. */
    int rows;
    int columns;
    int group; /* As panel_bytes takes it. */
} cpu_matrix;

/* A routing value is cpu_choice [rows, top_k], and an index into it is a pair. */
typedef struct {
    int expert;
    float weight;
} cpu_choice;

/* At most CPU_BLOCK_INPUTS consecutive entries of a list of pairs, all with the same expert. */
typedef struct {
    int expert;
    int first;
    int count;
} cpu_block;

/* bf16 [pages, kv_heads], each keys [head_size, PAGE_TOKENS] and then values [PAGE_TOKENS,
 * head_size]. Both then read like BF16 panels. For the two FP8 kernels the elements are E4M3. */
typedef struct {
    uint8_t *pages;
    int kind;
    int kv_heads;
    int head_size;
    int skips_first; /* As in ir_state (passes/ir/types.h). */
} cpu_cache;

typedef struct {
    const step_header *step;
    const step_slot *slots;
    cpu_matrix table; /* BF16. */
    float *output;
} cpu_embed_arguments;

typedef struct {
    const step_header *step;
    const step_slot *slots;
    float *output;
} cpu_token_arguments;

typedef struct {
    const int *rows;
    float *values; /* Multiplied in place. */
    int width;
    float factor;
} cpu_scale_arguments;

typedef struct {
    const step_header *step;
    const float *frequencies;
    float *angles; /* [rows, width, 2]: cosine, sine. */
    int width;
    float factor;
} cpu_position_arguments;

typedef struct {
    const int *rows;
    const float *input;
    cpu_matrix matrix;
    float *output;
} cpu_linear_arguments;

typedef struct {
    const step_header *step;
    const float *keys;
    const float *values;
    cpu_cache cache;
} cpu_append_arguments;

typedef struct {
    const step_header *step;
    const int *page_tables;
    const float *queries;
    const float *sinks; /* May be NULL. */
    cpu_cache cache;
    float *output;
    int heads;
    int window;
    float scale;
    int chunked; /* Whether the window starts at a multiple of its size. */
} cpu_attend_arguments;

/* A key or a value is its code times its scale. */
typedef struct {
    float keys;
    float values;
} cpu_cache_scales;

typedef struct {
    cpu_append_arguments plain;
    cpu_cache_scales scales;
} cpu_append_fp8_arguments;

typedef struct {
    cpu_attend_arguments plain;
    cpu_cache_scales scales;
} cpu_attend_fp8_arguments;

/* The last `size` elements of a latent, or of each head. */
typedef struct {
    const float *angles; /* [rows, size / 2] of a cosine and a sine. NULL with a size of 0. */
    int size;
    int adjacent;
} cpu_rotated_end;

typedef struct {
    cpu_linear_arguments linear; /* The matrix has an expert for each head. */
    cpu_rotated_end end;
    int heads;
    int unused;
} cpu_head_linear_arguments;

/* A cache of latents has one head, and only its keys. */
typedef struct {
    const step_header *step;
    const float *x;
    const float *weight;
    cpu_rotated_end end;
    cpu_cache cache;
    float epsilon;
    int unused;
} cpu_append_latent_arguments;

typedef struct {
    cpu_attend_arguments plain;
    int value_size; /* A value is the start of its key. */
    int unused;
} cpu_attend_latent_arguments;

/* [pages, PAGE_TOKENS / stride rounded up, width]. Elements are BF16, or f32 for `look_back`. */
typedef struct {
    uint8_t *pages;
    int kind;
    int width;
    int stride;
    int skips_first;
} cpu_entries;

/* These two are ir_turn and ir_blocks of passes/ir/attributes.h. */
typedef struct {
    int first;
    int rotated;
    int adjacent;
} cpu_turn;

typedef struct {
    int size;
    int least_tail;
} cpu_blocks;

typedef struct {
    const step_header *step;
    const int *page_tables;
    const float *x;
    const float *logits; /* These four may be NULL. */
    const float *norm;
    const float *position_bias;
    const float *frequencies;
    cpu_entries entries;
    cpu_entries history; /* It has no pages if an entry needs no earlier row. */
    cpu_turn turn;
    int overlaps;
    float epsilon;
    float angle_factor;
} cpu_append_entry_arguments;

typedef struct {
    const step_header *step;
    const int *page_tables;
    const float *queries;
    const float *angles; /* These two may be NULL. */
    const float *weights;
    cpu_entries entries;
    float *turned; /* Room for the queries. */
    float *scores; /* Room for those of the chosen. */
    float *chosen; /* [rows, lists, count] */
    cpu_turn turn;
    cpu_blocks blocks;
    int by_head;
    int heads;
    int count;
} cpu_choose_keys_arguments;

/* How a cache has each token's key. */
typedef enum {
    CPU_KEYS_AND_VALUES,
    CPU_LATENTS,
    CPU_ENTRIES, /* A row sees a window of these, and a block is a pooled entry. */
} cpu_key_layout;

typedef struct {
    const step_header *step;
    const int *page_tables;
    const float *queries;
    const float *chosen; /* NULL for all blocks. */
    const float *sinks;  /* May be NULL. */
    cpu_cache tokens;
    cpu_entries pooled;
    float *output;
    int layout; /* A cpu_key_layout. */
    int heads;
    int value_size;
    int window;
    cpu_blocks blocks;
    int count;
    int by_head;
    float scale;
    int reserved;
} cpu_attend_listed_arguments;

typedef struct {
    const step_header *step;
    const int *page_tables;
    const float *x;
    cpu_entries history;
    float *output;
    int taps;
    int dilation;
    float fill;
    int reserved;
} cpu_look_back_arguments;

/* This and the next are the two halves of an ir_ngrams. */
typedef struct {
    const int *rows;
    const float *tokens;
    const uint64_t *terms;
    int *table_rows; /* [rows, length - 1, heads] */
    int length;
    int heads;
    int end_token;
    int reserved;
} cpu_hash_ngrams_arguments;

typedef struct {
    const int *rows;
    const int *table_rows; /* [rows, heads] */
    const uint8_t *table;
    float *output;
    int heads;
    int columns;
    int row_bytes;
    int is_fp8;
} cpu_look_up_arguments;

/* Follows an ir_streams. */
typedef struct {
    const int *rows;
    const float *streams;
    const float *matrix; /* [weights, width] */
    const float *terms;
    float *output;
    int width;
    int weights;
    int count;
    int iterations;
    float norm_epsilon;
    float epsilon;
} cpu_weigh_streams_arguments;

/* A state is the last `taps` input rows, that of position p in row p % taps, and then for each
 * value head [key_size, value_size]. */
typedef struct {
    const state_places *places;
    float *all;
    int floats; /* In each state. */
    int reserved;
} cpu_states;

/* This and the next are the two halves of an ir_recurrence (passes/ir/attributes.h). */
typedef struct {
    const step_header *step;
    cpu_states states;
    const float *input;
    const float *weights; /* [taps + 1, width] */
    float *output;
    int width;
    int taps;
} cpu_convolve_arguments;

typedef struct {
    const step_header *step;
    cpu_states states;
    const float *input;
    const float *decay_logits;
    const float *strength_logits; /* With them it follows the delta rule, and without Mamba-2's. */
    const float *head_terms;
    float *output;
    int key_heads;
    int value_heads;
    int key_size;
    int value_size;
    int grouped;
    float decay_floor;
} cpu_recur_arguments;

/* Those two leave a state as it is after a chain's first row. These take it on through the drafts
 * that stand, from inputs that `keep_drafts` has copied, and have no output. */
typedef cpu_convolve_arguments cpu_commit_inputs_arguments;
typedef cpu_recur_arguments cpu_commit_states_arguments;

typedef struct {
    const step_header *step;
    const float *input;
    float *output;
    int width;
    int reserved;
} cpu_keep_drafts_arguments;

typedef enum {
    CPU_SOFTMAX_OF_CHOSEN,
    CPU_SOFTMAX_OF_ALL,
    CPU_SIGMOID,
} cpu_weighting;

/* Only older plans use this kernel. */
typedef struct {
    const int *rows;
    const float *logits;
    cpu_choice *choices;
    int *record; /* Row r's experts also go to record + r * record_stride. */
    int experts;
    int top_k;
    int record_stride;
    int weighting; /* A cpu_weighting. */
} cpu_route_arguments;

typedef enum {
    CPU_SCORE_SOFTMAX,
    CPU_SCORE_SIGMOID,
    CPU_SCORE_ROOT_OF_SOFTPLUS,
} cpu_score;

/* Follows an ir_routing_rule (passes/ir/attributes.h). */
typedef struct {
    const int *rows;
    const float *logits;
    const float *bias; /* These two may be NULL. */
    const float *expert_scales;
    float *workspace; /* [rows, 3, experts] */
    cpu_choice *choices;
    int *record; /* As in cpu_route_arguments. */
    int experts;
    int top_k;
    int record_stride;
    int score; /* A cpu_score. */
    int normalised;
    float scale;
    int groups;
    int top_groups;
} cpu_route_by_rule_arguments;

/* Sorts the pairs by expert. */
typedef struct {
    const int *rows;
    const cpu_choice *choices;
    int *pairs;        /* [rows * top_k] */
    cpu_block *blocks; /* [rows * top_k / CPU_BLOCK_INPUTS + experts + 1]; an empty one ends it. */
    int *cursors;      /* [experts], only for this kernel. */
    int experts;
    int top_k;
} cpu_group_arguments;

/* Output row `pair` is its expert's matrix times input row pair / pairs_per_input. */
typedef struct {
    const int *pairs;
    const cpu_block *blocks;
    const float *input;
    cpu_matrix matrix;
    float *output;
    int pairs_per_input;
    int reserved;
} cpu_expert_linear_arguments;

/* Moves the weights from the experts' results to their inputs. */
typedef struct {
    const int *rows;
    const cpu_choice *choices;
    const float *input;
    float *output;            /* [rows, top_k, width]: the input times each weight. */
    cpu_choice *unit_choices; /* The same experts with weights of 1. */
    int width;
    int top_k;
} cpu_weigh_arguments;

typedef struct {
    const int *rows;
    const cpu_choice *choices;
    const float *input; /* [rows, top_k, width] */
    float *output;
    int width;
    int top_k;
} cpu_combine_arguments;

typedef struct {
    const step_header *step;
    const float *input;
    float *output;
    int width;
    int reserved;
} cpu_select_arguments;

typedef struct {
    const step_header *step;
    const float *logits;
    step_slot *slots;
    uint32_t *token_states;
    step_result *results;
    float *workspace; /* [head rows, 2, vocabulary] */
    int vocabulary;
    int reserved;
    const step_masks *masks;
} cpu_sample_arguments;

typedef struct {
    step_chains *chains;
    const int *page_tables;
    step_header *step;
    int for_draft; /* It places the draft model's next run, and not the whole chains. */
    int reserved;
} cpu_place_chains_arguments;

typedef struct {
    step_chains *chains;
    step_header *step;
    step_slot *slots;
    uint32_t *token_states;
    step_result *results;
    int vocabulary;
    int reserved;
} cpu_accept_arguments;

/* The state of position p is in row p % CHAIN_MAX_ROWS of its slot's latest ones. */
typedef struct {
    const step_header *step;
    const int *page_tables;
    const float *input; /* For `recall` it may be NULL. */
    float *latest;      /* [slots, CHAIN_MAX_ROWS, width] */
    float *of_pages;    /* [pages, width] */
    float *output;      /* Only `recall` has one. */
    int width;
    int cache_kind;
} cpu_recall_arguments;

typedef cpu_recall_arguments cpu_remember_arguments;

typedef struct {
    const step_header *step;
    const float *logits;
    const float *tokens; /* [width], or NULL if logit i is that of token i. */
    step_chains *chains;
    int width;
    int reserved;
} cpu_pick_arguments;

typedef struct {
    const uint8_t *data;
    uint64_t bytes;
} cpu_probe_arguments;

#endif
