/* Chooses the matrices that --quantise narrows. Routers keep their bits, since they are small, and
 * an error there changes which experts run. So does the embedding, of which a step reads little. */
#include "compiler/families/decoder.h"
#include "runtime/base/units.h"

/* One kind of matrices, and what narrowing has done to them so far. */
typedef struct {
    const char *name;
    int bits;
    uint64_t wide_bytes;
    uint64_t narrow_bytes;
    /* Operations that share a matrix follow each other, and go on sharing it. */
    const ir_matrix *last_wide;
    const ir_matrix *last_narrow;
} matrix_kind;

static uint64_t bytes_of(const ir_matrix *matrix)
{
    return (uint64_t)((double)matrix->experts * matrix->rows * matrix->columns *
                      weight_format_bits(matrix->format) / 8);
}

static void narrow(decoder *model, matrix_kind *kind, const ir_matrix **matrix)
{
    const ir_matrix *wide = *matrix;
    if (kind->bits == 0 || weight_code_bits(wide->format) <= kind->bits || decoder_failed(model))
        return;
    if (wide == kind->last_wide) {
        *matrix = kind->last_narrow;
        return;
    }
    config_reader *reader = model->config.reader;
    reader->status = matrix_narrow(&model->graph->arena, kind->bits, matrix, reader->err);
    kind->last_wide = wide;
    kind->last_narrow = *matrix;
    kind->wide_bytes += bytes_of(wide);
    kind->narrow_bytes += bytes_of(*matrix);
}

static bool is_activation(const ir_op *op)
{
    return op && (op->code == IR_GLU || op->code == IR_GELU_GLU || op->code == IR_SQUARED_RELU);
}

/* The input of the feed-forward block that a linear belongs to, or IR_NONE. */
static ir_id block_input(const ir_function *function, const ir_op *linear)
{
    const ir_op *before = ir_writer(function, linear->inputs[0]);
    if (is_activation(before))
        return ir_writer(function, before->inputs[0])->inputs[0];
    return is_activation(ir_only_reader(function, linear->outputs[0])) ? linear->inputs[0]
                                                                       : IR_NONE;
}

/* A shared expert in the routed ones' format must stay in it, or it would need launches of its own.
 */
static bool goes_with_experts(const ir_function *function, const ir_op *linear)
{
    ir_id input = block_input(function, linear);
    if (input == IR_NONE)
        return false;
    const ir_value *value = &function->values.items[input];
    for (int i = value->writer; i <= value->last_reader; i++) {
        const ir_op *op = &function->ops.items[i];
        if (op->code == IR_EXPERTS && op->inputs[0] == input)
            return op->matrices[0]->format == linear->matrices[0]->format;
    }
    return false;
}

static void report_kind(decoder *model, const matrix_kind *kind)
{
    if (kind->wide_bytes > 0)
        bytes_format(model->notices, "--quantise rounds the %s to %d bits: %s in place of %s\n",
                     kind->name, kind->bits, size_in_words(kind->narrow_bytes).text,
                     size_in_words(kind->wide_bytes).text);
    else if (kind->bits > 0)
        bytes_format(model->notices, "--quantise finds no %s of more than %d bits\n", kind->name,
                     kind->bits);
}

static void narrow_function(decoder *model, const ir_function *function, matrix_kind *dense,
                            matrix_kind *experts)
{
    IR_FOR_EACH_OP (op, function)
        if (op->code == IR_LINEAR && matrix_role_of(op->matrices[0]) != MATRIX_ROUTER)
            narrow(model, goes_with_experts(function, op) ? experts : dense, &op->matrices[0]);
        else if (op->code == IR_GROUP_LINEAR)
            narrow(model, dense, &op->matrices[0]);
    IR_FOR_EACH_OP (op, function)
        for (int k = 0; op->code == IR_EXPERTS && op->matrices[k]; k++)
            narrow(model, experts, &op->matrices[k]);
}

void decoder_quantise(decoder *model, int dense_bits, int expert_bits)
{
    matrix_kind dense = {"dense matrices", dense_bits};
    matrix_kind experts = {"experts", expert_bits};
    for (int i = 0; i < model->graph->function_count; i++)
        narrow_function(model, &model->graph->functions[i], &dense, &experts);
    report_kind(model, &dense);
    report_kind(model, &experts);
}

void decoder_narrow(decoder *model, const ir_function *function, int bits)
{
    matrix_kind all = {.bits = bits};
    narrow_function(model, function, &all, &all);
}
