/* The CPU kernels. A row's result has the same bits whatever the threads and the other rows. */
#ifndef MOEC_CPU_KERNELS_H
#define MOEC_CPU_KERNELS_H

#include <math.h>

#include "runtime/cpu/kernels/arguments.h"
#include "runtime/cpu/kernels/pool.h"
#include "runtime/cpu/vector/vector.h"

typedef struct {
    thread_pool *pool;
    const vector_functions *vector;
} cpu_machine;

#define CPU_DECLARE_KERNEL(name)                                                                   \
    void cpu_##name(const cpu_machine *machine, const cpu_##name##_arguments *arguments);
CPU_KERNELS(CPU_DECLARE_KERNEL)

typedef void cpu_row_task(const cpu_machine *machine, const void *context, size_t row);

/* Runs the task for each row. `row_cost`, about the floats that one touches, keeps work that is
 * too small to share on the calling thread. */
void cpu_each_row(const cpu_machine *machine, cpu_row_task *task, const void *context, size_t rows,
                  size_t row_cost);

/* A kernel as a plan names it. It has either `run`, or `run_row` and arguments that start with a
 * pointer to the count of live rows. */
typedef struct {
    const char *name;
    size_t argument_bytes;
    void (*run)(const cpu_machine *machine, const void *arguments);
    cpu_row_task *run_row;
    size_t width_offset; /* With `run_row`: of an int in the arguments. */
} cpu_kernel;

#define CPU_ROW_KERNEL(kernel)                                                                     \
    {                                                                                              \
        .name = #kernel, .argument_bytes = sizeof(kernel##_arguments), .run_row = kernel##_row,    \
        .width_offset = offsetof(kernel##_arguments, width)                                        \
    }

/* An entry without a name ends each. */
extern const cpu_kernel cpu_row_operations[];
extern const cpu_kernel cpu_stream_operations[];

/* NULL when there is none. */
const cpu_kernel *cpu_kernel_named(const char *name);
void cpu_kernel_run(const cpu_kernel *kernel, const cpu_machine *machine, const void *arguments);

enum {
    CPU_MAX_LATENT_SIZE = 2048
};

float cpu_dot(const float *first, const float *second, size_t count);
/* These two may work in place. */
void cpu_normalise(const float *input, const float *weight, size_t width, float epsilon,
                   float *output);
void cpu_turn_end(const cpu_rotated_end *end, size_t row, const float *x, float *out_turned);
/* A cosine and a sine for each of `count` frequencies. */
void cpu_find_angles(int position, const float *frequencies, size_t count, float factor,
                     float *out_angles);
/* Writes what `look_up` makes of its index-th table row, which is `stored`. */
void cpu_read_table_row(const cpu_look_up_arguments *arguments, const uint8_t *stored,
                        size_t index);

static inline float cpu_sigmoid(float value)
{
    return 1 / (1 + expf(-value));
}

/* PANEL_ROWS rows whose columns lie `pitch` elements apart. */
static inline panel_view cpu_bf16_panel(const uint16_t *elements, int columns, size_t pitch)
{
    return (panel_view){.format = PANEL_BF16,
                        .columns = columns,
                        .weights = (const uint8_t *)elements,
                        .column_bytes = pitch * sizeof *elements,
                        .group = columns};
}

/* The elements that come before a block's entry, in a sequence with this page table. */
static inline size_t cpu_entry_start(const cpu_entries *entries, const int *pages, int block)
{
    int last_token = (block + 1) * entries->stride - 1;
    size_t first = pages[last_token / PAGE_TOKENS] * divide_up(PAGE_TOKENS, entries->stride);
    return (first + last_token % PAGE_TOKENS / entries->stride) * entries->width;
}

/* How many blocks a row at this position can choose among. */
static inline int cpu_candidate_blocks(cpu_blocks blocks, int position)
{
    return MOEC_MAX(position + 1 - blocks.least_tail, 0) / blocks.size;
}

/* The page table of the sequence that has this row. */
static inline const int *cpu_pages_of_row(const step_header *step, const int *page_tables, int kind,
                                          size_t row)
{
    const step_sequence *owner = step->sequences;
    while ((size_t)owner->first_row + owner->row_count <= row)
        owner++;
    return page_tables + owner->page_table[kind];
}

static inline const step_row *cpu_step_rows(const step_header *step)
{
    return (const step_row *)(step + 1);
}

#endif
