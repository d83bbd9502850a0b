/* The attributes of the operations, and the meaning of their slots. What is too long for the list
 * in opcodes.h is defined here. */
#ifndef MOEC_IR_ATTRIBUTES_H
#define MOEC_IR_ATTRIBUTES_H

#include <stdbool.h>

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
 * With a `decay_floor`, which is negative, each element of a key has a decay logit of its own, and
 * its row of S is multiplied by exp(decay_floor * sigmoid(rate * logit)) instead.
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
    int grouped; /* x holds each key head's query, key and values together. */
    /* Fusion may add a gate z, and a norm over each `norm_size` columns. RECUR_DELTA then yields
     * norm(o) * silu(z), or norm(o) * sigmoid(z), and RECUR_STATE_SPACE norm(o * silu(z)). */
    int norm_size;
    float epsilon;
    int has_sigmoid_gate;
    float decay_floor;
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

/* For each value head. */
static inline int ir_recurrence_decays(const ir_recurrence *shape)
{
    return shape->decay_floor < 0 ? shape->key_size : 1;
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

/* What the operations of latent attention share. */
typedef struct {
    int rotated;
    int adjacent; /* Pairs turn as in IR_ROTATE_ADJACENT, and otherwise as in IR_ROTATE. */
    float epsilon;
    float scale;
} ir_latent;

/* The elements of an index key, an entry or their queries that know their position. */
typedef struct {
    int first;
    int rotated;
    int adjacent; /* As in ir_latent. */
} ir_turn;

/* A row that ends a block of its state's `stride` tokens makes that block's entry.
 *
 * Each column is pooled over the block's rows of x: by their mean, or by the softmax of the logits
 * plus ENTRY_POSITION_BIAS. If blocks overlap, x and the logits are twice as wide: the block gives
 * their second halves, and the block before it the first. The result is normed if there is an
 * ENTRY_NORM, and turned as at the block's first position. With a stride above 1, the other state
 * keeps the latest rows of x and the logits. */
typedef struct {
    ir_turn turn;
    int overlaps;
    float epsilon;
    float angle_factor; /* As in IR_POSITION. */
} ir_entry;

/* The vectors of IR_APPEND_ENTRY. Any may be NULL. */
enum {
    ENTRY_NORM,
    ENTRY_POSITION_BIAS, /* [stride, width of x] */
    ENTRY_FREQUENCIES,
};

/* A row may choose among the blocks of `size` tokens that leave at least `least_tail` tokens after
 * them, its own included. The tokens after the last of those blocks are its tail. At position 9,
 * with a size of 4, that is blocks 0 and 1 and a tail of 2; with a least tail of 3, it is block 0
 * and a tail of 6. */
typedef struct {
    int size;
    int least_tail;
} ir_blocks;

/* How an indexer chooses blocks, by the entries of its state.
 *
 * Each head of q is turned. A block has one entry, and scores the sum over the heads of
 * weight * max(q . entry, 0). Or else `by_head` each token has an entry, and each head makes a list
 * of its own, in which a block scores its highest q . entry. A list has the numbers of the best
 * blocks, or all of them and then -1. Their order, and the choice in a tie, are fixed on each
 * target. */
typedef struct {
    ir_turn turn;
    ir_blocks blocks;
    int by_head;
} ir_choice;

/* What the attentions to some of a sequence's keys share. */
typedef struct {
    float scale;
    ir_blocks blocks;
    int count;      /* The blocks in a list, or 0 without any. */
    int by_head;    /* Each key head has a list of its own, */
    int first_list; /* of which a rank's start at this one. */
    int rotated;    /* As in ir_latent. */
} ir_sparse;

/* Looks up rows of its matrix, and yields them side by side, times any scale that it has.
 *
 * The input has the row's last n tokens, the oldest first. Those before an earlier `end_token`
 * count as that token too. For each length from 2 to n, the hash is the exclusive or of the last so
 * many tokens, each times the multiplier for its distance. It gives `heads` rows: for each head,
 * the hash modulo that head's size, plus its offset. The vector has the bits of 64-bit integers:
 * the n multipliers, and then all heads' sizes and all their offsets. */
typedef struct {
    int heads;
    int end_token;
} ir_ngrams;

/* Manifold-constrained hyper-connections (mHC).
 *
 * STREAM_MATRIX times X over its root mean square gives logits, which are scaled and shifted by the
 * two halves of STREAM_TERMS. The first `count` become pre = sigmoid + epsilon. If there are more,
 * the next become post = 2 sigmoid, and the rest the matrix `mix`: a softmax by row plus epsilon,
 * whose columns, and then rows and columns in turn, are divided by their sums plus epsilon.
 *
 * Fusion may put IR_UPDATE_STREAMS before it, whose inputs it then takes, and whose result becomes
 * its second. */
typedef struct {
    int count;
    int iterations; /* The times that the columns are divided. */
    float norm_epsilon;
    float epsilon;
} ir_streams;

enum {
    STREAM_MATRIX,
    STREAM_TERMS,
    IR_MAX_STREAMS = 4, /* A warp holds pre, post and mix with a lane for each. */
};

static inline int ir_stream_weights(int count)
{
    return count * (count + 2);
}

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
    ir_entry entry;
    ir_choice choice;
    ir_sparse sparse;
    ir_ngrams ngrams;
    ir_streams streams;
    struct {
        int taps;
        int dilation;
        float fill;
    } look_back; /* Also IR_SUM_TAPS. */
    struct {
        int top_k;
    } pin;
    struct {
        float epsilon;
    } norm; /* Also IR_LAYER_NORM. */
    struct {
        int head_size;
        float epsilon;
    } head_norm; /* Also IR_GROUP_NORM. */
    struct {
        int head_size;
        int rotated;
        int backwards;
    } rotate; /* Also IR_ROTATE_ADJACENT, IR_ROTATE_FIRST and IR_ROTATE_LAST. */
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
    struct {
        int whole_width;
        int first;
    } slice;
} ir_attributes;

#endif
