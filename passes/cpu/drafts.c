/* Chains of drafts on the CPU, and the operations that only draft models have. */
#include "passes/cpu/launch.h"

void cpu_lower_place_chains(lowering *lower)
{
    cpu_place_chains_arguments arguments = {.for_draft =
                                                lower->program->kind == PLAN_PROGRAM_DRAFT};
    module_launch *launch = CPU_LAUNCH(lower, "place_chains");
    CPU_READS(launch, page_tables, lower_buffer(PLAN_BUFFER_PAGE_TABLES));
    CPU_WRITES(launch, chains, lower_chains(lower));
    CPU_WRITES(launch, step, lower_buffer(PLAN_BUFFER_STEP));
}

void cpu_lower_accept(lowering *lower)
{
    cpu_accept_arguments arguments = {.vocabulary = (int)lower->module->model.vocabulary};
    module_launch *launch = CPU_LAUNCH(lower, "accept");
    CPU_WRITES(launch, chains, lower_chains(lower));
    CPU_WRITES(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_WRITES(launch, slots, lower_buffer(PLAN_BUFFER_SLOTS));
    CPU_WRITES(launch, token_states, lower_buffer(PLAN_BUFFER_TOKEN_STATES));
    CPU_WRITES(launch, results, lower_buffer(PLAN_BUFFER_RESULTS));
    IR_FOR_EACH_OP (op, program_function(lower->module, lower->program))
        if (op->code == IR_RECUR)
            cpu_lower_commit(lower, op);
}

void cpu_lower_hidden_states(lowering *lower, const ir_op *op)
{
    cpu_recall_arguments arguments = {.width = lower_state(lower, op)->type.width,
                                      .cache_kind = lower_cache_kind(lower, op)};
    module_launch *launch = CPU_LAUNCH(lower, ir_opcode_name(op->code));
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, page_tables, lower_buffer(PLAN_BUFFER_PAGE_TABLES));
    CPU_READS(launch, input, lower_input(lower, op->inputs[0]));
    CPU_WRITES(launch, latest, lower_state_place(lower, op).rows);
    CPU_WRITES(launch, of_pages, lower_second_buffer(lower, op));
    CPU_WRITES(launch, output, lower_output(lower, op->outputs[0]));
}

void cpu_lower_pick(lowering *lower, const ir_op *op)
{
    cpu_pick_arguments arguments = {.width = lower_width(lower, op->inputs[0])};
    module_launch *launch = CPU_LAUNCH(lower, "pick");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, logits, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, tokens, lower_weight(op->stored_vectors[0]));
    CPU_WRITES(launch, chains, lower_chains(lower));
}
