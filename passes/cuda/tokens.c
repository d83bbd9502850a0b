/* What depends on the rows' tokens: the tables that they look up, and their numbers. */
#include "passes/cuda/parts.h"
#include "passes/cuda/tiling/strips.h"

void cuda_lower_embed(lowering *lower, const ir_op *op)
{
    const ir_matrix *table = op->matrices[0];
    if (table->format != WEIGHT_BF16)
        lower_fail(lower, MOEC_UNSUPPORTED, "%s: an embedding in %s has no CUDA kernel",
                   table->name, weight_format_name(table->format));
    launch_embed(lower, cuda_row_shape(lower, table->columns),
                 (embed_constants){.tiles = tile_count(table->columns),
                                   .scaled = op->as.embed.factor != 1,
                                   .local_tokens = table->whole ? table->rows : 0,
                                   .starts_norm = op->outputs[IR_EPILOGUE] != IR_NONE},
                 (embed_arguments){
                     .step = lower_buffer(PLAN_BUFFER_STEP),
                     .slots = lower_buffer(PLAN_BUFFER_SLOTS),
                     .table = lower_weight(op->stored_matrices[0]),
                     .norm = cuda_norm_output(lower, op),
                     .factor = op->as.embed.factor,
                     .first_token = table->first_row,
                 });
}

void cuda_lower_token(lowering *lower, const ir_op *op)
{
    launch_token(lower, (launch_shape){.grid = {(uint64_t)lower->rows}},
                 (token_constants){cuda_pitch(lower, op->outputs[0])},
                 (token_arguments){lower->step, lower_buffer(PLAN_BUFFER_SLOTS),
                                   lower_output(lower, op->outputs[0])});
}

void cuda_lower_ngrams(lowering *lower, const ir_op *op)
{
    const ir_matrix *table = op->matrices[0];
    ngrams_constants constants = {
        .length = lower_width(lower, op->inputs[0]),
        .heads = op->as.ngrams.heads,
        .columns = table->columns,
        .is_fp8 = table->format == WEIGHT_FP8,
        .row_bytes = (int)op->stored_matrices[0]->unit_bytes,
        .local_rows = table->rows,
        .token_pitch = cuda_pitch(lower, op->inputs[0]),
        .pitch = cuda_pitch(lower, op->outputs[0]),
    };
    uint64_t all_heads = (uint64_t)(lower_width(lower, op->outputs[0]) / table->columns);
    launch_ngrams(lower, (launch_shape){.grid = {(uint64_t)lower->rows, all_heads}}, constants,
                  (ngrams_arguments){
                      .step = lower->step,
                      .tokens = lower_input(lower, op->inputs[0]),
                      .terms = lower_weight(op->stored_vectors[0]),
                      .table = lower_weight(op->stored_matrices[0]),
                      .result = lower_output(lower, op->outputs[0]),
                      .first_row = table->first_row,
                      .end_token = op->as.ngrams.end_token,
                  });
}
