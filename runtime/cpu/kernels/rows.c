/* Running a task for each row, and the kernels that start and end a body with one. */
#include <math.h>

#include "runtime/cpu/kernels/kernels.h"

enum {
    /* This takes some microseconds, which is well above the cost of handing out a task. */
    TASK_COST = 16384,
};

typedef struct {
    const cpu_machine *machine;
    cpu_row_task *task;
    const void *context;
    size_t rows;
    size_t rows_per_task;
} row_job;

static void run_rows(const void *context, size_t index)
{
    const row_job *job = context;
    size_t end = MOEC_MIN(job->rows, (index + 1) * job->rows_per_task);
    for (size_t row = index * job->rows_per_task; row < end; row++)
        job->task(job->machine, job->context, row);
}

void cpu_each_row(const cpu_machine *machine, cpu_row_task *task, const void *context, size_t rows,
                  size_t row_cost)
{
    row_job job = {machine, task, context, rows, divide_up(TASK_COST, MOEC_MAX(row_cost, 1))};
    pool_run(machine->pool, run_rows, &job, divide_up(rows, job.rows_per_task));
}

static int token_of(const step_header *step, const step_slot *slots, size_t row)
{
    const step_row *live = &cpu_step_rows(step)[row];
    return live->token == STEP_LAST_TOKEN ? slots[live->slot].last_token : live->token;
}

void cpu_token(const cpu_machine *machine, const cpu_token_arguments *arguments)
{
    (void)machine;
    for (size_t row = 0; row < (size_t)arguments->step->row_count; row++)
        arguments->output[row] = (float)token_of(arguments->step, arguments->slots, row);
}

static void embed_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_embed_arguments *arguments = context;
    size_t token = token_of(arguments->step, arguments->slots, row);
    size_t width = arguments->table.columns;
    const uint8_t *panel =
        arguments->table.panels + token / PANEL_ROWS * panel_bytes(PANEL_BF16, width, 0);
    const uint16_t *values = (const uint16_t *)(panel + PANEL_BIAS_BYTES) + token % PANEL_ROWS;
    for (size_t i = 0; i < width; i++)
        arguments->output[row * width + i] = bf16_to_float(values[i * PANEL_ROWS]);
}

void cpu_embed(const cpu_machine *machine, const cpu_embed_arguments *arguments)
{
    cpu_each_row(machine, embed_row, arguments, arguments->step->row_count,
                 (size_t)arguments->table.columns * PANEL_ROWS / 2);
}

static void scale_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_scale_arguments *arguments = context;
    size_t width = arguments->width;
    for (size_t i = row * width; i < (row + 1) * width; i++)
        arguments->values[i] *= arguments->factor;
}

void cpu_scale(const cpu_machine *machine, const cpu_scale_arguments *arguments)
{
    cpu_each_row(machine, scale_row, arguments, *arguments->rows, arguments->width);
}

void cpu_find_angles(int position, const float *frequencies, size_t count, float factor,
                     float *out_angles)
{
    for (size_t i = 0; i < count; i++) {
        /* The angle is rounded to a float, as it was when the model was trained. */
        float angle = (float)position * frequencies[i];
        out_angles[2 * i] = factor * cosf(angle);
        out_angles[2 * i + 1] = factor * sinf(angle);
    }
}

static void position_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_position_arguments *arguments = context;
    size_t width = arguments->width;
    cpu_find_angles(cpu_step_rows(arguments->step)[row].position, arguments->frequencies, width,
                    arguments->factor, arguments->angles + row * width * 2);
}

void cpu_position(const cpu_machine *machine, const cpu_position_arguments *arguments)
{
    const size_t sine_cost = 32;
    cpu_each_row(machine, position_row, arguments, arguments->step->row_count,
                 arguments->width * sine_cost);
}

static void select_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_select_arguments *arguments = context;
    size_t width = arguments->width;
    size_t source = arguments->step->head_rows[row].row;
    memcpy(arguments->output + row * width, arguments->input + source * width,
           width * sizeof(float));
}

void cpu_select(const cpu_machine *machine, const cpu_select_arguments *arguments)
{
    cpu_each_row(machine, select_row, arguments, arguments->step->head_row_count, arguments->width);
}
