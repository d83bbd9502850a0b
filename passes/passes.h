/* The passes, in the order in which they run. */
#ifndef MOEC_PASSES_PASSES_H
#define MOEC_PASSES_PASSES_H

#include "passes/ir/module.h"

typedef moec_status module_pass(moec_module *module, moec_error *err);

/* Leaves: the whole model's sizes, and a cache kind for each different window. */
module_pass pass_measure;
uint32_t model_cache_kind(const plan_model *model, const ir_state *cache);

/* Keeps one rank's share of the model, and adds the collectives. Refuses a split that cannot work.
 * Needs: a measured graph as a family wrote it. Leaves: one that later passes take as any other. */
module_pass pass_shard;

/* Decides the step shapes. Leaves: an empty program for each, which names its function. */
module_pass pass_bucket;

/* Adds what it takes to verify drafts, unless the plan cannot, and to run any draft model.
 * Needs: the bodies' programs. Leaves: those programs, and the estimates of plan_drafting. */
module_pass pass_add_drafting;

/* Joins operations that one CUDA kernel can do together. Any graph is right without it.
 * Needs: programs. Leaves: a function for each kind of program, in the place of each body. */
module_pass pass_fuse;

/* Drops the operations of an IR_FOLLOW that lead to no key. This comes after fusion, which must
 * join the same matrices there as in the IR_DRAFT. */
module_pass pass_prune;

/* Gives each value a form that its CUDA kernels take, and converts where they differ. The CPU takes
 * the floats that families write.
 * Needs: the final operations. Leaves: a graph with device types. */
module_pass pass_assign_types;

/* Needs: programs. Leaves: a choice for each MoE layer and body. */
module_pass pass_choose_backends;

/* Needs: the final types. Leaves: each operation's stored weights, with their offsets. */
module_pass pass_lay_out_weights;

/* Needs: stored weights. Leaves: on CUDA, a list of those that a load may keep on the host. */
module_pass pass_list_movables;

/* Leaves: the plan's buffers with their roles, and each state's buffer. */
module_pass pass_declare_buffers;

/* Gives a large BF16 head a sketch (templates/sampling/sketch_layout.h).
 * Needs: stored weights and buffers. Leaves: its buffer and programs, if it is worth having. */
module_pass pass_sketch_head;

/* Needs: all of the above. Leaves: launches, whose scratch is still temporaries. */
module_pass pass_lower;

/* Places temporaries so that two that are live together never overlap, and keeps a launch from
 * overlapping one that writes what it reads early.
 * Needs: launches. Leaves: only buffer operands, and each program's scratch size. */
module_pass pass_assign_memory;

/* Appends the graph and whatever the passes have decided so far. */
void module_print(const moec_module *module, moec_bytes *out_text);
/* Tuning files hold these names too, so they must not change. */
const char *program_kind_name(plan_program_kind kind);

/* After the passes: two ranks of one stage must have put what they exchange at equal offsets. That
 * follows from their equal dataflow, but were it otherwise, NCCL would sum the wrong numbers. */
MOEC_MUST_USE moec_status check_exchanges(const moec_module *first, const moec_module *second,
                                          moec_error *err);

#endif
