/* Graphs and functions: making them, and asking about their values. */
#include "passes/ir/ir.h"

#include <stdlib.h>

void ir_free_function(ir_function *function)
{
    free(function->ops.items);
    free(function->values.items);
    *function = (ir_function){0};
}

void ir_free(ir_graph *graph)
{
    for (int i = 0; i < graph->function_count; i++)
        ir_free_function(&graph->functions[i]);
    free(graph->states.items);
    arena_free(&graph->arena);
    *graph = (ir_graph){0};
}

void ir_copy(const ir_graph *graph, ir_graph *out_copy)
{
    *out_copy = (ir_graph){.function_count = graph->function_count,
                           .has_device_types = graph->has_device_types,
                           .lacks_memory = graph->lacks_memory};
    for (size_t i = 1; i < graph->states.count; i++)
        ir_new_state(out_copy, graph->states.items[i]);
    for (int i = 0; i < graph->function_count; i++) {
        out_copy->functions[i] = ir_blank_function(out_copy, &graph->functions[i]);
        IR_FOR_EACH_OP (op, &graph->functions[i])
            ir_append(out_copy, &out_copy->functions[i], *op);
    }
}

ir_id ir_new_state(ir_graph *graph, ir_state state)
{
    /* The first entry only keeps the place of IR_NONE. */
    bool has_first = graph->states.count > 0 || LIST_ADD(graph->states);
    ir_state *added = has_first ? LIST_ADD(graph->states) : NULL;
    graph->lacks_memory |= !added;
    if (!added)
        return IR_NONE;
    *added = state;
    return (ir_id)graph->states.count - 1;
}

ir_id ir_new_value(ir_graph *graph, ir_function *function, ir_type type)
{
    bool has_first = function->values.count > 0 || LIST_ADD(function->values);
    ir_value *added = has_first ? LIST_ADD(function->values) : NULL;
    graph->lacks_memory |= !added;
    if (!added)
        return IR_NONE;
    *added = (ir_value){type, .writer = IR_NO_OP, .last_reader = IR_NO_OP};
    return (ir_id)function->values.count - 1;
}

static ir_value *find_value(const ir_function *function, ir_id value)
{
    bool exists = value > IR_NONE && (size_t)value < function->values.count;
    return exists ? &function->values.items[value] : NULL;
}

void ir_append(ir_graph *graph, ir_function *function, ir_op op)
{
    ir_op *added = LIST_ADD(function->ops);
    graph->lacks_memory |= !added;
    if (!added)
        return;
    *added = op;
    int index = (int)function->ops.count - 1;
    for (int slot = 0; slot < IR_SLOTS; slot++) {
        ir_value *input = find_value(function, op.inputs[slot]);
        ir_value *output = find_value(function, op.outputs[slot]);
        if (input) {
            input->last_reader = index;
            input->reader_count++;
        }
        if (output && output->writer == IR_NO_OP)
            output->writer = index;
    }
}

ir_id ir_append_yielding(ir_graph *graph, ir_function *function, ir_op op, ir_type type)
{
    op.outputs[0] = ir_new_value(graph, function, type);
    ir_append(graph, function, op);
    return op.outputs[0];
}

ir_function ir_blank_function(ir_graph *graph, const ir_function *model)
{
    ir_function blank = {model->name, model->role};
    for (size_t i = 1; i < model->values.count; i++)
        ir_new_value(graph, &blank, model->values.items[i].type);
    return blank;
}

int ir_find_function(const ir_graph *graph, ir_role role)
{
    for (int i = 0; i < graph->function_count; i++)
        if (graph->functions[i].role == role)
            return i;
    return -1;
}

ir_type ir_type_of(const ir_function *function, ir_id value)
{
    const ir_value *found = find_value(function, value);
    return found ? found->type : (ir_type){0};
}

void ir_set_type(ir_function *function, ir_id value, ir_type type)
{
    ir_value *found = find_value(function, value);
    if (found)
        found->type = type;
}

const ir_op *ir_writer(const ir_function *function, ir_id value)
{
    const ir_value *found = find_value(function, value);
    return found && found->writer != IR_NO_OP ? &function->ops.items[found->writer] : NULL;
}

const ir_op *ir_only_reader(const ir_function *function, ir_id value)
{
    const ir_value *found = find_value(function, value);
    return found && found->reader_count == 1 ? &function->ops.items[found->last_reader] : NULL;
}

int ir_started_norm(const ir_function *function, const ir_op *op)
{
    if (op->outputs[IR_EPILOGUE] != IR_NONE)
        return IR_EPILOGUE;
    return op->code == IR_NORM && ir_type_of(function, op->outputs[0]).element == IR_NORMED ? 0
                                                                                            : -1;
}

bool ir_feeds_draft(const ir_graph *graph, const ir_op *op)
{
    int follow = ir_find_function(graph, IR_FOLLOW);
    if (follow < 0 || op->code != IR_CARRY)
        return false;
    IR_FOR_EACH_OP (reader, &graph->functions[follow])
        if (reader->state == op->state)
            return true;
    return false;
}

bool ir_is_unfused(const ir_function *function, const ir_op *op)
{
    return op->code == IR_APPEND ||
           (ir_opcodes[op->code].row_kernel != NO_ROW_KERNEL && ir_started_norm(function, op) < 0);
}

ir_forms ir_input_forms(const ir_graph *graph, const ir_function *function, const ir_op *op,
                        int slot)
{
    const ir_opcode_row *row = &ir_opcodes[op->code];
    /* A started norm reads the padding too, which columns of a product do not have. */
    if (op->code == IR_NORM && slot == 0 && ir_started_norm(function, op) >= 0)
        return FORM_F32 | (op->vectors[0]->size % IR_PADDING == 0 ? FORM_COLUMNS : 0);
    if (slot == IR_EPILOGUE || (row->row_kernel && ir_started_norm(function, op) >= 0))
        return FORM_F32;
    if (op->code == IR_CARRY)
        return ir_forms_of(ir_state_of(graph, op)->type);
    return row->inputs[slot];
}

ir_forms ir_output_forms(const ir_function *function, const ir_op *op, int slot)
{
    if (slot == ir_started_norm(function, op) || (op->code == IR_ADD_NORMED && slot > 0))
        return FORM_NORMED;
    if (op->inputs[IR_EPILOGUE] != IR_NONE || op->outputs[IR_EPILOGUE] != IR_NONE)
        return FORM_F32;
    if (op->code == IR_DISPATCH && slot == 0)
        return ir_forms_of(ir_type_of(function, op->inputs[0]));
    return ir_opcodes[op->code].outputs[slot] & ~(ir_forms)FORM_NORMED;
}

const void *ir_attribute_of(const ir_op *op, const ir_attribute *attribute)
{
    return (const char *)&op->as + attribute->offset;
}
