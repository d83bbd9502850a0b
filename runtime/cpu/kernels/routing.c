/* Choosing experts, sorting rows by expert, and adding up what the experts gave. */
#include <math.h>
#include <stdbool.h>

#include "runtime/cpu/kernels/kernels.h"

static bool is_chosen(const cpu_choice *choices, int count, int expert)
{
    for (int i = 0; i < count; i++) {
        if (choices[i].expert == expert)
            return true;
    }
    return false;
}

/* Even among NaNs this is an expert that exists and has not been chosen. */
static int next_best_expert(const float *logits, int experts, const cpu_choice *choices, int count)
{
    int best = 0;
    while (is_chosen(choices, count, best))
        best++;
    for (int expert = best + 1; expert < experts; expert++) {
        if (logits[expert] > logits[best] && !is_chosen(choices, count, expert))
            best = expert;
    }
    return best;
}

static void weigh_choices(const cpu_route_arguments *arguments, const float *logits,
                          cpu_choice *choices)
{
    bool of_all = arguments->weighting == CPU_SOFTMAX_OF_ALL;
    float highest = logits[choices[0].expert];
    float total = 0;
    for (int i = 0; i < (of_all ? arguments->experts : arguments->top_k); i++)
        total += expf(logits[of_all ? i : choices[i].expert] - highest);
    for (int i = 0; i < arguments->top_k; i++) {
        float logit = logits[choices[i].expert];
        choices[i].weight = arguments->weighting == CPU_SIGMOID ? 1 / (1 + expf(-logit))
                                                                : expf(logit - highest) / total;
    }
}

static void route_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_route_arguments *arguments = context;
    const float *logits = arguments->logits + row * arguments->experts;
    cpu_choice *choices = arguments->choices + row * arguments->top_k;
    for (int i = 0; i < arguments->top_k; i++) {
        int expert = next_best_expert(logits, arguments->experts, choices, i);
        arguments->record[row * arguments->record_stride + i] = expert;
        choices[i].expert = expert;
    }
    weigh_choices(arguments, logits, choices);
}

void cpu_route(const cpu_machine *machine, const cpu_route_arguments *arguments)
{
    cpu_each_row(machine, route_row, arguments, *arguments->rows,
                 (size_t)arguments->experts * arguments->top_k);
}

void cpu_group(const cpu_machine *machine, const cpu_group_arguments *arguments)
{
    (void)machine;
    int pair_count = *arguments->rows * arguments->top_k;
    int *cursors = arguments->cursors;
    memset(cursors, 0, arguments->experts * sizeof *cursors);
    for (int pair = 0; pair < pair_count; pair++)
        cursors[arguments->choices[pair].expert]++;

    cpu_block *block = arguments->blocks;
    int first = 0;
    for (int expert = 0; expert < arguments->experts; expert++) {
        int count = cursors[expert];
        for (int done = 0; done < count; done += CPU_BLOCK_INPUTS)
            *block++ = (cpu_block){expert, first + done, MOEC_MIN(CPU_BLOCK_INPUTS, count - done)};
        cursors[expert] = first;
        first += count;
    }
    *block = (cpu_block){0};

    for (int pair = 0; pair < pair_count; pair++)
        arguments->pairs[cursors[arguments->choices[pair].expert]++] = pair;
}

static void weigh_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_weigh_arguments *arguments = context;
    size_t width = arguments->width;
    size_t top_k = arguments->top_k;
    for (size_t pair = row * top_k; pair < (row + 1) * top_k; pair++) {
        cpu_choice choice = arguments->choices[pair];
        for (size_t i = 0; i < width; i++)
            arguments->output[pair * width + i] = choice.weight * arguments->input[row * width + i];
        arguments->unit_choices[pair] = (cpu_choice){choice.expert, 1};
    }
}

void cpu_weigh(const cpu_machine *machine, const cpu_weigh_arguments *arguments)
{
    cpu_each_row(machine, weigh_row, arguments, *arguments->rows,
                 (size_t)arguments->width * arguments->top_k);
}

static void combine_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_combine_arguments *arguments = context;
    size_t width = arguments->width;
    size_t top_k = arguments->top_k;
    float *output = arguments->output + row * width;
    memset(output, 0, width * sizeof *output);
    for (size_t pair = row * top_k; pair < (row + 1) * top_k; pair++) {
        float weight = arguments->choices[pair].weight;
        for (size_t i = 0; i < width; i++)
            output[i] += weight * arguments->input[pair * width + i];
    }
}

void cpu_combine(const cpu_machine *machine, const cpu_combine_arguments *arguments)
{
    cpu_each_row(machine, combine_row, arguments, *arguments->rows,
                 (size_t)arguments->width * arguments->top_k);
}
