/* Finds the values that tensor parallelism can cut by columns.
 *
 * Values belong to one group if an operation that works column by column, or head by head, links
 * them. A group is cut if only linears lead into it and out of it: the first are then cut by rows
 * and the last by columns, and nothing between them needs another rank. So the gate, the up and
 * their activation are a group, and so are an attention's queries, keys, values and result. The
 * residual is one too, but a norm reads it, so it stays whole.
 *
 * A norm may lead into an attention's group too. Every rank then computes all of it and takes its
 * own heads, which costs about as much as a collective for the sum of squares would. */
#ifndef MOEC_SHARDING_COLUMN_GROUPS_H
#define MOEC_SHARDING_COLUMN_GROUPS_H

#include "passes/ir/ir.h"
#include "passes/sharding/shares.h"

typedef struct {
    ir_id leader; /* A value that is nearer to the one that stands for the group, or itself. */
    /* The others hold only for the value that stands for the group. */
    bool is_cut;
    int block;         /* A cut must lie at a multiple of this. */
    ir_id cache;       /* The state of the attention or the recurrence within the group, if any, */
    head_shape heads;  /* and its heads, or the runs of them that must stay together. */
    bool sizes_differ; /* Then every value has all those heads, each in a size of its own. */
    bool may_stay_whole; /* Where its heads are too few for the ranks, the split still works. */
} column_group;

/* An entry for each value, which the caller frees. NULL when memory runs out. */
column_group *column_groups_find(const ir_graph *graph, const ir_function *function);
/* The group of IR_NONE is never cut. */
column_group *column_group_of(column_group *groups, ir_id value);

bool column_group_is_cut(const column_group *group, int ranks);

/* A rank's columns of a value of this width, in a group that is cut. */
share column_group_share(const column_group *group, int width, int ranks, int index);

#endif
