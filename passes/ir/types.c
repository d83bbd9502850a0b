#include "passes/ir/types.h"

#include "runtime/base/numbers.h"

static const struct {
    const char *name;
    int bytes;
    ir_forms form;
} elements[IR_ELEMENTS] = {
    [IR_F32] = {"f32", 4, FORM_F32},
    [IR_BF16] = {"bf16", 2, FORM_BF16},
    [IR_NORMED] = {"normed", 2, FORM_NORMED},
    [IR_ANGLES] = {"angles", 8, FORM_ANGLES},
    [IR_HEAD_PRODUCTS] = {"head_products", 4, FORM_HEAD_PRODUCTS},
    [IR_BATCH] = {"batch", 0, FORM_BATCH},
    [IR_E4M3] = {"e4m3", 1, FORM_E4M3},
};

ir_forms ir_forms_of(ir_type type)
{
    if (type.element != IR_F32)
        return elements[type.element].form;
    if (type.pitch > 0)
        return FORM_COLUMNS;
    if (type.width % IR_PADDING == 0)
        return FORM_F32 | FORM_UNPADDED_F32;
    return type.padded ? FORM_F32 : FORM_UNPADDED_F32;
}

ir_type ir_type_in(ir_forms forms, int width)
{
    ir_forms first = forms & -forms;
    for (ir_element element = 0; element < IR_ELEMENTS; element++)
        if (elements[element].form == first)
            return (ir_type){element, width, .padded = (first & FORMS_OF_ROWS) != 0};
    return (ir_type){IR_F32, width};
}

int ir_pitch(ir_type type)
{
    if (type.pitch > 0)
        return type.pitch;
    return type.padded ? (int)round_up((uint64_t)type.width, IR_PADDING) : type.width;
}

uint64_t ir_row_bytes(ir_type type)
{
    return (uint64_t)ir_pitch(type) * (uint64_t)elements[type.element].bytes;
}

uint64_t ir_squares_row_bytes(ir_type type)
{
    return type.element == IR_NORMED ? ir_pitch(type) / IR_SQUARES_GROUP * sizeof(float) : 0;
}

const char *ir_element_name(ir_element element)
{
    return elements[element].name;
}

const char *ir_state_kind_name(ir_state_kind kind)
{
    static const char *const names[IR_STATE_KINDS] = {
        [IR_NO_STATE] = "none",       [IR_KEYS_AND_VALUES] = "keys_and_values",
        [IR_LATENTS] = "latents",     [IR_CARRIED_ROWS] = "carried_rows",
        [IR_RECURRENT] = "recurrent", [IR_HIDDEN_STATES] = "hidden_states",
        [IR_ENTRIES] = "entries",
    };
    return names[kind];
}
