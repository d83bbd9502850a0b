/* What a lowering uses to turn one program's operations into launches.
 *
 * Failures are sticky: after one, calls do nothing harmful and pass_lower reports it. */
#ifndef MOEC_LOWER_LOWERING_H
#define MOEC_LOWER_LOWERING_H

#include "passes/ir/module.h"
#include "passes/lower/overrides.h"

/* Where a value lies, once it has been placed. */
typedef struct {
    operand rows;
    operand squares; /* Of an IR_NORMED. */
    operand routing; /* Of an IR_BATCH: the record of the experts that its rows choose. */
    bool is_rounded; /* Of IR_HEAD_PRODUCTS: they are as EPILOGUE_ROUNDED leaves them. */
    int splits; /* Of IR_HEAD_PRODUCTS: unless it is 0, a token has so many rows, to be added up. */
    /* Of a router's first result: the cleared sums of router_sums.cuh, and whether they are used.
     */
    operand sums;
    bool is_summed;
} placed_value;

typedef struct {
    moec_module *module;
    module_program *program;
    const ir_function *function;
    placed_value *values;
    /* The rows that the current operation works on: the program's, or those of a batch. */
    int rows;
    /* A step whose first word counts the live ones. In the head it has no other word. */
    operand step;
    operand routing;
    int draft_routing_pitch; /* It is 0 unless the current operation is a draft model's experts. */
    override_list overrides;
    tuning_site site; /* These two are the current operation's. */
    int tile_variant;
    bool hands_over_early;     /* The current operation's small launches do. */
    bool serves_only_the_head; /* The current operation does (passes/cuda/last_layer.h). */
    moec_status status;
    moec_error *err;
    module_launch discarded; /* Stands in for launches after a failure. */
} lowering;

typedef void op_lowering(lowering *lower, const ir_op *op);

#define lower_fail(lower, code, ...)                                                               \
    ((lower)->status != MOEC_OK                                                                    \
         ? (void)0                                                                                 \
         : (void)((lower)->status = moec_fail((lower)->err, (code), __VA_ARGS__)))

ir_type lower_type(const lowering *lower, ir_id value);
int lower_width(const lowering *lower, ir_id value);

/* Places a result in scratch, unless it is carried or sampled and so has a buffer already. These
 * two give no operand for IR_NONE. */
operand lower_output(lowering *lower, ir_id value);
operand lower_input(const lowering *lower, ir_id value);
operand lower_temporary(lowering *lower, const char *name, uint64_t bytes);

/* The start of one of the buffers with a fixed role. */
operand lower_buffer(plan_buffer_role role);
operand lower_state_places(void);
/* The module must have one. */
operand lower_buffer_with_role(const lowering *lower, plan_buffer_role role);
operand lower_chains(const lowering *lower);
/* No operand when `weight` is NULL. */
operand lower_weight(const stored_weight *weight);
operand lower_offset(operand base, uint64_t bytes);
/* `count` 32-bit counters that are zero before and after each launch. */
operand lower_counters(lowering *lower, uint64_t count);

/* The operation's state. The order within a page of keys and values is the target's own. */
const ir_state *lower_state(const lowering *lower, const ir_op *op);
placed_value lower_state_place(const lowering *lower, const ir_op *op);
/* The second buffer of hidden states or of a recurrent state. */
operand lower_second_buffer(const lowering *lower, const ir_op *op);
/* An operation's other state, which is a cache. Without one it is all zeros. */
typedef struct {
    operand pages;
    int kind;
} placed_cache;
placed_cache lower_other_cache(const lowering *lower, const ir_op *op);
int lower_cache_kind(const lowering *lower, const ir_op *op);

/* Where row 0's experts of a layer go within `record`. Rows are lower_routing_pitch words apart.
 * A draft model's go to a temporary. */
operand lower_routing_record(const lowering *lower, operand record, int moe_layer);
int lower_routing_pitch(const lowering *lower);

/* The bytes of one expert, or of a whole dense matrix. */
uint64_t stored_expert_bytes(const stored_weight *weight);
plan_traffic lower_expert_traffic(const ir_op *op, uint64_t expert_bytes);
plan_traffic lower_cache_traffic(const lowering *lower, const ir_op *op);
/* What an attention to some keys reads, and the most tokens that its `cache_bytes` count for. */
plan_traffic lower_sparse_traffic(const lowering *lower, const ir_op *op, uint32_t *out_most_keys);
/* A recurrent state's matrices are read and written. Its recent inputs are read, but for one. */
plan_traffic lower_state_traffic(const lowering *lower, const ir_op *op);

/* Adds a launch with these argument bytes. Kernels with the same symbol and source are one kernel.
 * The result is never NULL, and is valid until the next launch is added. */
module_launch *lower_launch(lowering *lower, const char *name, const char *symbol,
                            const char *source, const void *arguments, size_t argument_bytes);
module_launch *lower_collective(lowering *lower, plan_launch_kind kind,
                                const plan_collective *collective);
/* Makes the eight bytes at `argument_offset` the address of `place`. */
void launch_bind(module_launch *launch, size_t argument_offset, operand place,
                 operand_access access);

#endif
