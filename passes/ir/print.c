/* The graph as text: a line for each state, and then each function with an operation a line.
 * docs/architecture.md has an example. */
#include <string.h>

#include "passes/ir/ir.h"

static void print_type(ir_type type, moec_bytes *out)
{
    bytes_append_text(out, ir_element_name(type.element));
    if (type.element == IR_NORMED)
        bytes_format(out, "(%g)", type.epsilon);
    if (type.pitch > 0)
        bytes_format(out, "[%d/%d]", type.width, type.pitch);
    else if (type.padded)
        bytes_format(out, "[%d:%d]", type.width, ir_pitch(type));
    else
        bytes_format(out, "[%d]", type.width);
}

static void print_state(const ir_state *state, size_t id, moec_bytes *out)
{
    bytes_format(out, "state $%zu:", id);
    print_type(state->type, out);
    bytes_format(out, " %s", ir_state_kind_name(state->kind));
    if (state->heads > 0)
        bytes_format(out, " heads=%d", state->heads);
    if (state->window > 0)
        bytes_format(out, " %s=%d", state->chunked ? "chunk" : "window", state->window);
    if (state->stride > 1)
        bytes_format(out, " stride=%d", state->stride);
    if (state->skips_first)
        bytes_append_text(out, " skips_first");
    if (ir_is_fp8_cache(state))
        bytes_format(out, " key_scale=%g value_scale=%g", state->key_scale, state->value_scale);
    bytes_append_text(out, "\n");
}

static void print_outputs(const ir_function *function, const ir_op *op, moec_bytes *out)
{
    for (int slot = 0; slot < IR_SLOTS; slot++) {
        if (op->outputs[slot] == IR_NONE)
            continue;
        bytes_format(out, "%%%d:", op->outputs[slot]);
        print_type(ir_type_of(function, op->outputs[slot]), out);
        bytes_append_text(out, " ");
    }
    if (op->outputs[0] != IR_NONE)
        bytes_append_text(out, "= ");
}

static void print_matrix(const ir_matrix *matrix, moec_bytes *out)
{
    bytes_format(out, " @%s:%s[", matrix->name, weight_format_name(matrix->format));
    if (ir_whole_matrix(matrix)->experts > 1)
        bytes_format(out, "%d,", matrix->experts);
    bytes_format(out, "%d,%d]%s", matrix->rows, matrix->columns, matrix->has_bias ? "+bias" : "");
    if (matrix->whole)
        bytes_format(out, " from[%d,%d,%d]", matrix->first_expert, matrix->first_row,
                     matrix->first_column);
}

static void print_vector(const ir_vector *vector, moec_bytes *out)
{
    if (vector)
        bytes_format(out, " @%s[%d]", vector->name, vector->size);
    else
        bytes_append_text(out, " _");
}

static void print_operands(const ir_op *op, moec_bytes *out)
{
    int inputs = IR_MAX_OPERANDS;
    while (inputs > 0 && op->inputs[inputs - 1] == IR_NONE)
        inputs--;
    for (int slot = 0; slot < inputs; slot++)
        bytes_format(out, " %%%d", op->inputs[slot]);
    if (op->state != IR_NONE)
        bytes_format(out, " $%d", op->state);
    if (op->other_state != IR_NONE)
        bytes_format(out, " $%d", op->other_state);
    for (int slot = 0; slot < IR_MAX_MATRICES && op->matrices[slot]; slot++)
        print_matrix(op->matrices[slot], out);
    int vectors = IR_MAX_OPERANDS;
    while (vectors > 0 && !op->vectors[vectors - 1])
        vectors--;
    for (int slot = 0; slot < vectors; slot++)
        print_vector(op->vectors[slot], out);
}

/* A number that is zero is left out. */
static void print_attribute(const ir_op *op, const ir_attribute *attribute, moec_bytes *out)
{
    int integer;
    float number;
    memcpy(&integer, ir_attribute_of(op, attribute), sizeof integer);
    memcpy(&number, ir_attribute_of(op, attribute), sizeof number);
    if (attribute->choices)
        bytes_format(out, " %s=%s", attribute->name, attribute->choices[integer]);
    else if (integer != 0 && attribute->kind == ATTRIBUTE_FLOAT)
        bytes_format(out, " %s=%g", attribute->name, number);
    else if (integer != 0)
        bytes_format(out, " %s=%d", attribute->name, integer);
}

static void print_op(const ir_function *function, const ir_op *op, moec_bytes *out)
{
    const ir_opcode_row *row = &ir_opcodes[op->code];
    bytes_append_text(out, op->layer == IR_NO_LAYER ? "  " : "    ");
    print_outputs(function, op, out);
    bytes_append_text(out, row->name);
    print_operands(op, out);
    for (int i = 0; i < IR_MAX_ATTRIBUTES && row->attributes[i].name; i++)
        print_attribute(op, &row->attributes[i], out);
    if (op->inputs[IR_EPILOGUE] != IR_NONE)
        bytes_format(out, " | add %%%d", op->inputs[IR_EPILOGUE]);
    if (op->vectors[IR_EPILOGUE]) {
        bytes_append_text(out, " | norm");
        print_vector(op->vectors[IR_EPILOGUE], out);
    }
    bytes_append_text(out, "\n");
}

static void print_function(const ir_function *function, moec_bytes *out)
{
    int layer = IR_NO_LAYER;
    bytes_format(out, "function %s\n", function->name);
    IR_FOR_EACH_OP (op, function) {
        if (op->layer != layer && op->layer != IR_NO_LAYER)
            bytes_format(out, "  layer %d\n", op->layer);
        layer = op->layer;
        print_op(function, op, out);
    }
}

void ir_print(const ir_graph *graph, moec_bytes *out_text)
{
    for (size_t id = 1; id < graph->states.count; id++)
        print_state(&graph->states.items[id], id, out_text);
    for (int i = 0; i < graph->function_count; i++)
        print_function(&graph->functions[i], out_text);
}
