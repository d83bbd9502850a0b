/* Where a lowering finds its data. */
#include "passes/lower/lowering.h"
#include "runtime/base/numbers.h"

ir_type lower_type(const lowering *lower, ir_id value)
{
    return ir_type_of(lower->function, value);
}

int lower_width(const lowering *lower, ir_id value)
{
    return ir_width(lower->function, value);
}

operand lower_output(lowering *lower, ir_id value)
{
    placed_value *place = &lower->values[value];
    if (value == IR_NONE || place->rows.kind != OPERAND_NONE)
        return place->rows;
    ir_type type = lower_type(lower, value);
    const char *name = ir_opcode_name(ir_writer(lower->function, value)->code);
    uint64_t rows = (uint64_t)lower->rows;
    place->rows = lower_temporary(lower, name, rows * ir_row_bytes(type));
    if (type.element == IR_NORMED)
        place->squares = lower_temporary(lower, "squares", rows * ir_squares_row_bytes(type));
    return place->rows;
}

operand lower_input(const lowering *lower, ir_id value)
{
    return lower->values[value].rows;
}

operand lower_temporary(lowering *lower, const char *name, uint64_t bytes)
{
    module_temporary *temporary = LIST_ADD(lower->program->temporaries);
    if (!temporary) {
        lower_fail(lower, MOEC_NO_MEMORY, "out of host memory");
        return (operand){0};
    }
    temporary->name = name;
    temporary->bytes = bytes;
    return (operand){OPERAND_TEMPORARY, (uint32_t)lower->program->temporaries.count - 1, 0};
}

operand lower_buffer(plan_buffer_role role)
{
    return (operand){OPERAND_BUFFER, role, 0};
}

operand lower_state_places(void)
{
    return (operand){OPERAND_BUFFER, PLAN_STATE_PLACES_INDEX, 0};
}

operand lower_buffer_with_role(const lowering *lower, plan_buffer_role role)
{
    uint32_t index = 0;
    while (lower->module->buffers.items[index].role != role)
        index++;
    return (operand){OPERAND_BUFFER, index};
}

operand lower_chains(const lowering *lower)
{
    return lower_buffer_with_role(lower, PLAN_BUFFER_CHAINS);
}

operand lower_weight(const stored_weight *weight)
{
    return weight ? lower_offset(lower_buffer(PLAN_BUFFER_WEIGHTS), weight->offset) : (operand){0};
}

operand lower_offset(operand base, uint64_t bytes)
{
    base.offset += bytes;
    return base;
}

operand lower_counters(lowering *lower, uint64_t count)
{
    plan_buffer *counters = &lower->module->buffers.items[PLAN_BUFFER_COUNTERS];
    counters->fixed_bytes = MOEC_MAX(counters->fixed_bytes, count * sizeof(uint32_t));
    return lower_buffer(PLAN_BUFFER_COUNTERS);
}

const ir_state *lower_state(const lowering *lower, const ir_op *op)
{
    return ir_state_of(&lower->module->graph, op);
}

placed_value lower_state_place(const lowering *lower, const ir_op *op)
{
    const ir_state *state = lower_state(lower, op);
    placed_value place = {.rows = {OPERAND_BUFFER, state->buffer}};
    if (state->type.element == IR_NORMED)
        place.squares = (operand){OPERAND_BUFFER, state->buffer + 1};
    return place;
}

operand lower_second_buffer(const lowering *lower, const ir_op *op)
{
    return (operand){OPERAND_BUFFER, lower_state(lower, op)->buffer + 1};
}

placed_cache lower_other_cache(const lowering *lower, const ir_op *op)
{
    const ir_state *cache = ir_other_state_of(&lower->module->graph, op);
    if (!cache)
        return (placed_cache){0};
    return (placed_cache){{OPERAND_BUFFER, cache->buffer},
                          (int)lower->module->buffers.items[cache->buffer].cache_kind};
}

int lower_cache_kind(const lowering *lower, const ir_op *op)
{
    const ir_state *state = lower_state(lower, op);
    uint32_t paged = state->buffer + (state->kind == IR_HIDDEN_STATES);
    return (int)lower->module->buffers.items[paged].cache_kind;
}

operand lower_routing_record(const lowering *lower, operand record, int moe_layer)
{
    if (lower->draft_routing_pitch > 0)
        return record;
    uint64_t layer_bytes = lower->module->model.experts_per_token * sizeof(int32_t);
    return lower_offset(record, (uint64_t)moe_layer * layer_bytes);
}

int lower_routing_pitch(const lowering *lower)
{
    if (lower->draft_routing_pitch > 0)
        return lower->draft_routing_pitch;
    return (int)(lower->module->model.moe_layers * lower->module->model.experts_per_token);
}

uint64_t stored_expert_bytes(const stored_weight *weight)
{
    return weight->units * weight->unit_bytes;
}

plan_traffic lower_expert_traffic(const ir_op *op, uint64_t expert_bytes)
{
    return (plan_traffic){.weight_bytes = (uint64_t)op->as.experts.shared * expert_bytes,
                          .expert_bytes = expert_bytes,
                          .moe_layer = (uint32_t)op->as.experts.moe_layer};
}

plan_traffic lower_cache_traffic(const lowering *lower, const ir_op *op)
{
    const ir_state *cache = lower_state(lower, op);
    const plan_buffer *pages = &lower->module->buffers.items[cache->buffer];
    uint64_t token_bytes = cache->kind == IR_ENTRIES
                               ? ir_row_bytes(cache->type) / (uint64_t)cache->stride
                               : pages->bytes_each / PAGE_TOKENS;
    return (plan_traffic){
        .cache_bytes = (uint32_t)token_bytes,
        .cache_kind = pages->cache_kind,
        .chunked = cache->chunked,
    };
}

plan_traffic lower_sparse_traffic(const lowering *lower, const ir_op *op, uint32_t *out_most_keys)
{
    const ir_sparse *sparse = &op->as.sparse;
    *out_most_keys = (uint32_t)(sparse->count * sparse->blocks.size + sparse->blocks.least_tail);
    if (op->other_state == IR_NONE)
        return lower_cache_traffic(lower, op);
    /* A launch has the traffic of one cache, so the window counts as if it were always full. */
    const ir_state *window = lower_state(lower, op);
    plan_traffic traffic = lower_cache_traffic(lower, &(ir_op){.state = op->other_state});
    traffic.state_bytes = (uint64_t)window->window * ir_row_bytes(window->type);
    return traffic;
}

plan_traffic lower_state_traffic(const lowering *lower, const ir_op *op)
{
    const ir_recurrence *shape = &op->as.recur;
    uint64_t recent_bytes = (uint64_t)shape->taps * ir_recurrence_columns(shape) * sizeof(float);
    return (plan_traffic){.state_bytes =
                              2 * ir_row_bytes(lower_state(lower, op)->type) - recent_bytes};
}
