/* What the patterns share. They rewrite a copy of the operations in place, in which an operation
 * keeps its index for as long as it writes the same first result. */
#ifndef MOEC_FUSION_PATTERNS_H
#define MOEC_FUSION_PATTERNS_H

#include "passes/cuda/fusion/fusion.h"

typedef struct {
    ir_graph *graph;
    const ir_function *plain;
    fusion_wishes wishes;
    ir_op *ops;
    ir_function fused; /* Only its values, until the patterns are done. */
} fusion;

/* The code of an operation that has become part of another. */
#define IR_ABSORBED IR_OPCODES

static inline void absorb(ir_op *op)
{
    if (op)
        *op = (ir_op){IR_ABSORBED};
}

static inline ir_op *fusion_writer(const fusion *self, ir_id value)
{
    return &self->ops[self->plain->values.items[value].writer];
}

/* The writer of `value` if it is a `code` and only one operation reads the value, or else NULL. */
static inline ir_op *private_writer(const fusion *self, ir_id value, ir_opcode code)
{
    ir_op *writer = ir_only_reader(self->plain, value) ? fusion_writer(self, value) : NULL;
    return writer && writer->code == code ? writer : NULL;
}

/* Whether two linears, either of which may be NULL, can be stored and multiplied as one. */
static inline bool can_be_joined(const ir_op *first, const ir_op *second)
{
    return first && second && first->inputs[0] == second->inputs[0] &&
           first->matrices[0]->format == second->matrices[0]->format;
}

/* Moves an operation down to its only reader, whose result it now yields. */
static inline void take_over(ir_op *reader, ir_op *op)
{
    op->outputs[0] = reader->outputs[0];
    *reader = *op;
    absorb(op);
}

/* The only reader of the operation's result if that is a `code`, or else NULL. */
static inline ir_op *private_reader(const fusion *self, const ir_op *op, ir_opcode code)
{
    const ir_op *plain = ir_only_reader(self->plain, op->outputs[0]);
    ir_op *reader = plain ? &self->ops[plain - self->plain->ops.items] : NULL;
    return reader && reader->code == code ? reader : NULL;
}

/* Gives the results of an operation with several matrices their common pitch. */
void lay_results_side_by_side(fusion *self, const ir_op *op);

/* Each takes the operation that ends its pattern. */
void fuse_heads(fusion *self, ir_op *attend);
void fuse_gated_attention(fusion *self, ir_op *gate);
void fuse_recurrence(fusion *self, ir_op *recur);  /* This one starts its pattern. */
void fuse_query_norm(fusion *self, ir_op *append); /* So does this one. */
void fuse_shared_expert(fusion *self, ir_op *add);
void fuse_normed_branch(fusion *self, ir_op *add);
void fuse_stream_update(fusion *self, ir_op *weigh);
void fuse_glu(fusion *self, ir_op *glu);
void fuse_select(fusion *self, ir_op *linear);
void fuse_residual(fusion *self, ir_op *add);
/* For a norm whose readers can all finish it. */
void fuse_norm(fusion *self, ir_op *norm);
/* Joins later linears to this one. `needs_own_rows` says which values cannot have a pitch. */
void fuse_linears(fusion *self, ir_op *first, const bool *needs_own_rows);

#endif
