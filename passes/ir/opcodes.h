/* The operations: what each computes, and its attributes. opcodes.c has a row for each, from which
 * the verifier, the printer, sharding and the plain lowerings take all that they need. */
#ifndef MOEC_IR_OPCODES_H
#define MOEC_IR_OPCODES_H

#include <stddef.h>

#include "passes/ir/types.h"
#include "passes/ir/weights.h"

typedef enum {
    /* What model families write. */
    IR_EMBED,           /* factor * the token's row of the matrix. */
    IR_POSITION,        /* factor * (cos, sin) of position * vector[j]. */
    IR_NORM,            /* (x): vector * x / sqrt(mean(x * x) + epsilon) */
    IR_HEAD_NORM,       /* (x): the same for each head by itself. The vector is as wide as one. */
    IR_GROUP_NORM,      /* (x): the same with a vector that is as wide as x. */
    IR_PERMUTE,         /* (x): element j is x[vector[j]]. */
    IR_LINEAR,          /* (x): matrix * x + its bias */
    IR_ROTATE,          /* (x, angles): turns elements j and j + head_size / 2 of each head. */
    IR_ROTATE_ADJACENT, /* (x, angles): turns elements 2j and 2j + 1. */
    IR_ROTATE_FIRST,    /* (x, angles): as IR_ROTATE within each head's first `rotated` elements. */
    IR_HADAMARD,        /* (x): each head times the orthonormal Hadamard matrix of Sylvester. */
    IR_TEMPER,          /* (x): x * (1 + factor * ln(1 + floor((position + 1) / period))) */
    IR_APPEND,          /* (k, v): writes them to its state. */
    /* (q): reads its state. The vector, if any, holds a sink for each head. Fusion may add a second
     * input, which gates the result as in IR_GATE. */
    IR_ATTEND,
    /* (x, angles if any): each head of x times its own matrix, as if that were an expert's. With
     * angles, each head ends in `rotated` more elements, which are turned and follow its product.
     */
    IR_HEAD_LINEAR,
    /* (x, angles): turns x's last `rotated` elements, norms the others, and writes all to its
     * state. Fusion may add a third input, whose norm by the second vector it then yields. */
    IR_APPEND_LATENT,
    /* (q, the result of IR_CHOOSE_KEYS if any): as IR_ATTEND. A latent is every head's key, and
     * without its rotated end also the value.
     */
    IR_ATTEND_LATENT,
    /* (x, angles): x's LayerNorm, by a weight and a bias, with its first `rotated` elements turned.
     * It goes to its state as the token's index key. */
    IR_APPEND_INDEX,
    /* (q, weights, angles): turns each head of q likewise. A token then scores the sum over the
     * heads of weight * max(q . index key, 0). Yields the positions of the best, as many as it is
     * wide, or else all and then -1. Their order, and the choice in a tie, are fixed on each
     * target. */
    IR_CHOOSE_KEYS,
    IR_RECUR,        /* (x, decay logits, strength logits if any): see ir_recurrence. */
    IR_ADD,          /* (a, b) */
    IR_MULTIPLY,     /* (x): factor * x */
    IR_SOFT_CAP,     /* (x): limit * tanh(x / limit) */
    IR_GATE,         /* (x, logits): x * sigmoid(logits) */
    IR_GATE_ROWS,    /* (x, logit): the same with one logit for each row. */
    IR_GLU,          /* (gate, up): these three are the activations of ir_glu. */
    IR_GELU_GLU,     /* (gate, up) */
    IR_SQUARED_RELU, /* (x) */
    /* (x, router logits, a batch if any): the weighted sum of down(glu(gate(x), up(x))) over the
     * experts that the routing rule chooses. Its vectors are those of the rule. Fusion may add a
     * shared expert: three more matrices, and as a fourth input any gate of IR_GATE_ROWS. */
    IR_EXPERTS,
    IR_CARRY,  /* (x): leaves it in its state. */
    IR_SELECT, /* The head's rows of its state. */
    IR_SAMPLE, /* (logits) */

    /* What draft models add to those. */
    IR_TAKE, /* All rows of what the body has carried. */
    IR_JOIN, /* (a, b): side by side. */
    /* (x if any): the hidden state of the position before each row's. That is the row before it in
     * x if the step has one, and otherwise it is in its state. Before position 0 it is zeros. */
    IR_RECALL,
    IR_REMEMBER, /* (x): leaves it in its state, as the hidden state of each row's position. */
    /* (logits): guesses the token that IR_SAMPLE will draw. The vector, if any, has the token that
     * each logit stands for. */
    IR_PICK,

    /* What sharding adds. */
    IR_ALL_REDUCE, /* (x): the sum over the tensor shares. */
    IR_ALL_GATHER, /* (x): the tensor shares' columns side by side, cut to the result's width. */
    /* (x, router logits): the same two for all replicas' live rows, and their batch. */
    IR_DISPATCH,
    IR_RETURN,  /* (x, batch): this replica's rows of x, summed over the replicas. */
    IR_SEND,    /* (x): to the next stage. */
    IR_RECEIVE, /* From the stage before. */

    /* What fusion makes, besides the epilogues of ir_op. */
    IR_QKV, /* (x, angles): three linears, IR_ROTATE on q and k, and the append. Yields q. */
    IR_QKV_PRODUCTS, /* (x): only the three linears, and perhaps a fourth, yielded apart. */
    /* (products, angles if any): what q, k and v have of head norms, rotation, tempering and
     * IR_HADAMARD, and the append. Yields q. Its vectors are none, and then the norms of q, k and
     * v. */
    IR_FINISH_HEADS,
    /* The same and then IR_ATTEND, whose sinks are the first vector and whose gate is the third
     * input. */
    IR_FINISH_AND_ATTEND,
    IR_LINEAR_GLU, /* (x): an activation of two linears. */
    IR_LINEARS,    /* (x): several linears, whose results are columns of one product. */
    /* (x, a, b if any): factor * (x + norm(a)), or with b factor * (x + norm(norm(a) + norm(b))).
     * Beside the norm of its epilogue it may start two more. */
    IR_ADD_NORMED,
    IR_SELECT_LINEAR, /* IR_LINEAR of IR_SELECT. */

    IR_CONVERT, /* (x): the same numbers in another form. Only pass_assign_types adds it. */
    IR_OPCODES,
} ir_opcode;

typedef enum {
    /* g * sigmoid(alpha * g) * (u + up_offset), where g is the gate cut off at `limit`, and u is up
     * cut off at plus and minus `limit`. */
    ACTIVATION_SWISH,
    ACTIVATION_GELU,         /* gelu(gate) * up, in the approximation with tanh. */
    ACTIVATION_SQUARED_RELU, /* max(up, 0) squared. Where a gate is asked for, it is up again. */
} ir_activation;

typedef struct {
    float alpha;
    float limit;
    float up_offset;
    int activation; /* An ir_activation. */
} ir_glu;

#define IR_SILU_GLU ((ir_glu){.alpha = 1, .limit = __builtin_inff()})

static inline bool ir_is_silu(ir_glu glu)
{
    return glu.activation == ACTIVATION_SWISH && glu.alpha == 1 && glu.limit == __builtin_inff() &&
           glu.up_offset == 0;
}

typedef enum {
    SCORE_SOFTMAX,
    SCORE_SIGMOID,
    SCORE_ROOT_OF_SOFTPLUS,
} ir_score;

/* How router logits choose experts and weigh them.
 *
 * An expert's score, plus its entry of the bias if there is one, decides; the lower index wins a
 * tie. With groups, the experts are so many equal runs, each as good as the sum of its best two,
 * and only those of the `top_groups` best runs can be chosen. A weight is the score without the
 * bias, over the sum of the chosen scores if `normalised`, times `scale`, times the expert's own
 * scale if any. */
typedef struct {
    int top_k;
    int score; /* An ir_score. */
    int normalised;
    float scale;
    int groups;
    int top_groups;
    int weighs_input; /* The weight multiplies an expert's input, and not its result. */
} ir_routing_rule;

/* The vectors of IR_EXPERTS. Either may be NULL. */
enum {
    ROUTING_BIAS,
    ROUTING_EXPERT_SCALES,
};

/* The vectors of IR_ATTEND and of the operations that finish heads. */
enum {
    ATTENTION_SINKS,
    ATTENTION_QUERY_NORM,
    ATTENTION_KEY_NORM,
    ATTENTION_VALUE_NORM,
};

/* The inputs of IR_EXPERTS, and the matrices of its shared expert. */
enum {
    EXPERTS_BATCH = 2,
    EXPERTS_SHARED_GATE = 3,
    EXPERTS_SHARED_MATRICES = 3,
};

/* The vectors of IR_ADD_NORMED. Result 1 + i is the norm that has vector ADD_NORMED_STARTED + i. */
enum {
    ADD_NORMED_OUTER,
    ADD_NORMED_FIRST,
    ADD_NORMED_SECOND,
    ADD_NORMED_STARTED,
    ADD_NORMED_MOST_STARTED = 2,
};

typedef enum {
    RECUR_DELTA,       /* Gated DeltaNet. x holds all queries, then the keys, then the values. */
    RECUR_STATE_SPACE, /* Mamba-2. x holds the values (x), the keys (B), then the queries (C). */
} ir_recurrence_rule;

/* A linear attention with a state S of [key_size, value_size] for each value head, which starts at
 * zero. Each run of value heads shares a key head.
 *
 * Every column of x first passes a causal convolution of `taps` rows, and then SiLU. With
 * d = softplus(decay logit + the head's bias), a token then does
 *
 *   RECUR_DELTA        S *= exp(-rate * d);  S += k (v - S'k)' sigmoid(strength logit);  o = S'q
 *   RECUR_STATE_SPACE  S *= exp(-rate * d);  S += k v' d;  o = S'q + skip * v
 *
 * For RECUR_DELTA, k is scaled to a length of 1 and q to 1 / sqrt(key_size). A sequence's state is
 * its last `taps` rows of x, and then each head's S. */
typedef struct {
    int rule; /* An ir_recurrence_rule. */
    int key_heads;
    int value_heads;
    int key_size;
    int value_size;
    int taps;
    int grouped; /* For RECUR_DELTA: x holds each key head's query, key and values together. */
    /* Fusion may add a gate z, and a norm over each `norm_size` columns. RECUR_DELTA then yields
     * norm(o) * silu(z), and RECUR_STATE_SPACE norm(o * silu(z)). */
    int norm_size;
    float epsilon;
} ir_recurrence;

enum {
    RECUR_ROWS,
    RECUR_DECAY,
    RECUR_STRENGTH,
    RECUR_GATE,
};

/* The vectors of IR_RECUR. */
enum {
    RECUR_CONVOLUTION, /* [taps + 1, columns of x]: from the oldest row's, then the bias. */
    RECUR_HEAD_TERMS,  /* [RECUR_TERMS, value_heads]: each head's rate, bias and skip. */
    RECUR_NORM,
    RECUR_TERMS = 3,
};

static inline int ir_recurrence_columns(const ir_recurrence *shape)
{
    return 2 * shape->key_heads * shape->key_size + shape->value_heads * shape->value_size;
}

static inline int ir_recurrence_state_floats(const ir_recurrence *shape)
{
    return shape->taps * ir_recurrence_columns(shape) +
           shape->value_heads * shape->value_size * shape->key_size;
}

typedef struct {
    int period; /* In IR_FINISH_HEADS, 0 if there is no tempering. */
    float factor;
} ir_tempering;

/* What the operations of latent attention and its indexer share. */
typedef struct {
    int rotated;
    int adjacent; /* Pairs turn as in IR_ROTATE_ADJACENT, and otherwise as in IR_ROTATE. */
    float epsilon;
    float scale;
} ir_latent;

/* Each member is named after the opcodes that use it. Every field is an int or a float. */
typedef union {
    struct {
        float factor;
    } embed, position, multiply;
    struct {
        float limit;
    } soft_cap;
    struct {
        float epsilon;
        float factor;
    } add_normed;
    ir_recurrence recur;
    ir_latent latent;
    struct {
        float epsilon;
    } norm;
    struct {
        int head_size;
        float epsilon;
    } head_norm; /* Also IR_GROUP_NORM. */
    struct {
        int head_size;
        int rotated;
    } rotate; /* Also IR_ROTATE_ADJACENT and IR_ROTATE_FIRST. */
    struct {
        int head_size;
    } qkv; /* Also IR_QKV_PRODUCTS. */
    struct {
        int head_size; /* A power of two. */
    } hadamard;
    ir_tempering temper;
    struct {
        float scale;
        /* The operations that finish heads have these too. */
        float epsilon;
        int adjacent;
        ir_tempering temper;
        int hadamard;
    } attend;
    ir_glu glu; /* Also IR_LINEAR_GLU. */
    struct {
        ir_routing_rule rule;
        ir_glu glu;
        int moe_layer; /* How many IR_EXPERTS come before it in the whole model. */
        int shared;    /* The shared expert is as wide as so many routed ones, and runs as those. */
    } experts;
    struct {
        int moe_layer;
    } returned;
    struct {
        int first_width;
    } join;
} ir_attributes;

typedef enum {
    ATTRIBUTE_INTEGER,
    ATTRIBUTE_FLOAT,
} ir_attribute_kind;

typedef struct {
    const char *name;
    size_t offset; /* Within ir_attributes. */
    ir_attribute_kind kind;
    const char *const *choices; /* If not NULL, the integer's values have these names. */
} ir_attribute;

/* What tensor parallelism may do with an operation. */
typedef enum {
    SHARD_NEVER,     /* It needs whole rows. */
    SHARD_BY_COLUMN, /* Any run of its inputs' columns gives those of its result. */
    SHARD_BY_HEAD,   /* The same for whole heads, whose size is its first attribute. */
    SHARD_AS_SUM,    /* By column, and it may also take parts of a sum. */
    SHARD_ATTENTION, /* By the heads of its state. */
    SHARD_LATENT,    /* By heads, with the whole state on every rank. */
    SHARD_LINEAR,    /* Its matrix is cut by rows or by columns. */
    SHARD_TABLE,     /* Its matrix is cut by tokens. */
    SHARD_EXPERTS,
} ir_sharding_rule;

/* A row kernel needs no lowering of its own. On each target it is the kernel that has the opcode's
 * name, and it takes, in this order: the step or the count of live rows, the inputs, the state, the
 * vectors, the result, the result's width and the attributes. */
typedef enum {
    NO_ROW_KERNEL,
    ROW_KERNEL_BY_COLUMN, /* Several CUDA blocks may share a row. */
    ROW_KERNEL_BY_ROW,    /* Each of them would read all of it. */
} ir_row_kernel;

enum {
    IR_MAX_OPERANDS = 6, /* Of each of inputs, outputs, matrices and vectors. */
    IR_MAX_MATRICES = IR_MAX_OPERANDS,
    IR_MAX_ATTRIBUTES = 14,
};

/* An operation as a row's check sees it. The width of what is absent is 0. */
typedef struct {
    const ir_attributes *as;
    int inputs[IR_MAX_OPERANDS];
    int outputs[IR_MAX_OPERANDS];
    int vectors[IR_MAX_OPERANDS];
    const ir_matrix *const *matrices;
    const ir_state *state;
} ir_widths;

typedef struct {
    const char *name;
    /* The forms that its CUDA kernel can take and yield; 0 ends each list. */
    ir_forms inputs[IR_MAX_OPERANDS];
    ir_forms outputs[IR_MAX_OPERANDS];
    int optional_inputs; /* Each of these counts the last ones, which may be absent. */
    int optional_outputs;
    int matrices;
    int optional_matrices;
    int vectors;
    ir_state_kind state;
    ir_attribute attributes[IR_MAX_ATTRIBUTES];
    bool (*widths_agree)(const ir_widths *widths);
    ir_sharding_rule sharding;
    ir_row_kernel row_kernel;
    bool has_optional_vectors;
    bool reads_step;     /* It needs more of the step than the count of live rows. */
    bool is_of_the_head; /* If it reads the step: it is part of the head, and not of a body. */
    /* Which parts of an epilogue its CUDA kernels can take on. */
    bool adds_residual;
    bool starts_norm;
} ir_opcode_row;

extern const ir_opcode_row ir_opcodes[IR_OPCODES];

static inline const char *ir_opcode_name(ir_opcode code)
{
    return ir_opcodes[code].name;
}

#endif
