/* The types of values, and the state that outlives a function. */
#ifndef MOEC_IR_TYPES_H
#define MOEC_IR_TYPES_H

#include <stdbool.h>
#include <stdint.h>

enum {
    IR_PADDING = 64,       /* A padded row is filled with zeros up to a multiple of this. */
    IR_JOINING_ROWS = 16,  /* Of joined matrices, each starts at a multiple of so many rows. */
    IR_SQUARES_GROUP = 16, /* The columns behind each partial sum of an IR_NORMED. */
};

typedef enum {
    IR_F32,
    IR_BF16,
    /* A norm that its readers finish: BF16 rows that are not yet divided by their root mean square,
     * and partial sums of squares. See templates/common/normed.cuh. */
    IR_NORMED,
    IR_ANGLES,        /* A cosine and a sine. */
    IR_HEAD_PRODUCTS, /* Queries, keys and values in the order of their matrix's strips. */
    IR_BATCH,         /* No row at all: it says where each replica's rows lie in a batch. */
    IR_E4M3,          /* Only a cache has it. */
    IR_ELEMENTS,
} ir_element;

/* A value has a row of `width` elements for each token. Families write unpadded IR_F32, and that is
 * what the CPU runs. */
typedef struct {
    ir_element element;
    int width;
    bool padded;
    float epsilon; /* Of an IR_NORMED. */
    int pitch;     /* Unless it is 0, the value is some columns of a product that is this wide. */
} ir_type;

/* A form is an element type with its padding. An opcode names sets of them. */
typedef unsigned ir_forms;
enum {
    FORM_F32 = 1 << 0,
    FORM_BF16 = 1 << 1,
    FORM_UNPADDED_F32 = 1 << 2,
    FORM_NORMED = 1 << 3,
    FORM_ANGLES = 1 << 4,
    FORM_HEAD_PRODUCTS = 1 << 5,
    FORM_BATCH = 1 << 6,
    FORM_COLUMNS = 1 << 7, /* Floats with a pitch. */
    FORM_E4M3 = 1 << 8,
    /* IR_CONVERT turns any of these into any other. */
    FORMS_OF_NUMBERS = FORM_F32 | FORM_BF16 | FORM_UNPADDED_F32,
    FORMS_OF_FLOATS = FORM_F32 | FORM_UNPADDED_F32 | FORM_COLUMNS,
    FORMS_OF_MATRIX_INPUT = FORM_BF16 | FORM_NORMED,
    FORMS_OF_ROWS = FORMS_OF_NUMBERS | FORM_NORMED,
};

/* The forms that a type counts as. Floats that need no padding count as padded and as unpadded. */
ir_forms ir_forms_of(ir_type type);
/* The type in the first of `forms`, in the order above. */
ir_type ir_type_in(ir_forms forms, int width);

/* The elements from the start of one row to that of the next. */
int ir_pitch(ir_type type);
uint64_t ir_row_bytes(ir_type type);
/* For the partial sums of an IR_NORMED, and otherwise 0. */
uint64_t ir_squares_row_bytes(ir_type type);
const char *ir_element_name(ir_element element);

typedef enum {
    IR_NO_STATE,
    IR_KEYS_AND_VALUES, /* In pages, for every token that a later one may see. */
    IR_LATENTS,         /* The same with one vector for each token, which serves all heads. */
    /* The same with one for each block of `stride` tokens, which lies in the page of the block's
     * last token. With a stride of 1 and a window, it serves to look back at a value's rows. */
    IR_ENTRIES,
    IR_CARRIED_ROWS, /* What a body leaves for the head, or for a draft model. */
    IR_RECURRENT,    /* Floats of a fixed size for each sequence. */
    /* What a draft model goes on from: a row for each of a sequence's latest positions, and for
     * the last position of each page, where a cached prefix may end. */
    IR_HIDDEN_STATES,
    IR_STATE_KINDS,
} ir_state_kind;

typedef struct {
    ir_state_kind kind;
    ir_type type; /* Of a carried row, a recurrent state, an entry, or a head's key or value. */
    /* These five describe keys and values. Entries may have a window too. */
    int heads;
    int window;      /* The keys that a row sees, its own included; 0 for all. */
    bool chunked;    /* The window does not slide: it starts at a multiple of its size. */
    float key_scale; /* By these two, the codes of an IR_E4M3 cache are multiplied. */
    float value_scale;
    /* No later position sees the key of position 0. A draft model has no hidden state for that. */
    bool skips_first;
    int stride; /* Of entries. */
    /* Its first buffer in the plan, from pass_declare_buffers. An IR_NORMED has a second. So have
     * hidden states, for the pages, and recurrent states, for drafted rows. */
    uint32_t buffer;
} ir_state;

/* Whether it has something in pages for each token or block that a later row may see. */
static inline bool ir_is_cache(const ir_state *state)
{
    return state->kind == IR_KEYS_AND_VALUES || state->kind == IR_LATENTS ||
           state->kind == IR_ENTRIES;
}

static inline bool ir_is_fp8_cache(const ir_state *state)
{
    return state->type.element == IR_E4M3;
}

const char *ir_state_kind_name(ir_state_kind kind);

#endif
