#include "tests/engine/draft_tap.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/engine/engine.h"

enum {
    MOST_RUNS = 4096
};

typedef struct {
    int32_t number;
    int32_t row[2]; /* The start of a step_row. */
    float logits[];
} draft_run;

static struct {
    const plan_file *plan;
    const executor_functions *original;
    executor_functions replaced;
    const int32_t *guesses;
    size_t guess_count;
    draft_run *runs[MOST_RUNS];
    size_t run_count;
} tap;

static size_t logit_bytes(void)
{
    return tap.plan->model->vocabulary * sizeof(float);
}

static moec_status record_run(executor *device, int32_t number, moec_error *err)
{
    draft_run *run = tap.run_count < MOST_RUNS ? malloc(sizeof *run + logit_bytes()) : NULL;
    if (!run)
        return moec_out_of_memory(err);
    tap.runs[tap.run_count++] = run;
    run->number = number;
    MOEC_TRY(tap.original->read(device, PLAN_BUFFER_STEP, sizeof(step_header), sizeof run->row,
                                run->row, err));
    return tap.original->read(device, PLAN_BUFFER_LOGITS, 0, logit_bytes(), run->logits, err);
}

static moec_status run_singly(executor *device, const program_list *list, moec_error *err)
{
    for (uint32_t index = 0; index < list->count; index++) {
        MOEC_TRY(tap.original->run(device, ONE_PROGRAM(list->items[index]), err));
        if (tap.plan->programs[list->items[index]].kind == PLAN_PROGRAM_DRAFT)
            MOEC_TRY(record_run(device, (int32_t)index, err));
    }
    return MOEC_OK;
}

static moec_status write_guesses(executor *device, uint32_t buffer, uint64_t offset,
                                 const void *data, size_t size, moec_error *err)
{
    if (tap.guess_count == 0 || tap.plan->buffers[buffer].role != PLAN_BUFFER_CHAINS)
        return tap.original->write(device, buffer, offset, data, size, err);
    static step_chains all;
    memcpy((char *)&all + offset, data, size);
    all.keeps_tokens = true;
    step_chain *chain = &all.chains[0];
    for (size_t index = 1; index < MOEC_COUNT(chain->tokens); index++)
        chain->tokens[index] = tap.guesses[MOEC_MIN(chain->position + index, tap.guess_count - 1)];
    return tap.original->write(device, buffer, offset, (char *)&all + offset, size, err);
}

void draft_tap_attach(moerun_engine *engine)
{
    tap.plan = engine->plan->file;
    tap.original = engine->device->call;
    tap.replaced = *tap.original;
    tap.replaced.run = run_singly;
    tap.replaced.write = write_guesses;
    engine->device->call = &tap.replaced;
}

void draft_tap_dictate(const int32_t *guesses, size_t count)
{
    tap.guesses = guesses;
    tap.guess_count = count;
}

bool draft_tap_save(const char *path)
{
    FILE *file = fopen(path, "wb");
    if (!file)
        return false;
    for (size_t index = 0; index < tap.run_count; index++) {
        fwrite(tap.runs[index], sizeof(draft_run) + logit_bytes(), 1, file);
        free(tap.runs[index]);
    }
    tap.run_count = 0;
    return fclose(file) == 0;
}
