/* A table that is only looked up, and so large that a checkpoint has it in shards of rows. They are
 * BF16, or F8_E4M3 with one scale for them all. */
#include "compiler/formats/source.h"
#include "runtime/base/numbers.h"

static moec_status load_shard(matrix_loader *loader, const matrix_request *request,
                              const tensor *scale, const ir_matrix **out_shard, moec_error *err)
{
    if (!scale)
        return matrix_load(loader, request, out_shard, err);
    matrix_source *source = arena_allocate(loader->arena, sizeof *source);
    ir_matrix *shard = arena_allocate(loader->arena, sizeof *shard);
    if (!source || !shard)
        return moec_out_of_memory(err);
    *source = (matrix_source){.role = MATRIX_EMBEDDING,
                              .scheme = {&fp8_format, .codes = ".weight"},
                              .scales = scale,
                              .stored_rows = request->rows,
                              .row_step = 1};
    *shard = (ir_matrix){request->name,
                         WEIGHT_FP8,
                         1,
                         request->rows,
                         request->columns,
                         .source = source,
                         .group = request->columns};
    *out_shard = shard;
    return fp8_bind_codes((matrix_binding){loader->weights, request, shard, source}, err);
}

static const char *shard_name(matrix_loader *loader, const char *module, int index)
{
    return arena_format(loader->arena, "%s.shard_%d.weight", module, index);
}

/* Gives NULL for a table in BF16. Random weights are FP8 where the config says so. */
static moec_status find_scale(matrix_loader *loader, const char *module, const tensor **out_scale,
                              moec_error *err)
{
    const char *first_name = shard_name(loader, module, 0);
    const char *scale_name = arena_format(loader->arena, "%s.weight_scale", module);
    if (!first_name || !scale_name)
        return moec_out_of_memory(err);
    const tensor *first = checkpoint_find(loader->weights, first_name);
    bool is_listed = loader->method && config_value(loader->settings, "modules_to_convert");
    *out_scale = NULL;
    if (first ? first->dtype != DTYPE_F8_E4M3 : !is_listed)
        return MOEC_OK;
    float random_scale = (float)(1 / FP8_RANDOM_SPREAD);
    tensor_request scale = {scale_name, .random_low = random_scale, .random_high = random_scale};
    return checkpoint_require(loader->weights, &scale, out_scale, err);
}

moec_status matrix_load_table(matrix_loader *loader, const matrix_request *request, int most_shards,
                              const ir_matrix **out_matrix, moec_error *err)
{
    matrix_request one = *request;
    one.role = MATRIX_EMBEDDING;
    int rows_each = (int)divide_up((uint64_t)request->rows, (uint64_t)most_shards);
    int count = (int)divide_up((uint64_t)request->rows, (uint64_t)rows_each);
    const ir_matrix **shards =
        arena_allocate(loader->arena, (size_t)count * sizeof(const ir_matrix *));
    if (!shards)
        return moec_out_of_memory(err);
    const tensor *scale = NULL;
    MOEC_TRY(find_scale(loader, request->name, &scale, err));
    for (int i = 0; i < count; i++) {
        one.name = shard_name(loader, request->name, i);
        one.rows = MOEC_MIN(rows_each, request->rows - i * rows_each);
        if (!one.name)
            return moec_out_of_memory(err);
        MOEC_TRY(load_shard(loader, &one, scale, &shards[i], err));
    }
    return matrix_stack(loader, shards, count, request->name, out_matrix, err);
}
