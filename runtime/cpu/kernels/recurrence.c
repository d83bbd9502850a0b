/* Recurrent layers. A task takes some columns, or one head, through all of a sequence's rows. */
#include <math.h>
#include <stdbool.h>

#include "runtime/cpu/kernels/kernels.h"

enum {
    TASK_COLUMNS = 256,
    VALUE_RUN = 128,    /* The columns of a head's state are independent, and go in runs. */
    DRAFT_RUN = 32,     /* Drafts work on a copy of so many. */
    MAX_KEY_SIZE = 512, /* The compiler takes no larger one. */
};

static const float LENGTH_EPSILON = 1e-6F;

/* The same part of each of a sequence's states. */
typedef struct {
    const cpu_states *states;
    const state_places *places;
    size_t first_float;
} state_part;

static float *part_at(const state_part *part, int place)
{
    return part->states->all + (size_t)place * part->states->floats + part->first_float;
}

/* A part is `rows` runs of `count` floats, which lie `pitch` apart. */
typedef struct {
    size_t rows;
    size_t count;
    size_t pitch;
} part_shape;

static void copy_part(const state_part *part, part_shape shape, int from, int to)
{
    for (size_t row = 0; row < shape.rows && from != to; row++)
        memcpy(part_at(part, to) + row * shape.pitch, part_at(part, from) + row * shape.pitch,
               shape.count * sizeof(float));
}

/* Gives the sequence's own part, as it is before `position`. */
static float *start_part(const state_part *part, part_shape shape, int position)
{
    float *own = part_at(part, part->places->own);
    if (position > 0)
        copy_part(part, shape, part->places->start, part->places->own);
    for (size_t row = 0; row < shape.rows && position == 0; row++)
        memset(own + row * shape.pitch, 0, shape.count * sizeof(float));
    return own;
}

static void write_copies(const state_part *part, part_shape shape, int next_position)
{
    for (int i = 0; i < STATE_COPIES_IN_STEP; i++)
        if (part->places->copies[i].position == next_position)
            copy_part(part, shape, part->places->own, part->places->copies[i].place);
}

static float softplus(float value)
{
    return fmaxf(value, 0) + log1pf(expf(-fabsf(value)));
}

/* The first row of a chain does the work of its drafts. */
static bool has_no_work(const step_header *step, const step_sequence *sequence)
{
    return sequence->row_count == 0 || cpu_step_rows(step)[sequence->first_row].chain_row > 1;
}

/* Some columns of the input, and of a sequence's recent rows. */
typedef struct {
    const cpu_convolve_arguments *arguments;
    const step_sequence *sequence;
    state_part part;
    part_shape shape;
} column_run;

static column_run column_run_of(const cpu_convolve_arguments *arguments, size_t task)
{
    size_t width = arguments->width;
    size_t runs = divide_up(width, TASK_COLUMNS);
    size_t first = task % runs * TASK_COLUMNS;
    return (column_run){arguments,
                        &arguments->step->sequences[task / runs],
                        {&arguments->states, &arguments->states.places[task / runs], first},
                        {arguments->taps, MOEC_MIN(TASK_COLUMNS, width - first), width}};
}

static size_t start_of_row(const column_run *run, int offset)
{
    return (size_t)(run->sequence->first_row + offset) * run->shape.pitch + run->part.first_float;
}

static void store_input(const column_run *run, float *recent, int offset)
{
    size_t position = (size_t)run->sequence->first_position + offset;
    memcpy(recent + position % run->shape.rows * run->shape.pitch,
           run->arguments->input + start_of_row(run, offset), run->shape.count * sizeof(float));
}

/* The rows of this step come from the input, and the earlier ones from `recent`. */
static void convolve_row(const column_run *run, const float *recent, int offset)
{
    const cpu_convolve_arguments *arguments = run->arguments;
    const float *weights = arguments->weights + run->part.first_float;
    size_t width = run->shape.pitch;
    int taps = arguments->taps;
    float *sums = arguments->output + start_of_row(run, offset);
    memcpy(sums, weights + taps * width, run->shape.count * sizeof(float));
    for (int tap = 0; tap < taps; tap++) {
        int earlier = offset + 1 + tap - taps;
        const float *row =
            earlier >= 0 ? arguments->input + start_of_row(run, earlier)
                         : recent + (run->sequence->first_position + earlier + taps) % taps * width;
        for (size_t i = 0; i < run->shape.count; i++)
            sums[i] += weights[tap * width + i] * row[i];
    }
    for (size_t i = 0; i < run->shape.count; i++)
        sums[i] *= cpu_sigmoid(sums[i]);
}

static void convolve_columns(const void *context, size_t task)
{
    column_run run = column_run_of(context, task);
    const step_sequence *sequence = run.sequence;
    if (has_no_work(run.arguments->step, sequence))
        return;
    float *recent = start_part(&run.part, run.shape, sequence->first_position);
    for (int offset = 0; offset < sequence->row_count + sequence->draft_count; offset++)
        convolve_row(&run, recent, offset);
    for (int offset = 0; offset < sequence->row_count; offset++) {
        store_input(&run, recent, offset);
        write_copies(&run.part, run.shape, sequence->first_position + offset + 1);
    }
}

static void commit_columns(const void *context, size_t task)
{
    column_run run = column_run_of(context, task);
    for (int offset = 1; offset <= run.sequence->draft_count; offset++)
        store_input(&run, part_at(&run.part, run.part.places->own), offset);
}

void cpu_commit_inputs(const cpu_machine *machine, const cpu_commit_inputs_arguments *arguments)
{
    pool_run(machine->pool, commit_columns, arguments,
             arguments->step->sequence_count * divide_up(arguments->width, TASK_COLUMNS));
}

void cpu_convolve(const cpu_machine *machine, const cpu_convolve_arguments *arguments)
{
    pool_run(machine->pool, convolve_columns, arguments,
             arguments->step->sequence_count * divide_up(arguments->width, TASK_COLUMNS));
}

/* What one token does to one head. */
typedef struct {
    const float *query;
    const float *key;
    const float *value;
    float query_scale;
    float key_scale;
    float decays[MAX_KEY_SIZE]; /* For each element of a key. */
    float strength;
    float skip;
    bool corrects; /* What the state already holds for the key is taken off the value. */
} head_update;

static float inverse_length(const float *values, size_t count)
{
    float squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += values[i] * values[i];
    return 1 / sqrtf(squares + LENGTH_EPSILON);
}

static head_update find_vectors(const cpu_recur_arguments *arguments, size_t row, size_t head)
{
    size_t group = arguments->value_heads / arguments->key_heads;
    size_t key_size = arguments->key_size;
    size_t value_size = arguments->value_size;
    size_t key_width = arguments->key_heads * key_size;
    size_t value_width = arguments->value_heads * value_size;
    const float *x = arguments->input + row * (2 * key_width + value_width);
    if (arguments->grouped) {
        x += head / group * (2 * key_size + group * value_size);
        return (head_update){x, x + key_size, x + 2 * key_size + head % group * value_size};
    }
    size_t key_at = head / group * key_size;
    if (arguments->strength_logits)
        return (head_update){x + key_at, x + key_width + key_at,
                             x + 2 * key_width + head * value_size};
    return (head_update){x + value_width + key_width + key_at, x + value_width + key_at,
                         x + head * value_size};
}

/* Gives the interval, by which Mamba-2 also writes. */
static float find_decays(const cpu_recur_arguments *arguments, size_t row, size_t head,
                         float *out_decays)
{
    size_t heads = arguments->value_heads;
    size_t key_size = MOEC_MIN(arguments->key_size, MAX_KEY_SIZE);
    float rate = arguments->head_terms[head];
    if (arguments->decay_floor < 0) {
        const float *logits = arguments->decay_logits + (row * heads + head) * key_size;
        for (size_t i = 0; i < key_size; i++)
            out_decays[i] = expf(arguments->decay_floor * cpu_sigmoid(rate * logits[i]));
        return 0;
    }
    float interval =
        softplus(arguments->decay_logits[row * heads + head] + arguments->head_terms[heads + head]);
    float decay = expf(-rate * interval);
    for (size_t i = 0; i < key_size; i++)
        out_decays[i] = decay;
    return interval;
}

static head_update read_update(const cpu_recur_arguments *arguments, size_t row, size_t head)
{
    size_t heads = arguments->value_heads;
    size_t key_size = arguments->key_size;
    head_update update = find_vectors(arguments, row, head);
    float interval = find_decays(arguments, row, head, update.decays);
    update.corrects = arguments->strength_logits != NULL;
    update.skip = update.corrects ? 0 : arguments->head_terms[2 * heads + head];
    if (update.corrects) {
        update.query_scale = inverse_length(update.query, key_size) / sqrtf((float)key_size);
        update.key_scale = inverse_length(update.key, key_size);
        update.strength = cpu_sigmoid(arguments->strength_logits[row * heads + head]);
    } else {
        update.query_scale = update.key_scale = 1;
        update.strength = interval;
    }
    return update;
}

/* Takes `shape.count` columns, from `first` on, at which `state` points. `output` may be NULL. */
static void apply_update(const head_update *update, float *state, part_shape shape, size_t first,
                         float *output)
{
    float change[VALUE_RUN] = {0};
    float sums[VALUE_RUN] = {0};
    for (size_t key = 0; key < shape.rows && update->corrects; key++) {
        const float *row = state + key * shape.pitch;
        float weight = update->decays[key] * update->key[key];
        for (size_t i = 0; i < shape.count; i++)
            change[i] += weight * row[i];
    }
    for (size_t i = 0; i < shape.count; i++) {
        float held = update->key_scale * change[i];
        change[i] = update->key_scale * update->strength * (update->value[first + i] - held);
    }
    for (size_t key = 0; key < shape.rows; key++) {
        float *row = state + key * shape.pitch;
        float decay = update->decays[key];
        float key_element = update->key[key];
        float query_element = update->query[key];
        for (size_t i = 0; i < shape.count; i++) {
            row[i] = decay * row[i] + key_element * change[i];
            sums[i] += query_element * row[i];
        }
    }
    for (size_t i = 0; output && i < shape.count; i++)
        output[first + i] = update->query_scale * sums[i] + update->skip * update->value[first + i];
}

/* One head of one sequence. */
typedef struct {
    const cpu_recur_arguments *arguments;
    const step_sequence *sequence;
    size_t head;
    state_part part;
} head_task;

static head_task head_task_of(const cpu_recur_arguments *arguments, size_t task)
{
    size_t heads = arguments->value_heads;
    size_t head_floats = (size_t)arguments->key_size * arguments->value_size;
    return (head_task){arguments,
                       &arguments->step->sequences[task / heads],
                       task % heads,
                       {&arguments->states, &arguments->states.places[task / heads],
                        arguments->states.floats - (heads - task % heads) * head_floats}};
}

static float *output_of(const head_task *task, size_t row)
{
    const cpu_recur_arguments *arguments = task->arguments;
    size_t start = (row * arguments->value_heads + task->head) * arguments->value_size;
    return arguments->output ? arguments->output + start : NULL;
}

static void take_row(const head_task *task, float *state, int offset)
{
    size_t size = task->arguments->value_size;
    size_t row = (size_t)task->sequence->first_row + offset;
    head_update update = read_update(task->arguments, row, task->head);
    for (size_t first = 0; first < size; first += VALUE_RUN) {
        part_shape run = {task->arguments->key_size, MOEC_MIN(VALUE_RUN, size - first), size};
        apply_update(&update, state + first, run, first, output_of(task, row));
    }
}

static void try_drafts(const head_task *task, const float *state)
{
    size_t size = task->arguments->value_size;
    size_t first_row = (size_t)task->sequence->first_row + 1;
    int count = task->sequence->draft_count;
    head_update updates[CHAIN_MAX_DRAFTS];
    for (int draft = 0; draft < count; draft++)
        updates[draft] = read_update(task->arguments, first_row + draft, task->head);
    float copy[MAX_KEY_SIZE][DRAFT_RUN];
    for (size_t first = 0; first < size; first += DRAFT_RUN) {
        part_shape run = {task->arguments->key_size, MOEC_MIN(DRAFT_RUN, size - first), DRAFT_RUN};
        for (size_t key = 0; key < run.rows; key++)
            memcpy(copy[key], state + key * size + first, run.count * sizeof(float));
        for (int draft = 0; draft < count; draft++)
            apply_update(&updates[draft], (float *)copy, run, first,
                         output_of(task, first_row + draft));
    }
}

static void recur_head(const void *context, size_t index)
{
    head_task task = head_task_of(context, index);
    const step_sequence *sequence = task.sequence;
    part_shape whole = {1, (size_t)task.arguments->key_size * task.arguments->value_size};
    if (has_no_work(task.arguments->step, sequence))
        return;
    float *state = start_part(&task.part, whole, sequence->first_position);
    for (int offset = 0; offset < sequence->row_count; offset++) {
        take_row(&task, state, offset);
        write_copies(&task.part, whole, sequence->first_position + offset + 1);
    }
    if (sequence->draft_count > 0)
        try_drafts(&task, state);
}

static void commit_head(const void *context, size_t index)
{
    head_task task = head_task_of(context, index);
    for (int offset = 1; offset <= task.sequence->draft_count; offset++)
        take_row(&task, part_at(&task.part, task.part.places->own), offset);
}

void cpu_commit_states(const cpu_machine *machine, const cpu_commit_states_arguments *arguments)
{
    pool_run(machine->pool, commit_head, arguments,
             (size_t)arguments->step->sequence_count * arguments->value_heads);
}

void cpu_recur(const cpu_machine *machine, const cpu_recur_arguments *arguments)
{
    pool_run(machine->pool, recur_head, arguments,
             (size_t)arguments->step->sequence_count * arguments->value_heads);
}
