#include "compiler/formats/load.h"

#include <string.h>

#include "compiler/formats/source.h"

/* Relative to the gain. A bias is the same for every token, so a large one would send all tokens
 * to the same experts. */
static const float RANDOM_BIAS = 0.03F;

static moec_status bind_bias(checkpoint *weights, const matrix_request *request,
                             matrix_source *source, moec_error *err)
{
    tensor_request bias = source_tensor_request(request, request->bias_name, request->rows, 0, 0);
    bias.random_high = RANDOM_BIAS * request->random_gain;
    bias.random_low = -bias.random_high;
    return checkpoint_require(weights, &bias, &source->bias, err);
}

static moec_status find_scheme(const matrix_loader *loader, const matrix_request *request,
                               weight_scheme *out_scheme)
{
    *out_scheme = (weight_scheme){0};
    const quantisation_method *method = loader->method;
    if (!method || request->role == MATRIX_EMBEDDING)
        return MOEC_OK;
    scheme_finder *find = request->experts > 0 ? method->stacked_scheme_for : method->scheme_for;
    if (!find)
        return MOEC_OK;
    *out_scheme = find(loader->settings, source_name(request, "").text);
    out_scheme->skipped = out_scheme->skipped || request->role == MATRIX_ROUTER;
    return loader->settings.reader ? loader->settings.reader->status : MOEC_OK;
}

static bool can_hold(const checkpoint_format *format, const matrix_request *request)
{
    return request->rows % format->row_multiple == 0 &&
           request->columns % format->column_multiple == 0;
}

/* The tensors decide, since a config's list of unquantised modules is often incomplete. The list
 * counts where there are none: for random weights, and to name the one that is missing. */
static bool is_quantised(const matrix_loader *loader, const matrix_request *request,
                         const weight_scheme *scheme)
{
    const tensor *plain = checkpoint_find(loader->weights, request->name);
    if (!scheme->format || (plain && tensor_holds_numbers(plain)))
        return false;
    if (checkpoint_has(loader->weights, source_name(request, scheme->codes).text))
        return true;
    /* Tools pass over a module whose shape does not suit them. */
    return !scheme->skipped && (can_hold(scheme->format, request) || request->experts > 0);
}

static bool is_finer_than_bf16(const tensor *stored)
{
    return stored->dtype == DTYPE_F16 || stored->dtype == DTYPE_F32;
}

static void count_rounding(matrix_loader *loader, const ir_matrix *matrix)
{
    weight_format format = matrix->format;
    if (format == WEIGHT_BF16)
        loader->rounded_matrices += is_finer_than_bf16(matrix->source->values);
    if (format == WEIGHT_INT4 || format == WEIGHT_INT4_FINE || format == WEIGHT_FP8_BLOCK)
        loader->rounded_scales += is_finer_than_bf16(matrix->source->scales);
}

/* `other` if the checkpoint has that tensor and lacks the usual one. */
static const char *choose_suffix(const matrix_loader *loader, const matrix_request *request,
                                 const char *usual, const char *other)
{
    bool has_other = other && checkpoint_has(loader->weights, source_name(request, other).text);
    return has_other && !checkpoint_has(loader->weights, source_name(request, usual).text) ? other
                                                                                           : usual;
}

static moec_status load_whole(matrix_loader *loader, const matrix_request *request,
                              weight_scheme scheme, const ir_matrix **out_matrix, moec_error *err)
{
    if (!is_quantised(loader, request, &scheme))
        scheme = (weight_scheme){&float_format};
    for (size_t i = 0; i < MOEC_COUNT(scheme.other_scales); i++)
        scheme.scales = choose_suffix(loader, request, scheme.scales, scheme.other_scales[i]);
    scheme.input_scale =
        choose_suffix(loader, request, scheme.input_scale, scheme.other_input_scale);
    if (!can_hold(scheme.format, request))
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "%s has %d outputs and %d inputs, but %s needs a multiple of %d and of %d",
                         request->name, request->rows, request->columns, scheme.format->name,
                         scheme.format->row_multiple, scheme.format->column_multiple);
    ir_matrix *matrix = arena_allocate(loader->arena, sizeof *matrix);
    matrix_source *source = arena_allocate(loader->arena, sizeof *source);
    if (!matrix || !source)
        return moec_out_of_memory(err);
    *source = (matrix_source){.role = request->role,
                              .scheme = scheme,
                              .stored_rows = request->rows,
                              .row_step = 1,
                              .generated = checkpoint_is_random(loader->weights)};
    *matrix = (ir_matrix){.name = request->name,
                          .experts = request->experts > 0 ? request->experts : 1,
                          .rows = request->rows,
                          .columns = request->columns,
                          .has_bias = request->bias_name != NULL,
                          .source = source,
                          .is_low_rank = request->is_low_rank};
    matrix_binding binding = {loader->weights, request, matrix, source};
    MOEC_TRY(scheme.format->bind(binding, err));
    MOEC_TRY(source_bind_input(binding, loader->arena, err));
    if (matrix->has_bias)
        MOEC_TRY(bind_bias(loader->weights, request, source, err));
    count_rounding(loader, matrix);
    if (source->has_scattered_groups && request->may_reorder)
        MOEC_TRY(source_sort_columns(binding, loader->arena, err));
    loader->reordered_matrices += source->column_order != NULL;
    *out_matrix = matrix;
    if (source->has_scattered_groups)
        return source_widen(loader, WIDENED_FOR_ACTIVATION_ORDER, out_matrix, err);
    return MOEC_OK;
}

static bool have_one_format(const ir_matrix *first, const ir_matrix *second)
{
    return first->format == second->format && first->group == second->group;
}

/* Matching names takes long with thousands of experts. So the first one's scheme serves all, unless
 * the settings name single ones. A kernel reads all in one format: if they differ, that is BF16. */
static moec_status load_each_expert(matrix_loader *loader, const matrix_request *request,
                                    const ir_matrix **out_experts, moec_error *err)
{
    int before = (int)strcspn(request->name, "*");
    matrix_request one = *request;
    one.experts = 0;
    weight_scheme scheme = {0};
    bool differ = false;
    for (int i = 0; i < request->experts; i++) {
        one.name = arena_format(loader->arena, "%.*s%d%s", before, request->name, i,
                                request->name + before + 1);
        if (!one.name)
            return moec_out_of_memory(err);
        if (i == 0 || loader->names_single_experts)
            MOEC_TRY(find_scheme(loader, &one, &scheme));
        if (loader->has_fp4_experts && scheme.format == &fp8_format)
            scheme = (weight_scheme){
                &mxfp4_format, scheme.skipped, ".weight", ".scale", {".weight_scale_inv"}};
        MOEC_TRY(load_whole(loader, &one, scheme, &out_experts[i], err));
        differ |= !have_one_format(out_experts[0], out_experts[i]);
    }
    for (int i = 0; differ && i < request->experts; i++)
        MOEC_TRY(source_widen(loader, WIDENED_FOR_OTHER_EXPERTS, &out_experts[i], err));
    return MOEC_OK;
}

static moec_status load_separate(matrix_loader *loader, const matrix_request *request,
                                 const ir_matrix **out_matrix, moec_error *err)
{
    const ir_matrix **experts =
        arena_allocate(loader->arena, (size_t)request->experts * sizeof(const ir_matrix *));
    ir_matrix *matrix = arena_allocate(loader->arena, sizeof *matrix);
    matrix_source *source = arena_allocate(loader->arena, sizeof *source);
    if (!experts || !matrix || !source)
        return moec_out_of_memory(err);
    MOEC_TRY(load_each_expert(loader, request, experts, err));
    source->experts = experts;
    *matrix = *experts[0];
    matrix->name = request->name;
    matrix->experts = request->experts;
    for (int i = 1; i < request->experts; i++)
        matrix->input = ir_join_inputs(matrix->input, experts[i]->input);
    matrix->source = source;
    *out_matrix = matrix;
    return MOEC_OK;
}

static void count_unjoined(matrix_loader *loader, const ir_matrix *matrix)
{
    const ir_matrix *last = loader->last_dense;
    loader->last_dense = matrix;
    if (!last || last->format == matrix->format ||
        !modules_are_joined(source_name(&(matrix_request){last->name}, "").text,
                            source_name(&(matrix_request){matrix->name}, "").text))
        return;
    if (loader->unjoined_matrices++ == 0)
        loader->first_unjoined = matrix->name;
}

moec_status matrix_load(matrix_loader *loader, const matrix_request *request,
                        const ir_matrix **out_matrix, moec_error *err)
{
    *out_matrix = NULL;
    if (request->separate && request->experts > 0)
        return load_separate(loader, request, out_matrix, err);
    weight_scheme scheme;
    MOEC_TRY(find_scheme(loader, request, &scheme));
    MOEC_TRY(load_whole(loader, request, scheme, out_matrix, err));
    if (request->experts == 0)
        count_unjoined(loader, *out_matrix);
    return MOEC_OK;
}

moec_status matrix_stack(matrix_loader *loader, const ir_matrix **parts, int count,
                         const char *name, const ir_matrix **out_matrix, moec_error *err)
{
    bool differ = false;
    for (int i = 1; i < count; i++)
        differ |= !have_one_format(parts[0], parts[i]) ||
                  (parts[i]->format == WEIGHT_FP8_BLOCK &&
                   parts[i - 1]->rows % FP8_BLOCK_ROW_MULTIPLE != 0);
    for (int i = 0; differ && i < count; i++)
        MOEC_TRY(source_widen(loader, WIDENED_FOR_STACKING, &parts[i], err));
    matrix_source source = {.stacked = parts, .role = parts[0]->source->role};
    ir_matrix matrix = *parts[0];
    matrix.name = name;
    matrix.source = arena_copy(loader->arena, &source, sizeof source);
    for (int i = 1; i < count; i++) {
        matrix.rows += parts[i]->rows;
        matrix.input = ir_join_inputs(matrix.input, parts[i]->input);
    }
    *out_matrix = arena_copy(loader->arena, &matrix, sizeof matrix);
    return matrix.source && *out_matrix ? MOEC_OK : moec_out_of_memory(err);
}

moec_status matrix_match_formats(matrix_loader *loader, const ir_matrix **gate,
                                 const ir_matrix **up, moec_error *err)
{
    if ((*gate)->format == (*up)->format)
        return MOEC_OK;
    MOEC_TRY(source_widen(loader, WIDENED_FOR_GATE_AND_UP, gate, err));
    return source_widen(loader, WIDENED_FOR_GATE_AND_UP, up, err);
}

matrix_role matrix_role_of(const ir_matrix *matrix)
{
    return matrix->source->role;
}
