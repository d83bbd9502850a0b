/* Reads memory as fast as the threads can, which gives the floor for a decode step. */
#include "runtime/cpu/kernels/kernels.h"

enum {
    CHUNK_BYTES = 1 << 20
};

static void read_chunk(const cpu_machine *machine, const void *context, size_t chunk)
{
    const cpu_probe_arguments *arguments = context;
    size_t first = chunk * CHUNK_BYTES;
    size_t bytes = MOEC_MIN(CHUNK_BYTES, arguments->bytes - first);
    volatile uint32_t folded =
        machine->vector->fold(arguments->data + first, bytes - bytes % PANEL_ALIGNMENT);
    (void)folded;
}

void cpu_probe(const cpu_machine *machine, const cpu_probe_arguments *arguments)
{
    cpu_each_row(machine, read_chunk, arguments, divide_up(arguments->bytes, CHUNK_BYTES),
                 CHUNK_BYTES / sizeof(float));
}
