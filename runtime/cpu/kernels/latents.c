/* Finishes latents and appends them to their cache. attention.c attends to them.
 *
 * Computes  the norm of a row's first elements, and then the others turned.
 * Layout    cpu_cache, without values.
 * Bound by  nothing much: it touches one latent for each row. */
#include <math.h>

#include "runtime/cpu/kernels/kernels.h"

static float turned_element(const cpu_rotated_end *end, size_t row, const float *x, int index)
{
    int pairs = end->size / 2;
    int distance = end->adjacent ? 1 : pairs;
    bool is_second = end->adjacent ? index % 2 == 1 : index >= pairs;
    const float *angle =
        end->angles + 2 * (row * pairs + (end->adjacent ? index / 2 : index % pairs));
    return x[index] * angle[0] +
           (is_second ? x[index - distance] : -x[index + distance]) * angle[1];
}

void cpu_turn_end(const cpu_rotated_end *end, size_t row, const float *x, float *out_turned)
{
    for (int index = 0; index < end->size; index++)
        out_turned[index] = turned_element(end, row, x, index);
}

static void append_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_append_latent_arguments *arguments = context;
    size_t width = arguments->cache.head_size;
    size_t normed = width - arguments->end.size;
    const float *x = arguments->x + row * width;
    float squares = 0;
    for (size_t i = 0; i < normed; i++)
        squares += x[i] * x[i];
    float scale = 1 / sqrtf(squares / (float)normed + arguments->epsilon);

    size_t place = cpu_step_rows(arguments->step)[row].cache_place[arguments->cache.kind];
    size_t token = place % PAGE_TOKENS;
    uint16_t *page = (uint16_t *)arguments->cache.pages + (place - token) * width;
    for (size_t i = 0; i < width; i++)
        page[i * PAGE_TOKENS + token] = float_to_bf16(
            i < normed ? arguments->weight[i] * (x[i] * scale)
                       : turned_element(&arguments->end, row, x + normed, (int)(i - normed)));
}

void cpu_append_latent(const cpu_machine *machine, const cpu_append_latent_arguments *arguments)
{
    cpu_each_row(machine, append_row, arguments, arguments->step->row_count,
                 arguments->cache.head_size);
}
