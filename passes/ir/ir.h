/* A model as named functions that share weights and state.
 *
 * A function is a straight list of operations. A value belongs to one function, is written once,
 * and has a row for each token: in a body those of the step, and in the head those whose logits are
 * wanted. A pass never edits a list. It writes a new one, so what a function records about each
 * value's writer and readers is always true. */
#ifndef MOEC_IR_IR_H
#define MOEC_IR_IR_H

#include "passes/ir/list.h"
#include "passes/ir/opcodes.h"
#include "runtime/base/arena.h"
#include "runtime/base/bytes.h"

/* An index into a function's values, or into a graph's states. */
typedef int ir_id;

enum {
    IR_NONE = 0,
    IR_NO_LAYER = -1,
    IR_NO_OP = -1,
    IR_EPILOGUE = IR_MAX_OPERANDS, /* The slot after an operation's own operands. */
    IR_SLOTS,
    IR_MAX_FUNCTIONS = 12,
};

/* Fusion may give an operation an epilogue, in the slots IR_EPILOGUE. The input there is a
 * residual, which is added to the result. The vector there is the weight of a norm of that sum, and
 * the output there is the norm's IR_NORMED. */
typedef struct {
    ir_opcode code;
    ir_id inputs[IR_SLOTS];
    ir_id outputs[IR_SLOTS];
    const ir_matrix *matrices[IR_MAX_MATRICES]; /* q, k, v or gate, up, down where it has three. */
    const ir_vector *vectors[IR_SLOTS];
    ir_id state;
    ir_id other_state;
    ir_attributes as;
    int layer;
    /* From pass_lay_out_weights. */
    const struct stored_weight *stored_matrices[IR_MAX_MATRICES];
    const struct stored_weight *stored_vectors[IR_SLOTS];
} ir_op;

typedef struct {
    ir_type type;
    /* Indices of operations, or IR_NO_OP. */
    int writer;
    int last_reader;
    int reader_count;
} ir_value;

typedef enum {
    IR_BODY,  /* The layers. */
    IR_HEAD,  /* Logits and sampling. */
    IR_CHECK, /* A body without its later layers, for `moerun verify`. */
    IR_DRAFT, /* One run of a draft model, from the hidden state before a row to the token after. */
    /* The same for a body's rows, from their true hidden states, and only for the keys that it
     * leaves. */
    IR_FOLLOW,
} ir_role;

static inline bool ir_is_draft_role(ir_role role)
{
    return role == IR_DRAFT || role == IR_FOLLOW;
}

typedef struct {
    const char *name;
    ir_role role;
    LIST(ir_op) ops;
    LIST(ir_value) values;
} ir_function;

/* Start from {0}. Matrices, vectors and their names belong in `arena`. When memory runs out, the
 * functions below yield IR_NONE or do nothing, and ir_verify reports it. */
typedef struct {
    moec_arena arena;
    ir_function functions[IR_MAX_FUNCTIONS];
    int function_count;
    LIST(ir_state) states;
    bool has_device_types; /* Each value has a form that the CUDA kernels around it take. */
    bool lacks_memory;
    /* For the builder of build.h. */
    int layer;
    int moe_layers;
} ir_graph;

#define IR_FOR_EACH_OP(op, function)                                                               \
    for (ir_op * (op) = (function)->ops.items;                                                     \
         (size_t)((op) - (function)->ops.items) < (function)->ops.count; (op)++)

void ir_free(ir_graph *graph);
void ir_free_function(ir_function *function);
/* The copy borrows the matrices and vectors. */
void ir_copy(const ir_graph *graph, ir_graph *out_copy);

ir_id ir_new_state(ir_graph *graph, ir_state state);
ir_id ir_new_value(ir_graph *graph, ir_function *function, ir_type type);
void ir_append(ir_graph *graph, ir_function *function, ir_op op);
/* Appends an operation whose first result is a new value of this type. */
ir_id ir_append_yielding(ir_graph *graph, ir_function *function, ir_op op, ir_type type);
/* A function with the name, the role and the values of `model`, and no operations yet. */
ir_function ir_blank_function(ir_graph *graph, const ir_function *model);

/* The index of the first function with that role, or -1. */
int ir_find_function(const ir_graph *graph, ir_role role);
/* Whether it is an IR_CARRY whose rows a draft model takes. */
bool ir_feeds_draft(const ir_graph *graph, const ir_op *op);
/* IR_NONE has a width of 0. */
ir_type ir_type_of(const ir_function *function, ir_id value);
void ir_set_type(ir_function *function, ir_id value, ir_type type);
/* NULL if there is none. */
const ir_op *ir_writer(const ir_function *function, ir_id value);
/* NULL unless the value is read exactly once. */
const ir_op *ir_only_reader(const ir_function *function, ir_id value);

static inline int ir_width(const ir_function *function, ir_id value)
{
    return ir_type_of(function, value).width;
}

static inline const ir_state *ir_state_of(const ir_graph *graph, const ir_op *op)
{
    return op->state == IR_NONE ? NULL : &graph->states.items[op->state];
}

static inline const ir_state *ir_other_state_of(const ir_graph *graph, const ir_op *op)
{
    return op->other_state == IR_NONE ? NULL : &graph->states.items[op->other_state];
}

/* Whether it reads only some rows of its matrix, and multiplies none. */
static inline bool ir_looks_up(const ir_op *op)
{
    return ir_opcodes[op->code].sharding == SHARD_TABLE;
}

static inline bool ir_changes_state(const ir_op *op)
{
    return op->state != IR_NONE && !ir_opcodes[op->code].only_reads_state;
}

/* The experts that an IR_EXPERTS chooses from, on whichever rank they are. */
static inline int ir_routed_experts(const ir_op *op)
{
    return ir_whole_matrix(op->matrices[0])->experts;
}

/* Of an IR_ATTEND or an IR_FINISH_AND_ATTEND. */
static inline int ir_attention_gate_slot(const ir_op *op)
{
    return op->code == IR_ATTEND ? 1 : 2;
}

/* The rows that a matrix takes up among those that it is joined with. */
static inline int ir_joined_rows(const ir_matrix *matrix)
{
    return (matrix->rows + IR_JOINING_ROWS - 1) / IR_JOINING_ROWS * IR_JOINING_ROWS;
}

/* The products that an IR_EXPERTS makes for each token, those of its shared expert included. */
static inline int ir_pairs_per_token(const ir_op *op)
{
    return op->as.experts.rule.top_k + op->as.experts.shared;
}

/* The experts whose weights this rank has, likewise. */
static inline int ir_stored_experts(const ir_op *op)
{
    return op->matrices[0]->experts + op->as.experts.shared;
}

/* The slot of the operation's result that is an IR_NORMED by its own work, or -1. */
int ir_started_norm(const ir_function *function, const ir_op *op);
/* Whether it has a launch of its own although fusion can make it part of another. */
bool ir_is_unfused(const ir_function *function, const ir_op *op);

/* The forms that the operation's CUDA kernel takes or yields in a slot: those of its opcode,
 * narrowed by its epilogue and its state. */
ir_forms ir_input_forms(const ir_graph *graph, const ir_function *function, const ir_op *op,
                        int slot);
ir_forms ir_output_forms(const ir_function *function, const ir_op *op, int slot);

/* An attribute's four bytes. */
const void *ir_attribute_of(const ir_op *op, const ir_attribute *attribute);

void ir_print(const ir_graph *graph, moec_bytes *out_text);

/* Checks each operation against its opcode's row. */
MOEC_MUST_USE moec_status ir_verify(const ir_graph *graph, moec_error *err);

#endif
