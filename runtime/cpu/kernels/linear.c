/* Matrices times rows, for dense layers, for experts and for heads.
 *
 * Computes  output = matrix input + bias, summed in FP32.
 * Layout    panel.h. A task takes a block of inputs through a run of panels.
 * Bound by  memory for a few inputs: the matrix is read once per block of CPU_BLOCK_INPUTS. For
 *           more, by multiply-adds, with a panel and the block's inputs in the cache. */
#include "runtime/cpu/kernels/kernels.h"

enum {
    TASKS_PER_THREAD = 8, /* This is enough that no thread waits long for the last task. */
};

typedef struct {
    const vector_functions *vector;
    const cpu_matrix *matrix;
    const float *input;
    float *output;
    size_t rows;                                /* Experts do not use this. */
    const cpu_expert_linear_arguments *experts; /* NULL in a dense layer. */
    const cpu_head_linear_arguments *heads;     /* NULL unless each head has a matrix. */
    size_t panels;
    size_t panels_per_task;
    size_t tasks_per_block;
} linear_job;

typedef struct {
    size_t expert;
    int count;
    const float *inputs[CPU_BLOCK_INPUTS];
    float *outputs[CPU_BLOCK_INPUTS];
} block_rows;

static void find_dense_rows(const linear_job *job, size_t block, block_rows *out_rows)
{
    size_t first = block * CPU_BLOCK_INPUTS;
    out_rows->expert = 0;
    out_rows->count = (int)MOEC_MIN(CPU_BLOCK_INPUTS, job->rows - first);
    for (int i = 0; i < out_rows->count; i++) {
        out_rows->inputs[i] = job->input + (first + i) * job->matrix->columns;
        out_rows->outputs[i] = job->output + (first + i) * job->matrix->rows;
    }
}

static void find_expert_rows(const linear_job *job, size_t block, block_rows *out_rows)
{
    const cpu_block *pairs = &job->experts->blocks[block];
    out_rows->expert = pairs->expert;
    out_rows->count = pairs->count;
    for (int i = 0; i < out_rows->count; i++) {
        size_t pair = job->experts->pairs[pairs->first + i];
        out_rows->inputs[i] =
            job->input + pair / job->experts->pairs_per_input * job->matrix->columns;
        out_rows->outputs[i] = job->output + pair * job->matrix->rows;
    }
}

static void find_head_rows(const linear_job *job, size_t block, block_rows *out_rows)
{
    size_t heads = job->heads->heads;
    size_t rotated = job->heads->end.size;
    size_t first = block / heads * CPU_BLOCK_INPUTS;
    out_rows->expert = block % heads;
    out_rows->count = (int)MOEC_MIN(CPU_BLOCK_INPUTS, job->rows - first);
    for (int i = 0; i < out_rows->count; i++) {
        size_t head = (first + i) * heads + out_rows->expert;
        out_rows->inputs[i] = job->input + head * (job->matrix->columns + rotated);
        out_rows->outputs[i] = job->output + head * (job->matrix->rows + rotated);
    }
}

static void multiply_panel(const linear_job *job, const block_rows *rows, size_t panel)
{
    const cpu_matrix *matrix = job->matrix;
    const uint8_t *start =
        matrix->panels + (rows->expert * job->panels + panel) *
                             panel_bytes(matrix->format, matrix->columns, matrix->group);
    panel_view view = {
        .format = matrix->format,
        .columns = matrix->columns,
        .weights = start + PANEL_BIAS_BYTES,
        .column_bytes = PANEL_ROWS * (panel_has_bytes(matrix->format) ? 1 : sizeof(uint16_t)),
        .scales = start + panel_scales_offset(matrix->format, matrix->columns),
        .group = matrix->group,
    };
    panel_sums sums[CPU_BLOCK_INPUTS];
    job->vector->multiply(&view, rows->inputs, rows->count, sums);

    const float *bias = (const float *)start;
    size_t first_row = panel * PANEL_ROWS;
    size_t live_rows = MOEC_MIN(PANEL_ROWS, matrix->rows - first_row);
    for (int i = 0; i < rows->count; i++) {
        for (size_t row = 0; row < live_rows; row++)
            rows->outputs[i][first_row + row] = sums[i].rows[row] + bias[row];
    }
}

static void run_task(const void *context, size_t index)
{
    const linear_job *job = context;
    block_rows rows;
    if (job->experts)
        find_expert_rows(job, index / job->tasks_per_block, &rows);
    else if (job->heads)
        find_head_rows(job, index / job->tasks_per_block, &rows);
    else
        find_dense_rows(job, index / job->tasks_per_block, &rows);
    size_t first = index % job->tasks_per_block * job->panels_per_task;
    size_t end = MOEC_MIN(job->panels, first + job->panels_per_task);
    for (size_t panel = first; panel < end; panel++)
        multiply_panel(job, &rows, panel);
}

static void run_blocks(const cpu_machine *machine, linear_job job, size_t blocks)
{
    if (blocks == 0)
        return;
    size_t wanted_tasks = (size_t)pool_threads(machine->pool) * TASKS_PER_THREAD;
    job.vector = machine->vector;
    job.panels = divide_up(job.matrix->rows, PANEL_ROWS);
    job.panels_per_task = MOEC_MAX(1, job.panels / divide_up(wanted_tasks, blocks));
    job.tasks_per_block = divide_up(job.panels, job.panels_per_task);
    pool_run(machine->pool, run_task, &job, blocks * job.tasks_per_block);
}

void cpu_linear(const cpu_machine *machine, const cpu_linear_arguments *arguments)
{
    linear_job job = {
        .matrix = &arguments->matrix,
        .input = arguments->input,
        .output = arguments->output,
        .rows = *arguments->rows,
    };
    run_blocks(machine, job, divide_up(job.rows, CPU_BLOCK_INPUTS));
}

static void turn_ends(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_head_linear_arguments *arguments = context;
    const cpu_linear_arguments *linear = &arguments->linear;
    size_t rotated = arguments->end.size;
    for (size_t end = row * arguments->heads + 1; end <= (row + 1) * arguments->heads; end++)
        cpu_turn_end(&arguments->end, row,
                     linear->input + end * (linear->matrix.columns + rotated) - rotated,
                     linear->output + end * (linear->matrix.rows + rotated) - rotated);
}

void cpu_head_linear(const cpu_machine *machine, const cpu_head_linear_arguments *arguments)
{
    linear_job job = {
        .matrix = &arguments->linear.matrix,
        .input = arguments->linear.input,
        .output = arguments->linear.output,
        .rows = *arguments->linear.rows,
        .heads = arguments,
    };
    run_blocks(machine, job, divide_up(job.rows, CPU_BLOCK_INPUTS) * arguments->heads);
    cpu_each_row(machine, turn_ends, arguments, job.rows,
                 (size_t)arguments->heads * arguments->end.size);
}

void cpu_expert_linear(const cpu_machine *machine, const cpu_expert_linear_arguments *arguments)
{
    linear_job job = {
        .matrix = &arguments->matrix,
        .input = arguments->input,
        .output = arguments->output,
        .experts = arguments,
    };
    size_t blocks = 0;
    while (arguments->blocks[blocks].count > 0)
        blocks++;
    run_blocks(machine, job, blocks);
}
