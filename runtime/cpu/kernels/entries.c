/* The kernels that read a value's earlier rows: IR_APPEND_ENTRY and IR_LOOK_BACK.
 *
 * Layout    cpu_entries. Each first stores all of the step's rows, and then reads only stored ones.
 * Bound by  memory. */
#include <math.h>

#include "runtime/cpu/kernels/kernels.h"

static const step_row *row_at(const step_header *step, size_t row)
{
    return &cpu_step_rows(step)[row];
}

static void store_rounded(const float *values, size_t count, uint16_t *out_values)
{
    for (size_t i = 0; i < count; i++)
        out_values[i] = float_to_bf16(values[i]);
}

static size_t input_width(const cpu_append_entry_arguments *arguments)
{
    return (size_t)arguments->entries.width * (1 + arguments->overlaps);
}

static void keep_inputs(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_append_entry_arguments *arguments = context;
    const cpu_entries *history = &arguments->history;
    size_t width = input_width(arguments);
    size_t place = row_at(arguments->step, row)->cache_place[history->kind];
    uint16_t *kept = (uint16_t *)history->pages + place * history->width;
    store_rounded(arguments->x + row * width, width, kept);
    if (arguments->logits)
        store_rounded(arguments->logits + row * width, width, kept + width);
}

/* The rows that an entry is made of. */
typedef struct {
    const cpu_append_entry_arguments *arguments;
    const int *pages;
    int first;
    int block_start;
    int end;
} pooled_rows;

typedef struct {
    float value;
    float logit;
} pooled_element;

static pooled_element element_at(const pooled_rows *rows, int position, size_t column)
{
    const cpu_append_entry_arguments *arguments = rows->arguments;
    const cpu_entries *history = &arguments->history;
    const uint16_t *kept =
        (const uint16_t *)history->pages + cpu_entry_start(history, rows->pages, position);
    size_t width = input_width(arguments);
    if (arguments->overlaps && position >= rows->block_start)
        column += width / 2;
    pooled_element element = {bf16_to_float(kept[column])};
    if (arguments->logits)
        element.logit =
            bf16_to_float(kept[width + column]) +
            arguments->position_bias[position % arguments->entries.stride * width + column];
    return element;
}

static float pool_column(const pooled_rows *rows, size_t column)
{
    float highest = -INFINITY;
    for (int position = rows->first; position < rows->end; position++)
        highest = fmaxf(highest, element_at(rows, position, column).logit);
    float sum = 0;
    float total = 0;
    for (int position = rows->first; position < rows->end; position++) {
        pooled_element element = element_at(rows, position, column);
        float weight = expf(element.logit - highest);
        sum += weight * element.value;
        total += weight;
    }
    return sum / total;
}

static void pool(const cpu_append_entry_arguments *arguments, size_t row, float *out_entry)
{
    int stride = arguments->entries.stride;
    int end = row_at(arguments->step, row)->position + 1;
    pooled_rows rows = {
        arguments,
        cpu_pages_of_row(arguments->step, arguments->page_tables, arguments->history.kind, row),
        .first = MOEC_MAX(end - stride * (1 + arguments->overlaps), 0),
        .block_start = end - stride,
        .end = end,
    };
    for (size_t column = 0; column < (size_t)arguments->entries.width; column++)
        out_entry[column] = pool_column(&rows, column);
}

static void turn_entry(const cpu_append_entry_arguments *arguments, int position, float *entry)
{
    float angles[CPU_MAX_LATENT_SIZE];
    cpu_find_angles(position, arguments->frequencies, arguments->turn.rotated / 2,
                    arguments->angle_factor, angles);
    cpu_rotated_end part = {angles, arguments->turn.rotated, arguments->turn.adjacent};
    cpu_turn_end(&part, 0, entry + arguments->turn.first, entry + arguments->turn.first);
}

static void make_entry(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_append_entry_arguments *arguments = context;
    const cpu_entries *entries = &arguments->entries;
    int end = row_at(arguments->step, row)->position + 1;
    if (end % entries->stride != 0 || entries->width > CPU_MAX_LATENT_SIZE)
        return;
    size_t size = entries->width;
    float entry[CPU_MAX_LATENT_SIZE];
    if (arguments->history.pages)
        pool(arguments, row, entry);
    else
        memcpy(entry, arguments->x + row * size, size * sizeof(float));
    if (arguments->norm)
        cpu_normalise(entry, arguments->norm, size, arguments->epsilon, entry);
    turn_entry(arguments, end - entries->stride, entry);
    const int *pages =
        cpu_pages_of_row(arguments->step, arguments->page_tables, entries->kind, row);
    store_rounded(entry, size,
                  (uint16_t *)entries->pages +
                      cpu_entry_start(entries, pages, end / entries->stride - 1));
}

void cpu_append_entry(const cpu_machine *machine, const cpu_append_entry_arguments *arguments)
{
    const size_t exponential_cost = 32;
    size_t rows = arguments->step->row_count;
    if (arguments->history.pages)
        cpu_each_row(machine, keep_inputs, arguments, rows, arguments->history.width);
    cpu_each_row(machine, make_entry, arguments, rows, input_width(arguments) * exponential_cost);
}

static void keep_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_look_back_arguments *arguments = context;
    size_t width = arguments->history.width;
    size_t place = row_at(arguments->step, row)->cache_place[arguments->history.kind];
    memcpy((float *)arguments->history.pages + place * width, arguments->x + row * width,
           width * sizeof(float));
}

static void gather_taps(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_look_back_arguments *arguments = context;
    const cpu_entries *history = &arguments->history;
    const int *pages =
        cpu_pages_of_row(arguments->step, arguments->page_tables, history->kind, row);
    size_t width = history->width;
    for (int tap = 0; tap < arguments->taps; tap++) {
        int position = row_at(arguments->step, row)->position -
                       (arguments->taps - 1 - tap) * arguments->dilation;
        float *output = arguments->output + (row * arguments->taps + tap) * width;
        if (position >= 0)
            memcpy(output, (float *)history->pages + cpu_entry_start(history, pages, position),
                   width * sizeof(float));
        for (size_t i = 0; position < 0 && i < width; i++)
            output[i] = arguments->fill;
    }
}

void cpu_look_back(const cpu_machine *machine, const cpu_look_back_arguments *arguments)
{
    size_t rows = arguments->step->row_count;
    size_t width = arguments->history.width;
    cpu_each_row(machine, keep_row, arguments, rows, width);
    cpu_each_row(machine, gather_taps, arguments, rows, width * arguments->taps);
}
