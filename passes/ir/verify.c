/* Checks what every pass relies on. Each check gives NULL, or the fault in words. */
#include "passes/ir/ir.h"

typedef struct {
    const ir_graph *graph;
    const ir_function *function;
    const ir_op *op;
    const ir_opcode_row *row;
} checked_op;

static int count_of(const ir_forms *operands)
{
    int count = 0;
    while (count < IR_MAX_OPERANDS && operands[count] != 0)
        count++;
    return count;
}

/* Whether a slot may be filled, or empty, if the last `optional` of `count` need not be. */
static bool may_be(bool is_filled, int slot, int count, int optional)
{
    return is_filled ? slot < count : slot >= count - optional;
}

static const char *check_values(const checked_op *self)
{
    const ir_op *op = self->op;
    int inputs = count_of(self->row->inputs);
    int outputs = count_of(self->row->outputs);
    for (int slot = 0; slot < IR_MAX_OPERANDS; slot++) {
        if (!may_be(op->inputs[slot] != IR_NONE, slot, inputs, self->row->optional_inputs))
            return "has the wrong number of inputs";
        if (!may_be(op->outputs[slot] != IR_NONE, slot, outputs, self->row->optional_outputs))
            return "has the wrong number of results";
    }
    for (int slot = 0; slot < IR_SLOTS; slot++) {
        const ir_op *source = ir_writer(self->function, op->inputs[slot]);
        if (op->inputs[slot] != IR_NONE && (!source || source >= op))
            return "reads a value before it is written";
        if (op->outputs[slot] != IR_NONE && ir_writer(self->function, op->outputs[slot]) != op)
            return "writes a value that is not its own";
    }
    return NULL;
}

static const char *check_weights(const checked_op *self)
{
    for (int slot = 0; slot < IR_MAX_OPERANDS; slot++) {
        if (!may_be(self->op->matrices[slot], slot, self->row->matrices,
                    self->row->optional_matrices))
            return "has the wrong number of matrices";
        bool is_required = slot < self->row->vectors && !self->row->has_optional_vectors;
        if (self->op->vectors[slot] ? slot >= self->row->vectors : is_required)
            return "has the wrong number of vectors";
    }
    return NULL;
}

static bool is_declared(const checked_op *self, ir_id state)
{
    return state == IR_NONE || (state > 0 && (size_t)state < self->graph->states.count);
}

static const char *check_place(const checked_op *self)
{
    const ir_op *op = self->op;
    if (!is_declared(self, op->state) || !is_declared(self, op->other_state))
        return "names a state that is not declared";
    const ir_state *state = ir_state_of(self->graph, op);
    const ir_state *other = ir_other_state_of(self->graph, op);
    if ((state ? state->kind : IR_NO_STATE) != self->row->state ||
        (other && other->kind != self->row->other_state))
        return "has the wrong kind of state";
    if (self->row->reads_step && self->row->is_of_the_head != (self->function->role == IR_HEAD))
        return self->row->is_of_the_head ? "can only be in the head" : "can only be in a body";
    return NULL;
}

static const char *check_epilogue(const checked_op *self)
{
    const ir_op *op = self->op;
    int width = ir_width(self->function, op->outputs[0]);
    ir_id residual = op->inputs[IR_EPILOGUE];
    ir_id normed = op->outputs[IR_EPILOGUE];
    const ir_vector *weight = op->vectors[IR_EPILOGUE];
    if (residual != IR_NONE &&
        (!self->row->adds_residual || ir_width(self->function, residual) != width))
        return "cannot add that residual";
    if (normed == IR_NONE && !weight)
        return NULL;
    /* A product starts a norm only together with adding a residual. */
    bool fits = self->row->starts_norm && (residual != IR_NONE || !self->row->adds_residual) &&
                weight && weight->size == width && ir_width(self->function, normed) == width;
    return fits ? NULL : "cannot start that norm";
}

static const char *check_widths(const checked_op *self)
{
    const ir_op *op = self->op;
    ir_widths widths = {&op->as, .matrices = op->matrices, .state = ir_state_of(self->graph, op),
                        .other_state = ir_other_state_of(self->graph, op)};
    for (int slot = 0; slot < IR_MAX_OPERANDS; slot++) {
        widths.inputs[slot] = ir_width(self->function, op->inputs[slot]);
        widths.outputs[slot] = ir_width(self->function, op->outputs[slot]);
        widths.vectors[slot] = op->vectors[slot] ? op->vectors[slot]->size : 0;
    }
    return !self->row->widths_agree || self->row->widths_agree(&widths)
               ? NULL
               : "has widths that do not agree";
}

/* Until the graph has a device's types, floats stand for rows of any form. */
static bool has_form(const checked_op *self, ir_id value, ir_forms forms)
{
    if (!self->graph->has_device_types && (forms & FORMS_OF_ROWS))
        forms |= FORM_UNPADDED_F32;
    return value == IR_NONE || (ir_forms_of(ir_type_of(self->function, value)) & forms);
}

static const char *check_types(const checked_op *self)
{
    const ir_op *op = self->op;
    for (int slot = 0; slot < IR_SLOTS; slot++) {
        if (op->inputs[slot] != IR_NONE &&
            !has_form(self, op->inputs[slot],
                      ir_input_forms(self->graph, self->function, op, slot)))
            return "reads a value of the wrong type";
        if (op->outputs[slot] != IR_NONE &&
            !has_form(self, op->outputs[slot], ir_output_forms(self->function, op, slot)))
            return "writes a value of the wrong type";
    }
    return NULL;
}

static moec_status verify_function(const ir_graph *graph, const ir_function *function,
                                   moec_error *err)
{
    /* Each check relies on those before it. */
    static const char *(*const checks[])(const checked_op *) = {
        check_values, check_weights, check_place, check_epilogue, check_widths, check_types};
    IR_FOR_EACH_OP (op, function) {
        checked_op self = {graph, function, op, &ir_opcodes[op->code]};
        for (size_t i = 0; i < MOEC_COUNT(checks); i++) {
            const char *fault = checks[i](&self);
            if (fault)
                return moec_fail(err, MOEC_INTERNAL, "operation %td of %s (%s, layer %d) %s",
                                 op - function->ops.items, function->name, self.row->name,
                                 op->layer, fault);
        }
    }
    return MOEC_OK;
}

moec_status ir_verify(const ir_graph *graph, moec_error *err)
{
    if (graph->lacks_memory)
        return moec_out_of_memory(err);
    for (int i = 0; i < graph->function_count; i++)
        MOEC_TRY(verify_function(graph, &graph->functions[i], err));
    return MOEC_OK;
}
