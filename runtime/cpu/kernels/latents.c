/* Finishes latents and appends them to their cache. attention.c attends to them.
 *
 * Computes  the norm of a row's first elements, and then the others turned.
 * Layout    cpu_cache, without values.
 * Bound by  nothing much: it touches one latent for each row. */
#include "runtime/cpu/kernels/kernels.h"

static void store_latent(const cpu_append_latent_arguments *arguments, size_t row,
                         const float *latent)
{
    size_t size = arguments->cache.head_size;
    size_t place = cpu_step_rows(arguments->step)[row].cache_place[arguments->cache.kind];
    size_t token = place % PAGE_TOKENS;
    uint16_t *page = (uint16_t *)arguments->cache.pages + (place - token) * size;
    for (size_t i = 0; i < size; i++)
        page[i * PAGE_TOKENS + token] = float_to_bf16(latent[i]);
}

static void append_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_append_latent_arguments *arguments = context;
    size_t width = MOEC_MIN(arguments->cache.head_size, CPU_MAX_LATENT_SIZE);
    size_t normed = width - arguments->end.size;
    const float *x = arguments->x + row * width;
    float latent[CPU_MAX_LATENT_SIZE] = {0};
    cpu_normalise(x, arguments->weight, normed, arguments->epsilon, latent);
    cpu_turn_end(&arguments->end, row, x + normed, latent + normed);
    store_latent(arguments, row, latent);
}

void cpu_append_latent(const cpu_machine *machine, const cpu_append_latent_arguments *arguments)
{
    cpu_each_row(machine, append_row, arguments, arguments->step->row_count,
                 arguments->cache.head_size);
}
