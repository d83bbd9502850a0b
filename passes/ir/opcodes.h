/* The operations: what each computes. opcodes.c has a row for each, from which the verifier,
 * the printer, sharding and the plain lowerings take all that they need. */
#ifndef MOEC_IR_OPCODES_H
#define MOEC_IR_OPCODES_H

#include <stddef.h>

#include "passes/ir/attributes.h"
#include "passes/ir/types.h"
#include "passes/ir/weights.h"

typedef enum {
    /* What model families write. */
    IR_EMBED,           /* factor * the token's row of the matrix. */
    IR_TOKEN,           /* The row's token, as one number. */
    IR_POSITION,        /* factor * (cos, sin) of position * vector[j]. */
    IR_NORM,            /* (x): vector * x / sqrt(mean(x * x) + epsilon) */
    IR_HEAD_NORM,       /* (x): the same for each head by itself. The vector is as wide as one. */
    IR_GROUP_NORM,      /* (x): the same with a vector that is as wide as x. */
    IR_LAYER_NORM,      /* (x): IR_NORM of x minus its mean, plus the second vector. */
    IR_PERMUTE,         /* (x): element j is x[vector[j]]. */
    IR_LINEAR,          /* (x): matrix * x + its bias */
    IR_ROTATE,          /* (x, angles): turns elements j and j + head_size / 2 of each head. */
    IR_ROTATE_ADJACENT, /* (x, angles): turns elements 2j and 2j + 1. */
    IR_ROTATE_FIRST,    /* (x, angles): as IR_ROTATE within each head's first `rotated` elements. */
    IR_ROTATE_LAST,     /* (x, angles): as IR_ROTATE_ADJACENT within each head's last elements. */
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
    IR_GROUP_LINEAR, /* (x): the same without angles, for large matrices in any format. */
    /* (x, angles if any): turns x's last `rotated` elements, norms the others, and writes all to
     * its state. Fusion may add a third input, whose norm by the second vector it then yields. */
    IR_APPEND_LATENT,
    /* (q): as IR_ATTEND. A latent is every head's key, and without its rotated end also the value.
     */
    IR_ATTEND_LATENT,
    IR_APPEND_ENTRY, /* (x, logits if any): see ir_entry. */
    IR_CHOOSE_KEYS,  /* (q, angles if any, weights if any): see ir_choice. */
    /* (q, the result of IR_CHOOSE_KEYS): IR_ATTEND and IR_ATTEND_LATENT for only the tokens of the
     * chosen blocks and of the tail. */
    IR_ATTEND_CHOSEN,
    IR_ATTEND_CHOSEN_LATENTS,
    /* (q, the result of IR_CHOOSE_KEYS if any): an entry is every head's key and value. One softmax
     * covers the sinks, the window of its state, and all or the chosen entries of another. */
    IR_ATTEND_ENTRIES,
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
    /* (logits, token): minus infinity, but for the experts in the token's row of the vector. */
    IR_PIN_EXPERTS,
    /* (x): the rows of x at `taps` positions that lie `dilation` apart, side by side. The last is
     * the row's own, and before position 0 each element is `fill`. */
    IR_LOOK_BACK,
    IR_SUM_TAPS, /* (x): SiLU of the sum of the `taps` parts of vector * x. */
    IR_NGRAMS,   /* (tokens): see ir_ngrams. */

    /* For a residual X that is `count` streams side by side. */
    IR_REPEAT,         /* (x): each stream is x. */
    IR_WEIGH_STREAMS,  /* (X): see ir_streams. */
    IR_JOIN_STREAMS,   /* (X, weights if any): the sum of pre[i] X[i], or else their mean. */
    IR_UPDATE_STREAMS, /* (X, y, weights): stream j is post[j] y + the sum of mix[i, j] X[i]. */
    IR_GATE_STREAMS,   /* (X, logits): the sum over the streams of X * sigmoid(logits). */
    IR_INJECT,         /* (X, y, logits): stream i is X[i] + 2 sigmoid(logits[i]) y. */
    /* (keys, queries, y): stream i is y * sigmoid(sign(g) * sqrt(max(|g|, 1e-6))), where g is
     * keys[i] . queries[i] over the root of their width. */
    IR_GATE_BY_MATCH,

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
    IR_SLICE,   /* (x): a run of its columns. */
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
    SHARD_RECURRENT, /* By key heads, if its input is grouped by them. */
    SHARD_LINEAR,    /* Its matrix is cut by rows or by columns. */
    SHARD_TABLE,     /* Its matrix is cut by the rows that it looks up. */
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
    const ir_state *other_state;
} ir_widths;

typedef bool ir_width_check(const ir_widths *widths);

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
    ir_state_kind other_state; /* This one may be absent. */
    ir_attribute attributes[IR_MAX_ATTRIBUTES];
    ir_width_check *widths_agree;
    ir_sharding_rule sharding;
    ir_row_kernel row_kernel;
    bool has_optional_vectors;
    bool only_reads_state;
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
