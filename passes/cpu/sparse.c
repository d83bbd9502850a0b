/* Entries, indexers and attention to some keys, on the CPU. */
#include "passes/cpu/launch.h"

static cpu_entries entries_of(const lowering *lower, ir_id state)
{
    if (state == IR_NONE)
        return (cpu_entries){0};
    const ir_op holder = {.state = state};
    const ir_state *cache = lower_state(lower, &holder);
    return (cpu_entries){.kind = lower_cache_kind(lower, &holder),
                         .width = cache->type.width,
                         .stride = cache->stride,
                         .skips_first = cache->skips_first};
}

static cpu_turn turn_of(ir_turn turn)
{
    return (cpu_turn){turn.first, turn.rotated, turn.adjacent};
}

static cpu_blocks blocks_of(ir_blocks blocks)
{
    return (cpu_blocks){blocks.size, blocks.least_tail};
}

void cpu_lower_append_entry(lowering *lower, const ir_op *op)
{
    const ir_entry *entry = &op->as.entry;
    cpu_append_entry_arguments arguments = {
        .entries = entries_of(lower, op->state),
        .history = entries_of(lower, op->other_state),
        .turn = turn_of(entry->turn),
        .overlaps = entry->overlaps,
        .epsilon = entry->epsilon,
        .angle_factor = entry->angle_factor,
    };
    module_launch *launch = CPU_LAUNCH(lower, "append_entry");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, page_tables, lower_buffer(PLAN_BUFFER_PAGE_TABLES));
    CPU_READS(launch, x, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, logits, lower_input(lower, op->inputs[1]));
    CPU_READS(launch, norm, lower_weight(op->stored_vectors[ENTRY_NORM]));
    CPU_READS(launch, position_bias, lower_weight(op->stored_vectors[ENTRY_POSITION_BIAS]));
    CPU_READS(launch, frequencies, lower_weight(op->stored_vectors[ENTRY_FREQUENCIES]));
    CPU_WRITES(launch, entries.pages, lower_state_place(lower, op).rows);
    CPU_WRITES(launch, history.pages, lower_other_cache(lower, op).pages);
}

void cpu_lower_look_back(lowering *lower, const ir_op *op)
{
    cpu_look_back_arguments arguments = {.history = entries_of(lower, op->state),
                                         .taps = op->as.look_back.taps,
                                         .dilation = op->as.look_back.dilation,
                                         .fill = op->as.look_back.fill};
    module_launch *launch = CPU_LAUNCH(lower, "look_back");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, page_tables, lower_buffer(PLAN_BUFFER_PAGE_TABLES));
    CPU_READS(launch, x, lower_input(lower, op->inputs[0]));
    CPU_WRITES(launch, history.pages, lower_state_place(lower, op).rows);
    CPU_WRITES(launch, output, lower_output(lower, op->outputs[0]));
}

void cpu_lower_choose_keys(lowering *lower, const ir_op *op)
{
    const ir_choice *choice = &op->as.choice;
    int query_width = lower_width(lower, op->inputs[0]);
    int all_lists = lower_width(lower, op->outputs[0]);
    int heads = query_width / lower_state(lower, op)->type.width;
    cpu_choose_keys_arguments arguments = {
        .entries = entries_of(lower, op->state),
        .turn = turn_of(choice->turn),
        .blocks = blocks_of(choice->blocks),
        .by_head = choice->by_head,
        .heads = heads,
        .count = choice->by_head ? all_lists / heads : all_lists,
    };
    uint64_t column_bytes = (uint64_t)lower->rows * sizeof(float);
    module_launch *launch = CPU_LAUNCH(lower, "choose_keys");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, page_tables, lower_buffer(PLAN_BUFFER_PAGE_TABLES));
    CPU_READS(launch, queries, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, angles, lower_input(lower, op->inputs[1]));
    CPU_READS(launch, weights, lower_input(lower, op->inputs[2]));
    CPU_READS(launch, entries.pages, lower_state_place(lower, op).rows);
    CPU_WRITES(launch, turned, lower_temporary(lower, "queries", column_bytes * query_width));
    CPU_WRITES(launch, scores, lower_temporary(lower, "key_scores", column_bytes * all_lists));
    CPU_WRITES(launch, chosen, lower_output(lower, op->outputs[0]));
    launch->traffic = lower_cache_traffic(lower, op);
}

void cpu_lower_sparse_attention(lowering *lower, const ir_op *op)
{
    const ir_sparse *sparse = &op->as.sparse;
    const ir_state *cache = lower_state(lower, op);
    cpu_attend_listed_arguments arguments = {
        .tokens = cpu_cache_of(lower, op),
        .pooled = entries_of(lower, op->other_state),
        .layout = cache->kind == IR_ENTRIES   ? CPU_ENTRIES
                  : cache->kind == IR_LATENTS ? CPU_LATENTS
                                              : CPU_KEYS_AND_VALUES,
        .heads = lower_width(lower, op->inputs[0]) / cache->type.width,
        .value_size = cache->type.width - sparse->rotated,
        .window = cache->window,
        .blocks = blocks_of(sparse->blocks),
        .count = sparse->count,
        .by_head = sparse->by_head,
        .scale = sparse->scale,
    };
    module_launch *launch = CPU_LAUNCH(lower, "attend_listed");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, page_tables, lower_buffer(PLAN_BUFFER_PAGE_TABLES));
    CPU_READS(launch, queries, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, chosen, lower_input(lower, op->inputs[1]));
    CPU_READS(launch, sinks, lower_weight(op->stored_vectors[ATTENTION_SINKS]));
    CPU_READS(launch, tokens.pages, lower_state_place(lower, op).rows);
    CPU_READS(launch, pooled.pages, lower_other_cache(lower, op).pages);
    CPU_WRITES(launch, output, lower_output(lower, op->outputs[0]));
    launch->traffic = lower_sparse_traffic(lower, op, &launch->most_keys);
}
