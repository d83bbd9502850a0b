/* The graph as text, an operation a line. */
#include "passes/ir/opcodes.h"

static void print_outputs(const ir_graph *graph, const ir_op *op, moec_bytes *out)
{
    static const char *const types[] = {"floats", "angles", "routing", "normed"};
    int count = ir_opcodes[op->code].outputs;
    for (int i = 0; i < count; i++) {
        ir_value value = graph->values[op->outputs[i]];
        bytes_format(out, "%%%d:%s[%d]%s", op->outputs[i], types[value.type], value.width,
                     i + 1 < count ? ", " : " = ");
    }
}

static void print_weights(const ir_op *op, moec_bytes *out)
{
    for (int i = 0; i < ir_opcodes[op->code].matrices; i++) {
        const ir_matrix *matrix = op->matrices[i];
        bytes_format(out, " @%s:%s[", matrix->name, weight_format_name(matrix->format));
        if (matrix->experts > 1)
            bytes_format(out, "%d,", matrix->experts);
        bytes_format(out, "%d,%d]%s", matrix->rows, matrix->columns,
                     matrix->has_bias ? "+bias" : "");
        if (matrix->whole)
            bytes_format(out, " from[%d,%d,%d]", matrix->first_expert, matrix->first_row,
                         matrix->first_column);
    }
    if (op->vector)
        bytes_format(out, " @%s[%d]", op->vector->name, op->vector->size);
}

static void print_attributes(const ir_op *op, moec_bytes *out)
{
    static const char *const weightings[] = {"", " softmax_of_all", " sigmoid_on_input"};
    unsigned uses = ir_opcodes[op->code].uses;
    if ((uses & USES_EPSILON) || (op->code == IR_QKV && op->vector))
        bytes_format(out, " epsilon=%g", op->epsilon);
    if ((uses & USES_FACTOR) || (op->factor != 0 && op->factor != 1))
        bytes_format(out, " factor=%g", op->factor);
    if (op->period > 0)
        bytes_format(out, " period=%d", op->period);
    if (op->adjacent)
        bytes_append_text(out, " adjacent");
    if (uses & USES_ATTENTION)
        bytes_format(out, " heads=%d/%dx%d scale=%g %s=%d", op->attention.heads,
                     op->attention.kv_heads, op->attention.head_size, op->attention.scale,
                     op->attention.chunked ? "chunk" : "window", op->attention.window);
    if ((uses & USES_GLU) && op->glu.kind == GLU_CLAMPED)
        bytes_format(out, " alpha=%g limit=%g", op->glu.alpha, op->glu.limit);
    if (uses & USES_TOP_K)
        bytes_format(out, " top_k=%d%s", op->top_k, weightings[op->weighting]);
    if (op->replicas > 0)
        bytes_format(out, " replicas=%d", op->replicas);
    if (op->only_in_checks)
        bytes_append_text(out, " only_in_checks");
}

void ir_print(const ir_graph *graph, moec_bytes *out_text)
{
    int layer = IR_NO_LAYER;
    for (int i = 0; i < graph->op_count; i++) {
        const ir_op *op = &graph->ops[i];
        if (op->layer != layer && op->layer != IR_NO_LAYER)
            bytes_format(out_text, "layer %d:\n", op->layer);
        layer = op->layer;
        bytes_append_text(out_text, layer == IR_NO_LAYER ? "" : "  ");
        print_outputs(graph, op, out_text);
        bytes_append_text(out_text, ir_opcode_name(op->code));
        for (int k = 0; k < IR_MAX_INPUTS && op->inputs[k] != IR_NONE; k++)
            bytes_format(out_text, " %%%d", op->inputs[k]);
        print_weights(op, out_text);
        print_attributes(op, out_text);
        bytes_append_text(out_text, "\n");
    }
}
