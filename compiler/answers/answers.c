#include "compiler/answers/answers.h"

#include <math.h>

#include "compiler/answers/interpreter.h"
#include "runtime/base/numbers.h"
#include "runtime/plan/step_builder.h"

enum {
    /* Two, since many models alternate between two kinds of layer. */
    LEAST_LAYERS = 2,
    /* Three pages of the cache, and enough for a window of 128 to slide. */
    MOST_TOKENS = 136,
    /* Only the first rows of the two tables of tokens are read, which keeps the cost small. */
    INPUT_TOKENS = 1024,
    LOGITS = 128,
};

static int layers_to_check(const ir_graph *graph)
{
    for (int i = 0; i < graph->op_count; i++)
        if (ir_is_moe(&graph->ops[i]))
            return MOEC_MAX(LEAST_LAYERS, graph->ops[i].layer + 1);
    return LEAST_LAYERS;
}

/* The norm that opens the next layer, or in a model without one, the norm before the head. */
static const ir_op *last_checked_op(const ir_graph *graph)
{
    int next_layer = layers_to_check(graph);
    for (int i = 0; i < graph->op_count; i++)
        if (graph->ops[i].code == IR_NORM && graph->ops[i].layer == next_layer)
            return &graph->ops[i];
    return ir_writer(graph, graph->ops[ir_head_start(graph)].inputs[0]);
}

/* NULL when memory runs out, which ir_verify reports. */
static const ir_matrix *first_rows(ir_graph *graph, const ir_matrix *matrix, int rows)
{
    ir_matrix shorter = *matrix;
    shorter.rows = MOEC_MIN(matrix->rows, rows);
    return arena_copy(&graph->arena, &shorter, sizeof shorter);
}

static void shorten_tables(ir_graph *graph)
{
    int head_start = ir_head_start(graph);
    for (int i = 0; i < graph->op_count; i++) {
        ir_op *op = &graph->ops[i];
        if (op->code == IR_EMBED)
            op->matrices[0] = first_rows(graph, op->matrices[0], INPUT_TOKENS);
        if (op->code == IR_LINEAR && i > head_start) {
            graph->values[op->outputs[0]].width = MOEC_MIN(op->matrices[0]->rows, LOGITS);
            op->matrices[0] = first_rows(graph, op->matrices[0], LOGITS);
        }
    }
}

static moec_status cut_graph(const ir_graph *whole, const ir_op *last, ir_graph *out_graph,
                             moec_error *err)
{
    int body_count = (int)(last - whole->ops) + 1;
    int head_start = ir_head_start(whole);
    int head_count = whole->op_count - head_start;
    bytes_append(&out_graph->op_storage, whole->ops, body_count * sizeof(ir_op));
    bytes_append(&out_graph->op_storage, whole->ops + head_start, head_count * sizeof(ir_op));
    bytes_append(&out_graph->value_storage, whole->values, whole->value_count * sizeof(ir_value));
    MOEC_TRY(bytes_check(&out_graph->op_storage, err));
    MOEC_TRY(bytes_check(&out_graph->value_storage, err));
    out_graph->ops = (ir_op *)out_graph->op_storage.data;
    out_graph->op_count = body_count + head_count;
    out_graph->values = (ir_value *)out_graph->value_storage.data;
    out_graph->value_count = whole->value_count;
    out_graph->ops[body_count - 1].layer = IR_NO_LAYER;
    out_graph->ops[body_count].inputs[0] = last->outputs[0];
    shorten_tables(out_graph);
    return MOEC_OK;
}

moec_status answers_prepare(moec_module *model, moec_module *out_reference, moec_error *err)
{
    MOEC_TRY(ir_verify(&model->graph, err));
    const ir_op *last = last_checked_op(&model->graph);
    model->checked_value = last->outputs[0];
    bucket_list one_bucket = {{MOEC_MIN(MOST_TOKENS, model->options.max_context)}, 1};
    out_reference->options = (module_options){.target = target_named("cpu"),
                                              .decode_buckets = one_bucket,
                                              .prefill_buckets = one_bucket,
                                              .max_context = model->options.max_context};
    return cut_graph(&model->graph, last, &out_reference->graph, err);
}

static void choose_tokens(const ir_graph *graph, int count, int32_t *out_tokens)
{
    const ir_op *embed = graph->ops;
    while (embed->code != IR_EMBED)
        embed++;
    for (int position = 0; position < count; position++)
        out_tokens[position] = (int32_t)(mix_bits(position) % embed->matrices[0]->rows);
}

static void write_step(const interpreter *machine, const int32_t *tokens, int count)
{
    int32_t *page_tables = machine->buffers[PLAN_BUFFER_PAGE_TABLES];
    step_header *step = machine->buffers[PLAN_BUFFER_STEP];
    for (int page = 0; page * PAGE_TOKENS < count; page++)
        page_tables[page] = page;
    step_add_span(step, (step_span){.row_count = count}, tokens, page_tables);
    for (int row = 0; row < count; row++)
        step_add_head_row(step, row);
}

static bool are_finite(const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return false;
    return true;
}

static moec_status run_sequence(interpreter *machine, int count, moec_bytes *out_section,
                                moec_error *err)
{
    const plan_model *model = &machine->module->model;
    int32_t tokens[MOST_TOKENS] = {0};
    choose_tokens(&machine->module->graph, count, tokens);
    write_step(machine, tokens, count);
    MOEC_TRY(interpreter_run(machine, PLAN_PROGRAM_PREFILL, err));
    MOEC_TRY(interpreter_run(machine, PLAN_PROGRAM_HEAD, err));

    plan_answers sizes = {count, model->layers, model->moe_layers, model->vocabulary};
    size_t experts = (size_t)count * model->moe_layers * model->experts_per_token;
    size_t logits = (size_t)count * model->vocabulary;
    if (!are_finite(machine->buffers[PLAN_BUFFER_LOGITS], logits))
        return MOEC_OK;
    bytes_append(out_section, &sizes, sizeof sizes);
    bytes_append(out_section, tokens, count * sizeof *tokens);
    bytes_append(out_section, machine->buffers[PLAN_BUFFER_ROUTING], experts * sizeof(int32_t));
    bytes_append(out_section, machine->buffers[PLAN_BUFFER_LOGITS], logits * sizeof(float));
    return bytes_check(out_section, err);
}

moec_status answers_compute(moec_module *reference, const atomic_bool *interrupted,
                            moec_bytes *out_section, moec_error *err)
{
    MOEC_TRY(module_compile(reference, err));
    int count = reference->options.prefill_buckets.rows[0];
    interpreter machine;
    moec_status status = interpreter_open(&machine, reference, count, interrupted, err);
    if (status == MOEC_OK)
        status = run_sequence(&machine, count, out_section, err);
    interpreter_close(&machine);
    return status;
}
