#include "compiler/answers/check.h"

#include "runtime/base/numbers.h"

enum {
    LEAST_LAYERS = 2 /* Many models alternate between two windows. */
};

/* An FP8 cache has kernels of its own, and so has an attention to all of a cache's entries. */
static bool is_variant(const ir_op *op, const ir_state *state)
{
    if (op->code == IR_ATTEND_ENTRIES)
        return op->other_state != IR_NONE && op->as.sparse.count == 0;
    return state && ir_is_fp8_cache(state);
}

/* Up to the last layer that brings a kind of matrix or state which no earlier one has. A state that
 * is wider than all before it counts as a new kind, since wider heads have kernels of their own. */
static int layers_to_check(const ir_graph *graph, const ir_function *body)
{
    int covered_width[IR_OPCODES][2] = {0};
    int layers = LEAST_LAYERS;
    IR_FOR_EACH_OP (op, body) {
        const ir_state *state = ir_state_of(graph, op);
        int width = state ? state->type.width : op->matrices[0] != NULL;
        int *covered = &covered_width[op->code][is_variant(op, state)];
        if (width <= *covered)
            continue;
        layers = MOEC_MAX(layers, op->layer + 1);
        *covered = width;
    }
    return layers;
}

static bool is_skipped(const ir_op *op, int layers)
{
    return op->layer >= layers;
}

/* The last value of this width that the skipped layers take over from those that are kept. */
static ir_id residual_before_skipped(const ir_function *body, int layers, int width)
{
    ir_id residual = IR_NONE;
    IR_FOR_EACH_OP (op, body) {
        for (int slot = 0; is_skipped(op, layers) && slot < IR_MAX_OPERANDS; slot++) {
            ir_id input = op->inputs[slot];
            ir_type type = ir_type_of(body, input);
            if (type.element == IR_F32 && type.width == width &&
                !is_skipped(ir_writer(body, input), layers))
                residual = MOEC_MAX(residual, input);
        }
    }
    return residual;
}

void add_check_function(ir_graph *graph)
{
    const ir_function *body = &graph->functions[ir_find_function(graph, IR_BODY)];
    int layers = layers_to_check(graph, body);
    ir_function check = ir_blank_function(graph, body);
    check.name = "check";
    check.role = IR_CHECK;
    IR_FOR_EACH_OP (original, body) {
        if (is_skipped(original, layers) || ir_feeds_draft(graph, original))
            continue;
        ir_op op = *original;
        for (int slot = 0; slot < IR_MAX_OPERANDS && op.inputs[slot] != IR_NONE; slot++)
            if (is_skipped(ir_writer(body, op.inputs[slot]), layers))
                op.inputs[slot] =
                    residual_before_skipped(body, layers, ir_width(body, op.inputs[slot]));
        ir_append(graph, &check, op);
    }
    graph->functions[graph->function_count++] = check;
}
