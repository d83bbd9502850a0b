/* Finds kernels by the names that plans give them. */
#include "runtime/cpu/kernels/kernels.h"

#define DEFINE_RUN(name)                                                                           \
    _Static_assert(sizeof(cpu_##name##_arguments) <= CPU_MAX_ARGUMENT_BYTES, "they fit");          \
    static void run_##name(const cpu_machine *machine, const void *arguments)                      \
    {                                                                                              \
        cpu_##name(machine, arguments);                                                            \
    }
CPU_KERNELS(DEFINE_RUN)

#define ENTRY(name) {#name, sizeof(cpu_##name##_arguments), run_##name},
/* A runtime that does not know a format must refuse the plan, so each new one gets new names. */
#define INT8_ENTRY(name) {#name "_int8", sizeof(cpu_##name##_arguments), run_##name},
static const cpu_kernel other_kernels[] = {CPU_KERNELS(ENTRY) INT8_ENTRY(linear)
                                               INT8_ENTRY(expert_linear){0}};

static const cpu_kernel *find_in(const cpu_kernel *table, const char *name)
{
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    return table->name ? table : NULL;
}

const cpu_kernel *cpu_kernel_named(const char *name)
{
    const cpu_kernel *const tables[] = {cpu_row_operations, cpu_stream_operations, other_kernels};
    const cpu_kernel *found = NULL;
    for (size_t i = 0; !found && i < MOEC_COUNT(tables); i++)
        found = find_in(tables[i], name);
    return found;
}

void cpu_kernel_run(const cpu_kernel *kernel, const cpu_machine *machine, const void *arguments)
{
    if (kernel->run) {
        kernel->run(machine, arguments);
        return;
    }
    const int *live_rows;
    int width;
    memcpy(&live_rows, arguments, sizeof live_rows);
    memcpy(&width, (const char *)arguments + kernel->width_offset, sizeof width);
    cpu_each_row(machine, kernel->run_row, arguments, *live_rows, width);
}
