/* Where a lowering finds its data. */
#include "passes/lower/lowering.h"
#include "runtime/base/numbers.h"

int lower_width(const lowering *lower, ir_id value)
{
    return lower->module->graph.values[value].width;
}

static bool is_read_by(const ir_graph *graph, ir_id value, ir_opcode code)
{
    for (int i = ir_head_start(graph); i < graph->op_count; i++)
        if (graph->ops[i].code == code && graph->ops[i].inputs[0] == value)
            return true;
    return false;
}

static operand add_carried(lowering *lower, uint64_t bytes_per_row)
{
    plan_buffer *buffer = LIST_ADD(lower->module->buffers);
    if (!buffer) {
        lower_fail(lower, MOEC_NO_MEMORY, "out of host memory");
        return (operand){0};
    }
    *buffer = (plan_buffer){PLAN_BUFFER_CARRIED, PLAN_SCALE_ROWS, .bytes_each = bytes_per_row};
    return (operand){OPERAND_BUFFER, (uint32_t)lower->module->buffers.count - 1, 0};
}

static operand place_part(lowering *lower, ir_id value, int part, uint64_t bytes_per_row)
{
    const ir_graph *graph = &lower->module->graph;
    operand *place = &lower->values[value][part];
    if (value == lower->handed_over) {
        *place = lower->values[graph->ops[ir_head_start(graph)].inputs[0]][part];
    } else if (is_read_by(graph, value, IR_SAMPLE)) {
        *place = lower_buffer(PLAN_BUFFER_LOGITS);
    } else if (is_read_by(graph, value, IR_SELECT) || is_read_by(graph, value, IR_SELECT_LINEAR)) {
        if (place->kind == OPERAND_NONE)
            *place = add_carried(lower, bytes_per_row);
    } else {
        *place = lower_temporary(lower, ir_opcode_name(ir_writer(graph, value)->code),
                                 bytes_per_row * (uint64_t)lower->program->rows);
    }
    return *place;
}

operand lower_output(lowering *lower, ir_id value, uint64_t bytes_per_row)
{
    return place_part(lower, value, 0, bytes_per_row);
}

operand lower_second_output(lowering *lower, ir_id value, uint64_t bytes_per_row)
{
    return place_part(lower, value, 1, bytes_per_row);
}

operand lower_input(const lowering *lower, ir_id value)
{
    return lower->values[value][0];
}

operand lower_second_input(const lowering *lower, ir_id value)
{
    return lower->values[value][1];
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

/* Caches lie in the order of the operations that read them, and one that writes a cache comes
 * just before its reader. */
operand lower_cache(const lowering *lower, const ir_op *op)
{
    uint32_t index = PLAN_BUFFER_CACHE;
    for (const ir_op *earlier = lower->module->graph.ops; earlier < op; earlier++)
        index += earlier->code == IR_ATTEND;
    return (operand){OPERAND_BUFFER, index, 0};
}

int lower_cache_kind(const lowering *lower, const ir_op *op)
{
    return (int)lower->module->buffers.items[lower_cache(lower, op).index].cache_kind;
}

static uint32_t moe_layer_of(const lowering *lower, const ir_op *op)
{
    uint32_t index = lower->module->share.first_moe_layer;
    for (const ir_op *earlier = lower->module->graph.ops; earlier < op; earlier++)
        index += ir_is_moe(earlier);
    return index;
}

operand lower_routing_record(const lowering *lower, const ir_op *op)
{
    uint64_t layer_bytes = lower->module->model.experts_per_token * sizeof(int32_t);
    return lower_offset(lower_buffer(PLAN_BUFFER_ROUTING), moe_layer_of(lower, op) * layer_bytes);
}

uint64_t stored_expert_bytes(const stored_weight *weight)
{
    return weight->units * weight->unit_bytes;
}

plan_traffic lower_expert_traffic(const lowering *lower, const ir_op *op, uint64_t expert_bytes)
{
    return (plan_traffic){.expert_bytes = expert_bytes, .moe_layer = moe_layer_of(lower, op)};
}

plan_traffic lower_cache_traffic(const lowering *lower, const ir_op *op)
{
    const plan_buffer *cache = &lower->module->buffers.items[lower_cache(lower, op).index];
    return (plan_traffic){
        .cache_bytes = (uint32_t)(cache->bytes_each / PAGE_TOKENS),
        .cache_kind = cache->cache_kind,
        .chunked = op->attention.chunked,
    };
}
