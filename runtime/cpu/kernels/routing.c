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
        choices[i].weight = arguments->weighting == CPU_SIGMOID ? cpu_sigmoid(logit)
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

static void find_scores(const cpu_route_by_rule_arguments *rule, const float *logits, float *scores)
{
    float highest = logits[0];
    for (int expert = 1; expert < rule->experts; expert++)
        highest = fmaxf(highest, logits[expert]);
    float total = 0;
    for (int expert = 0; expert < rule->experts; expert++) {
        float logit = logits[expert];
        if (rule->score == CPU_SCORE_SOFTMAX)
            scores[expert] = expf(logit - highest);
        else if (rule->score == CPU_SCORE_SIGMOID)
            scores[expert] = cpu_sigmoid(logit);
        else
            scores[expert] = sqrtf(fmaxf(logit, 0) + log1pf(expf(-fabsf(logit))));
        total += scores[expert];
    }
    for (int expert = 0; rule->score == CPU_SCORE_SOFTMAX && expert < rule->experts; expert++)
        scores[expert] /= total;
}

/* Gives the experts of all but the best groups the lowest merit. */
static void keep_best_groups(const cpu_route_by_rule_arguments *rule, float *merits, float *worths)
{
    int size = rule->experts / rule->groups;
    for (int group = 0; group < rule->groups; group++) {
        const float *own = merits + (size_t)group * size;
        cpu_choice best = {next_best_expert(own, size, NULL, 0)};
        worths[group] = own[best.expert] + own[next_best_expert(own, size, &best, 1)];
    }
    for (int group = 0; group < rule->groups; group++) {
        int better = 0;
        for (int other = 0; other < rule->groups; other++)
            better +=
                other < group ? worths[other] >= worths[group] : worths[other] > worths[group];
        for (int i = 0; better >= rule->top_groups && i < size; i++)
            merits[group * size + i] = -INFINITY;
    }
}

static void route_by_rule_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const float least_total = 1e-20F;
    const cpu_route_by_rule_arguments *rule = context;
    const float *logits = rule->logits + row * rule->experts;
    float *scores = rule->workspace + row * 3 * rule->experts;
    float *merits = scores + rule->experts;
    cpu_choice *choices = rule->choices + row * rule->top_k;
    find_scores(rule, logits, scores);
    /* Scores rank as their logits do, except that rounding makes more of them tie. */
    bool ranks_logits = !rule->bias && rule->groups == 0;
    for (int expert = 0; expert < rule->experts; expert++)
        merits[expert] =
            ranks_logits ? logits[expert] : scores[expert] + (rule->bias ? rule->bias[expert] : 0);
    if (rule->groups > 0)
        keep_best_groups(rule, merits, merits + rule->experts);
    float total = 0;
    for (int i = 0; i < rule->top_k; i++) {
        int expert = next_best_expert(merits, rule->experts, choices, i);
        rule->record[row * rule->record_stride + i] = expert;
        choices[i] = (cpu_choice){expert, scores[expert]};
        total += scores[expert];
    }
    float factor = rule->normalised ? rule->scale / (total + least_total) : rule->scale;
    for (int i = 0; i < rule->top_k; i++)
        choices[i].weight *=
            factor * (rule->expert_scales ? rule->expert_scales[choices[i].expert] : 1);
}

void cpu_route_by_rule(const cpu_machine *machine, const cpu_route_by_rule_arguments *arguments)
{
    cpu_each_row(machine, route_by_rule_row, arguments, *arguments->rows,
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
