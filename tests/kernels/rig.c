#include "tests/kernels/rig.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "compiler/formats/matrix.h"
#include "compiler/writer/writer.h"
#include "passes/pipeline.h"
#include "runtime/base/numbers.h"

enum {
    MAX_PROGRAMS = PLAN_PROGRAM_KINDS * MODULE_MAX_BUCKETS
};

#define FOUR_GIB (UINT64_C(1) << 32)

static void add_norm(test_rig *rig)
{
    ir_graph *graph = &rig->module.graph;
    /* An epsilon large enough to be missed. */
    rig->normed =
        ir_norm(graph, rig->residual, random_vector(graph, shape.hidden, 0.5F, 1.5F), 0.01F);
}

test_rig *rig_start(int vocabulary)
{
    test_rig *rig = calloc(1, sizeof *rig);
    assert_non_null(rig);
    rig->target = *device.target;
    ir_graph *graph = &rig->module.graph;
    matrix_wish wish = {
        .rows = vocabulary, .columns = shape.hidden, .gain = sqrtf(shape.hidden) / 4};
    ir_matrix *table = (ir_matrix *)random_matrix(graph, wish);
    table->has_bias = false;
    table->source->values[NAN_TOKEN * shape.hidden + 3] = NAN;
    graph->layer = IR_NO_LAYER;
    rig->residual = ir_embed(graph, table, 1);
    add_norm(rig);
    graph->layer = 0;
    return rig;
}

void rig_add_branch(test_rig *rig, ir_id branch)
{
    rig->residual = ir_add(&rig->module.graph, rig->residual, branch);
    add_norm(rig);
    rig->module.graph.layer++;
}

void rig_add_head(test_rig *rig)
{
    ir_graph *graph = &rig->module.graph;
    int vocabulary = graph->functions[0].ops.items[0].matrices[0]->rows;
    graph->layer = IR_NO_LAYER;
    rig->head = random_matrix(graph, (matrix_wish){WEIGHT_BF16, 0, vocabulary, shape.hidden, 1});
    ir_sample(graph, ir_linear(graph, ir_select(graph, rig->normed), rig->head));
}

int rig_experts(weight_format format)
{
    uint64_t expert_bytes = 2 * matrix_code_bytes(format, shape.hidden) * shape.intermediate;
    return shape.experts + (shape.is_far ? (int)(FOUR_GIB / expert_bytes) : 0);
}

/* So many that even an index of BF16 values outgrows 32 bits. */
static int pages_to_skip(const plan_file *plan)
{
    uint64_t pages = 0;
    for (size_t i = 0; shape.is_far && i < plan->buffer_count; i++)
        if (plan->buffers[i].role == PLAN_BUFFER_CACHE)
            pages = MOEC_MAX(pages, FOUR_GIB * sizeof(uint16_t) / plan->buffers[i].bytes_each);
    return (int)pages;
}

/* Exactly what each buffer must hold, so that the stand-in sees any access past that. */
static void size_buffers(test_rig *rig)
{
    const plan_file *plan = rig->plan;
    rig->skipped_pages = pages_to_skip(plan);
    uint64_t counts[PLAN_SCALES] = {
        [PLAN_SCALE_PAGES] = RIG_PAGES + rig->skipped_pages, [PLAN_SCALE_SKETCHES] = 1};
    uint64_t scratch_bytes = 0;
    for (size_t i = 0; i < plan->program_count; i++) {
        const plan_program *program = &plan->programs[i];
        plan_scale scale = plan_is_head(program->kind) ? PLAN_SCALE_HEAD_ROWS : PLAN_SCALE_ROWS;
        counts[scale] = MOEC_MAX(counts[scale], program->rows);
        scratch_bytes = MOEC_MAX(scratch_bytes, program->scratch_bytes);
    }
    counts[PLAN_SCALE_SLOTS] = MOEC_MAX(counts[PLAN_SCALE_HEAD_ROWS], REFERENCE_MAX_SEQUENCES);
    counts[PLAN_SCALE_CHAIN_ROWS] = counts[PLAN_SCALE_HEAD_ROWS];
    counts[PLAN_SCALE_STATES] = counts[PLAN_SCALE_SLOTS];
    assert_in_range(plan->buffer_count, 0, MOEC_COUNT(rig->buffer_bytes));
    for (size_t i = 0; i < plan->buffer_count; i++)
        rig->buffer_bytes[i] = plan->buffers[i].fixed_bytes +
                               plan->buffers[i].bytes_each * counts[plan->buffers[i].scale];
    int cache = plan_find_buffer(plan, PLAN_BUFFER_EXPERT_CACHE);
    if (cache >= 0)
        rig->buffer_bytes[cache] = 0;
    rig->buffer_bytes[PLAN_BUFFER_SCRATCH] = scratch_bytes;
    rig->buffer_bytes[PLAN_BUFFER_PAGE_TABLES] = sizeof(int) * STEP_MAX_CACHE_KINDS * RIG_PAGES;
}

static void compile(test_rig *rig, const char *path)
{
    moec_module *module = &rig->module;
    module->options.target = &rig->target;
    module->options.max_context = RIG_SEQUENCE_PAGES * PAGE_TOKENS;
    module->options.dump_folder = device.folder;
    assert_ok(module_compile(module, &err));
    if (!target_is_cpu(&rig->target))
        assert_ok(compile_kernels(device.nvrtc, module, NULL, &err));

    module->model.max_context = module->options.max_context;
    module->model.top_p = 1;
    module->model.repetition_penalty = 1;
    const moec_bytes none = {0};
    const atomic_bool interrupted = false;
    plan_contents contents = {
        module, "test", "test", target_is_cpu(&rig->target) ? 0 : nvrtc_oldest_driver(device.nvrtc),
        &none,  &none,  &none};
    output_file file;
    uint64_t file_bytes = 0;
    assert_ok(output_open(path, &file, &err));
    assert_ok(plan_write(&contents, &file, &(write_monitor){&interrupted}, &file_bytes, &err));
    assert_ok(output_commit(&file, &err));
    output_close(&file);
}

static program_list with_head(const test_rig *rig, const plan_program *program)
{
    const plan_program *programs = rig->plan->programs;
    program_list list = {1, {(int)(program - programs)}};
    if (program->kind == PLAN_PROGRAM_DECODE)
        list.items[list.count++] =
            (int)(rig_find(rig, PLAN_PROGRAM_HEAD, (int)program->rows) - programs);
    return list;
}

static void load_programs(const test_rig *rig)
{
    bool used[MAX_PROGRAMS];
    memset(used, true, sizeof used);
    program_list joined[MODULE_MAX_BUCKETS];
    executor_layout layout = {rig->buffer_bytes, used, .joined = joined};
    for (const plan_program *body = rig->plan->programs; body->kind == PLAN_PROGRAM_DECODE; body++)
        joined[layout.joined_count++] = with_head(rig, body);
    assert_ok(rig->runner->call->load(rig->runner, &layout, &err));
}

void rig_load(test_rig *rig, bucket_list decode, bucket_list prefill, const char *moe_backend)
{
    char path[sizeof device.folder + 16];
    snprintf(path, sizeof path, "%s/test.plan", device.folder);
    reference_open(&rig->expected, &rig->module.graph);
    rig->module.options = (module_options){NULL,
                                           decode,
                                           prefill,
                                           moe_backend,
                                           .overrides = rig->overrides,
                                           .sketch = rig->sketch,
                                           .no_fusion = rig->no_fusion};
    compile(rig, path);
    assert_ok(plan_open(path, &rig->plan, &err));
    assert_ok((target_is_cpu(&rig->target) ? cpu_executor_open : cuda_executor_open)(
        rig->plan, &(executor_options){.threads = 1}, &rig->runner, &err));
    size_buffers(rig);
    load_programs(rig);

    for (size_t i = PLAN_BUFFER_CACHE; i < rig->plan->buffer_count; i++)
        rig_poison(rig, i);
    step_slot greedy = {.top_p = 1, .repetition_penalty = 1};
    for (size_t slot = 0; slot < REFERENCE_MAX_SEQUENCES; slot++)
        rig_write(rig, PLAN_BUFFER_SLOTS, slot * sizeof greedy, &greedy, sizeof greedy);
}

int rig_close(void **state)
{
    test_rig *rig = *state;
    if (!rig)
        return 0;
    if (rig->runner)
        rig->runner->call->close(rig->runner);
    plan_close(rig->plan);
    reference_close(&rig->expected);
    module_free(&rig->module);
    free(rig);
    return 0;
}

void rig_write(const test_rig *rig, uint32_t buffer, uint64_t offset, const void *data, size_t size)
{
    assert_ok(rig->runner->call->write(rig->runner, buffer, offset, data, size, &err));
}

void *rig_read(const test_rig *rig, uint32_t buffer, uint64_t offset, size_t size)
{
    executor *runner = rig->runner;
    void *data = malloc(size + 1);
    assert_non_null(data);
    uint64_t mark = 0;
    assert_ok(runner->call->read(runner, buffer, offset, size, data, &err));
    assert_ok(runner->call->mark(runner, &mark, &err));
    assert_ok(runner->call->wait(runner, mark, &err));
    return data;
}

static void poison_range(const test_rig *rig, uint32_t buffer, uint64_t offset, size_t size)
{
    uint32_t *words = malloc(size + sizeof *words);
    assert_non_null(words);
    for (size_t i = 0; i * sizeof *words < size; i++)
        words[i] = RIG_POISON;
    rig_write(rig, buffer, offset, words, size);
    free(words);
}

void rig_poison(const test_rig *rig, uint32_t buffer)
{
    const plan_buffer *entry = &rig->plan->buffers[buffer];
    uint64_t skipped =
        entry->scale == PLAN_SCALE_PAGES ? rig->skipped_pages * entry->bytes_each : 0;
    size_t size = rig->buffer_bytes[buffer] - skipped;
    poison_range(rig, buffer, skipped, size);
    /* The bait page, and where an index that wraps around would land. */
    if (skipped > 0)
        poison_range(rig, buffer, 0, size);
}

const plan_program *rig_find(const test_rig *rig, plan_program_kind kind, int rows)
{
    for (size_t i = 0; i < rig->plan->program_count; i++)
        if (rig->plan->programs[i].kind == kind && rig->plan->programs[i].rows >= (uint32_t)rows)
            return &rig->plan->programs[i];
    fail_msg("no program of kind %d holds %d rows", kind, rows);
    abort();
}

void rig_run(const test_rig *rig, const plan_program *program)
{
    program_list list = with_head(rig, program);
    assert_ok(rig->runner->call->run(rig->runner, &list, &err));
}
