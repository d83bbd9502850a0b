/* What Gated DeltaNet and Mamba-2 layers share. */
#ifndef MOEC_FAMILIES_RECURRENT_H
#define MOEC_FAMILIES_RECURRENT_H

#include "compiler/families/decoder.h"

enum {
    RECURRENT_MAX_TAPS = 8,
    RECURRENT_MAX_SIZE = 512, /* Of a head's keys, and of its values. */
};

/* Refuses the value heads' key unless each key head has as many of them. */
void recurrent_check_heads(decoder *model, const ir_recurrence *shape, const char *key);

/* Where a layer's queries, keys or values start within a matrix. */
typedef struct {
    const ir_matrix *matrix;
    int first_row;
} recurrent_rows;

/* A linear whose rows are taken from the three, and ordered as the shape says. --tp can cut a layer
 * only if it is grouped. */
ir_id recurrent_project(decoder *model, ir_id normed, const ir_recurrence *shape,
                        recurrent_rows queries, recurrent_rows keys, recurrent_rows values);

/* Completes `op`, which has its inputs and attributes, with the module's conv1d, A_log, dt_bias and
 * for Mamba-2 its D. With a decay floor, there is instead a convolution for each of q, k and v, and
 * no dt_bias. */
ir_id recurrent_add(decoder *model, ir_op op, const char *module, bool convolution_has_bias);

#endif
