/* The CPU kernels. A row's result has the same bits whatever the threads and the other rows. */
#ifndef MOEC_CPU_KERNELS_H
#define MOEC_CPU_KERNELS_H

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

/* An entry without a name ends it. */
extern const cpu_kernel cpu_row_operations[];

/* NULL when there is none. */
const cpu_kernel *cpu_kernel_named(const char *name);
void cpu_kernel_run(const cpu_kernel *kernel, const cpu_machine *machine, const void *arguments);

enum {
    CPU_MAX_LATENT_SIZE = 2048
};

void cpu_store_latent(const cpu_append_latent_arguments *arguments, size_t row,
                      const float *latent);
void cpu_turn_end(const cpu_rotated_end *end, size_t row, const float *x, float *out_turned);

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
