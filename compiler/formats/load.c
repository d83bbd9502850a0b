#include "compiler/formats/load.h"

#include <string.h>

#include "compiler/formats/source.h"

static const checkpoint_format *const quantised_formats[] = {&mxfp4_format};

/* Relative to the gain. A bias is the same for every token, so a large one would send all tokens
 * to the same experts. */
static const float RANDOM_BIAS = 0.03F;

const checkpoint_format *checkpoint_format_named(const char *method)
{
    for (size_t i = 0; i < MOEC_COUNT(quantised_formats); i++)
        if (strcmp(quantised_formats[i]->method, method) == 0)
            return quantised_formats[i];
    return NULL;
}

void checkpoint_format_list(moec_bytes *out_methods)
{
    for (size_t i = 0; i < MOEC_COUNT(quantised_formats); i++)
        bytes_format(out_methods, "%s%s", i > 0 ? ", " : "", quantised_formats[i]->method);
}

static moec_status bind_bias(checkpoint *weights, const matrix_request *request,
                             matrix_source *source, moec_error *err)
{
    tensor_request bias = source_tensor_request(request, request->bias_name, request->rows, 0, 0);
    bias.random_high = RANDOM_BIAS * request->random_gain;
    bias.random_low = -bias.random_high;
    return checkpoint_require(weights, &bias, &source->bias, err);
}

/* The tensors decide, since a config's list of unquantised modules is often incomplete. */
static const checkpoint_format *format_of(const matrix_loader *loader,
                                          const matrix_request *request)
{
    if (loader->quantised && loader->quantised->holds(loader->weights, request))
        return loader->quantised;
    return &float_format;
}

moec_status matrix_load(matrix_loader *loader, const matrix_request *request,
                        const ir_matrix **out_matrix, moec_error *err)
{
    *out_matrix = NULL;
    ir_matrix *matrix = arena_allocate(loader->arena, sizeof *matrix);
    matrix_source *source = arena_allocate(loader->arena, sizeof *source);
    if (!matrix || !source)
        return moec_out_of_memory(err);
    *source = (matrix_source){.stored_rows = request->rows,
                              .row_step = 1,
                              .generated = checkpoint_is_random(loader->weights)};
    *matrix = (ir_matrix){.name = request->name,
                          .experts = request->experts > 0 ? request->experts : 1,
                          .rows = request->rows,
                          .columns = request->columns,
                          .has_bias = request->bias_name != NULL,
                          .source = source};
    MOEC_TRY(format_of(loader, request)->bind(loader->weights, request, matrix, source, err));
    if (matrix->has_bias)
        MOEC_TRY(bind_bias(loader->weights, request, source, err));
    if (source->values->dtype == DTYPE_F16 || source->values->dtype == DTYPE_F32)
        loader->rounded_matrices++;
    *out_matrix = matrix;
    return MOEC_OK;
}

const ir_matrix *matrix_alternate_rows(moec_arena *arena, const ir_matrix *whole, int first,
                                       const char *name)
{
    ir_matrix *view = arena_copy(arena, whole, sizeof *whole);
    matrix_source *source = arena_copy(arena, whole->source, sizeof *source);
    if (!view || !source || !name)
        return NULL;
    source->first_row += first * source->row_step;
    source->row_step *= 2;
    view->name = name;
    view->rows = whole->rows / 2;
    view->source = source;
    return view;
}
