#include "compiler/answers/answers.h"

#include <math.h>
#include <string.h>

#include "compiler/answers/check.h"
#include "compiler/answers/interpreter.h"
#include "passes/pipeline.h"
#include "runtime/base/numbers.h"
#include "runtime/plan/step_builder.h"

enum {
    /* Three pages of the cache, and enough for a window of 128 to slide. */
    MOST_TOKENS = 136,
    /* Only the first rows of the two tables of tokens are read, which keeps the cost small. */
    INPUT_TOKENS = 1024,
    LOGITS = 128,
};

static const ir_matrix *first_rows(ir_graph *graph, const ir_matrix *matrix, int rows)
{
    ir_matrix shorter = *matrix;
    shorter.rows = MOEC_MIN(matrix->rows, rows);
    const ir_matrix *kept = arena_copy(&graph->arena, &shorter, sizeof shorter);
    graph->lacks_memory |= !kept;
    return kept ? kept : matrix;
}

static void shorten_embedding(ir_graph *graph, const ir_function *body)
{
    IR_FOR_EACH_OP (op, body)
        if (op->code == IR_EMBED)
            op->matrices[0] = first_rows(graph, op->matrices[0], INPUT_TOKENS);
}

/* Whatever lies between the head's last matrix and the sampling takes each logit by itself. */
static void shorten_logits(ir_graph *graph, ir_function *head)
{
    for (size_t i = head->ops.count - 1; i-- > 0;) {
        ir_op *op = &head->ops.items[i];
        int logits = MOEC_MIN(ir_width(head, op->outputs[0]), LOGITS);
        ir_set_type(head, op->outputs[0], (ir_type){IR_F32, logits});
        if (op->code == IR_LINEAR) {
            op->matrices[0] = first_rows(graph, op->matrices[0], LOGITS);
            return;
        }
    }
}

/* A copy of the graph whose body is the check, without any draft model. */
static void make_reference(const ir_graph *whole, ir_graph *out_graph)
{
    ir_copy(whole, out_graph);
    ir_function *body = &out_graph->functions[ir_find_function(out_graph, IR_BODY)];
    ir_free_function(body);
    *body = out_graph->functions[--out_graph->function_count];
    body->role = IR_BODY;
    while (ir_is_draft_role(out_graph->functions[out_graph->function_count - 1].role))
        ir_free_function(&out_graph->functions[--out_graph->function_count]);
    if (out_graph->lacks_memory)
        return;
    shorten_embedding(out_graph, body);
    shorten_logits(out_graph, &out_graph->functions[ir_find_function(out_graph, IR_HEAD)]);
}

moec_status answers_prepare(moec_module *model, moec_module *out_reference, moec_error *err)
{
    MOEC_TRY(ir_verify(&model->graph, err));
    add_check_function(&model->graph);
    bucket_list one_bucket = {{MOEC_MIN(MOST_TOKENS, model->options.max_context)}, 1};
    out_reference->options = (module_options){.target = target_named("cpu"),
                                              .decode_buckets = one_bucket,
                                              .prefill_buckets = one_bucket,
                                              .max_context = model->options.max_context};
    make_reference(&model->graph, &out_reference->graph);
    return ir_verify(&out_reference->graph, err);
}

static void choose_tokens(const ir_graph *graph, int count, int32_t *out_tokens)
{
    const ir_op *embed = graph->functions[ir_find_function(graph, IR_BODY)].ops.items;
    while (embed->code != IR_EMBED)
        embed++;
    for (int position = 0; position < count; position++)
        out_tokens[position] = (int32_t)(mix_bits(position) % embed->matrices[0]->rows);
}

static void write_step(const interpreter *machine, const int32_t *tokens, int count)
{
    int32_t pages[MOST_TOKENS / PAGE_TOKENS + 1] = {0};
    size_t page_count = divide_up(count, PAGE_TOKENS);
    for (size_t page = 0; page < page_count; page++)
        pages[page] = (int32_t)page;
    /* A model without attention has no page tables. */
    if (machine->module->model.cache_kind_count > 0)
        memcpy(machine->buffers[PLAN_BUFFER_PAGE_TABLES], pages, page_count * sizeof *pages);
    step_header *step = machine->buffers[PLAN_BUFFER_STEP];
    step_add_span(step, (step_span){.row_count = count}, tokens, pages);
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
