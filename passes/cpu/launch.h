/* What the CPU's lowerings share. */
#ifndef MOEC_PASSES_CPU_LAUNCH_H
#define MOEC_PASSES_CPU_LAUNCH_H

#include "passes/cpu/cpu.h"
#include "passes/lower/row_kernel.h"
#include "runtime/cpu/kernels/arguments.h"

/* These expect the kernel's arguments in a variable named `arguments`. */
#define CPU_LAUNCH(lower, name) lower_launch(lower, name, name, NULL, &arguments, sizeof arguments)
#define CPU_LAUNCH_PLAIN(lower, name)                                                              \
    lower_launch(lower, name, name, NULL, &arguments.plain, sizeof arguments.plain)
#define CPU_READS(launch, field, place)                                                            \
    launch_bind(launch, offsetof(__typeof__(arguments), field), place, ACCESS_READS)
#define CPU_WRITES(launch, field, place)                                                           \
    launch_bind(launch, offsetof(__typeof__(arguments), field), place, ACCESS_WRITES)

cpu_matrix cpu_matrix_of(const stored_weight *weight);
cpu_cache cpu_cache_of(const lowering *lower, const ir_op *op);
void cpu_launch_row_kernel(lowering *lower, ir_opcode code, const row_arguments *arguments);

/* recurrence.c. The second gives the states what the accepted drafts did. */
op_lowering cpu_lower_recurrence;
op_lowering cpu_lower_commit;

/* latents.c */
op_lowering cpu_lower_head_linear;
op_lowering cpu_lower_append_latent;
op_lowering cpu_lower_attend_latent;

/* sparse.c */
op_lowering cpu_lower_append_entry;
op_lowering cpu_lower_look_back;
op_lowering cpu_lower_choose_keys;
op_lowering cpu_lower_sparse_attention;

/* streams.c */
op_lowering cpu_lower_weigh_streams;
op_lowering cpu_lower_join_streams;

/* drafts.c */
op_lowering cpu_lower_hidden_states;
op_lowering cpu_lower_pick;

#endif
