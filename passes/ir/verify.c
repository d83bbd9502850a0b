/* Checks what every pass relies on. */
#include <stdlib.h>

#include "passes/ir/opcodes.h"

static bool matrices_fit(const ir_op *op, int input_width)
{
    /* Of an expert's three, the last reads what the first two yield. */
    int direct = ir_is_moe(op) ? 2 : ir_opcodes[op->code].matrices;
    for (int i = 0; i < direct; i++)
        if (op->matrices[i]->columns != input_width)
            return false;
    if (op->code == IR_LINEAR_GLU || ir_is_moe(op))
        return op->matrices[0]->rows == op->matrices[1]->rows &&
               (!ir_is_moe(op) || op->matrices[2]->columns == op->matrices[0]->rows);
    return true;
}

static bool widths_agree(const ir_graph *graph, const ir_op *op)
{
    int first = graph->values[op->inputs[0]].width;
    int second = graph->values[op->inputs[1]].width;
    int output = graph->values[op->outputs[0]].width;
    ir_attention shape = op->attention;
    if (op->inputs[0] != IR_NONE && !matrices_fit(op, first))
        return false;
    if (op->code == IR_HEAD_NORM)
        return op->vector && op->vector->size > 0 && first % op->vector->size == 0;
    if (ir_opcodes[op->code].uses & USES_EPSILON && (!op->vector || op->vector->size != output))
        return false;
    switch (op->code) {
    case IR_ROTATE:
        return second > 0 && first % (2 * second) == 0;
    case IR_APPEND:
        return first == second && first == shape.kv_heads * shape.head_size;
    case IR_ATTEND:
        return first == shape.heads * shape.head_size && shape.kv_heads > 0 &&
               shape.heads % shape.kv_heads == 0 &&
               (!op->vector || op->vector->size == shape.heads);
    case IR_ADD:
    case IR_GLU:
        return first == second;
    case IR_ALL_REDUCE:
    case IR_RETURN:
    case IR_RENORM:
        return first == output;
    case IR_ROUTE:
        return op->top_k > 0 && op->top_k <= first;
    case IR_TEMPER:
        return op->period > 0;
    case IR_QKV:
        return !op->vector || op->vector->size == 2 * shape.head_size;
    case IR_LINEAR_ADD:
    case IR_LINEAR_ADD_NORM:
        return second == output;
    case IR_MOE_ADD_NORM:
        return second == ir_routed_experts(op) && graph->values[op->inputs[2]].width == output;
    default:
        return true;
    }
}

static const char *find_fault(const ir_graph *graph, const ir_op *op, bool *written)
{
    opcode_row row = ir_opcodes[op->code];
    for (int i = 0; i < IR_MAX_INPUTS; i++) {
        ir_id input = op->inputs[i];
        if (input == IR_NONE ? i < row.inputs - row.optional_inputs : i >= row.inputs)
            return "has the wrong number of inputs";
        if (input < 0 || input >= graph->value_count || (input != IR_NONE && !written[input]))
            return "reads a value before it is written";
    }
    for (int i = 0; i < row.outputs; i++) {
        ir_id output = op->outputs[i];
        if (output <= IR_NONE || output >= graph->value_count || written[output])
            return "writes a value that is not its own";
        written[output] = true;
    }
    for (int i = 0; i < row.matrices; i++)
        if (!op->matrices[i])
            return "lacks a matrix";
    return widths_agree(graph, op) ? NULL : "has widths that do not agree";
}

moec_status ir_verify(const ir_graph *graph, moec_error *err)
{
    MOEC_TRY(bytes_check(&graph->op_storage, err));
    MOEC_TRY(bytes_check(&graph->value_storage, err));
    bool *written = calloc((size_t)graph->value_count + 1, sizeof *written);
    if (!written)
        return moec_out_of_memory(err);
    moec_status status = MOEC_OK;
    for (int i = 0; status == MOEC_OK && i < graph->op_count; i++) {
        const ir_op *op = &graph->ops[i];
        const char *fault = find_fault(graph, op, written);
        if (fault)
            status = moec_fail(err, MOEC_INTERNAL, "operation %d (%s, layer %d) %s", i,
                               ir_opcode_name(op->code), op->layer, fault);
    }
    free(written);
    return status;
}
