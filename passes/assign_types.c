#include <stdlib.h>

#include "passes/passes.h"

typedef struct {
    ir_forms suits_all_readers;
    ir_id converted; /* The latest conversion of it, which later readers may share. */
} value_notes;

typedef struct {
    ir_graph *graph;
    const ir_function *untyped;
    ir_function typed;
    value_notes *notes;
} typing;

static void note_wishes_of_readers(const typing *self)
{
    for (size_t value = 0; value < self->untyped->values.count; value++)
        self->notes[value].suits_all_readers = ~(ir_forms)0;
    IR_FOR_EACH_OP (op, self->untyped)
        for (int slot = 0; slot < IR_SLOTS; slot++)
            if (op->inputs[slot] != IR_NONE)
                self->notes[op->inputs[slot]].suits_all_readers &=
                    ir_input_forms(self->graph, self->untyped, op, slot);
}

static bool is_in(const typing *self, ir_id value, ir_forms forms)
{
    return value != IR_NONE && (ir_forms_of(ir_type_of(&self->typed, value)) & forms) != 0;
}

static ir_id as_one_of(typing *self, ir_id value, ir_forms forms, int layer)
{
    if (is_in(self, value, forms))
        return value;
    ir_id *converted = &self->notes[value].converted;
    if (!is_in(self, *converted, forms)) {
        ir_type type = ir_type_in(forms, ir_width(&self->typed, value));
        *converted = ir_append_yielding(self->graph, &self->typed,
                                        (ir_op){IR_CONVERT, {value}, .layer = layer}, type);
    }
    return *converted;
}

/* A form that suits the writer and every reader saves a conversion. */
static ir_type choose_type(const typing *self, const ir_op *op, int slot)
{
    ir_type type = ir_type_of(&self->typed, op->outputs[slot]);
    if (op->code == IR_DISPATCH && slot == 0)
        return ir_type_of(&self->typed, op->inputs[0]);
    if (type.element != IR_F32 || type.pitch > 0)
        return type;
    ir_forms possible = ir_output_forms(&self->typed, op, slot);
    ir_forms agreed = possible & self->notes[op->outputs[slot]].suits_all_readers;
    return ir_type_in(agreed != 0 ? agreed : possible, type.width);
}

static void type_op(typing *self, ir_op op)
{
    for (int slot = 0; slot < IR_SLOTS; slot++) {
        if (op.inputs[slot] == IR_NONE)
            continue;
        ir_forms forms = ir_input_forms(self->graph, &self->typed, &op, slot);
        op.inputs[slot] = as_one_of(self, op.inputs[slot], forms, op.layer);
    }
    for (int slot = 0; slot < IR_SLOTS; slot++)
        if (op.outputs[slot] != IR_NONE)
            ir_set_type(&self->typed, op.outputs[slot], choose_type(self, &op, slot));
    ir_append(self->graph, &self->typed, op);
}

static moec_status type_function(ir_graph *graph, ir_function *function, moec_error *err)
{
    typing self = {graph, function,
                   .notes = calloc(function->values.count + 1, sizeof(value_notes))};
    if (!self.notes)
        return moec_out_of_memory(err);
    self.typed = ir_blank_function(graph, function);
    note_wishes_of_readers(&self);
    IR_FOR_EACH_OP (op, function)
        type_op(&self, *op);
    free(self.notes);
    ir_free_function(function);
    *function = self.typed;
    return MOEC_OK;
}

moec_status pass_assign_types(moec_module *module, moec_error *err)
{
    ir_graph *graph = &module->graph;
    if (target_is_cpu(module->options.target))
        return MOEC_OK;
    for (size_t i = 0; i < graph->states.count; i++)
        if (graph->states.items[i].kind == IR_CARRIED_ROWS ||
            graph->states.items[i].kind == IR_HIDDEN_STATES)
            graph->states.items[i].type.padded = true;
    for (int i = 0; i < graph->function_count; i++)
        MOEC_TRY(type_function(graph, &graph->functions[i], err));
    graph->has_device_types = true;
    return MOEC_OK;
}
