/* moerun_verify: loads a plan with its checks in the place of its bodies, and runs each. */
#include <stdlib.h>

#include "runtime/base/units.h"
#include "runtime/engine/device.h"
#include "runtime/engine/interface/boundary.h"
#include "runtime/engine/interface/model.h"
#include "runtime/engine/self_test/checker.h"

typedef struct {
    moerun_load_options options;
    void (*on_check)(void *context, const moerun_check *check);
    void *context;
    moec_arena arena;
    plan_file cut; /* Borrows nearly everything from the whole plan. */
    executor *device;
    checker checker;
    uint32_t activation_bits; /* The narrowest of the checks so far. */
    uint32_t run_count;
    uint32_t failure_count;
} verification;

/* Takes the buckets that a load with the same options would. */
static moec_status choose_sizes(const verification *self, const plan_file *whole,
                                engine_sizes *out_sizes, moec_error *err)
{
    engine_sizes buckets;
    MOEC_TRY(device_choose_sizes(self->device, whole, &self->options, &buckets, err));
    *out_sizes = buckets;
    if (whole->check_count == 0)
        return MOEC_OK;
    uint64_t budget = device_budget(self->device, &self->options);
    for (uint32_t copies = STEP_MAX_SEQUENCES; copies > 0; copies /= 2) {
        *out_sizes = checker_sizes(&self->cut, &buckets, copies);
        if (sizing_total_bytes(&self->cut, out_sizes) <= budget)
            return MOEC_OK;
    }
    return moec_fail(err, MOEC_NO_MEMORY,
                     "%s: too little memory for the known answers: they need %s, and there is %s",
                     whole->path, need_in_words(sizing_total_bytes(&self->cut, out_sizes)).text,
                     size_in_words(budget).text);
}

/* A decode check reads the keys that a prefill check left, so it has their errors too. */
static void note_activation_bits(verification *self, size_t index)
{
    for (const plan_file *part = &self->cut; part; part = part->next) {
        uint32_t bits = index < part->check_count ? part->checks[index].activation_bits : 0;
        if (bits > 0 && (self->activation_bits == 0 || bits < self->activation_bits))
            self->activation_bits = bits;
    }
}

static moec_status run_check(verification *self, size_t index, moec_error *err)
{
    const plan_check *record = &self->cut.checks[index];
    bool is_decode = record->program.kind == PLAN_PROGRAM_DECODE;
    moerun_check check = {
        .device = self->device->device_name,
        .layers = self->cut.answers.sizes.layers,
        .phase = is_decode ? MOERUN_PHASE_DECODE : MOERUN_PHASE_PREFILL,
        .bucket = record->program.rows,
        .backends = self->cut.strings + record->backends,
    };
    note_activation_bits(self, index);
    deviations total = {.activation_bits = self->activation_bits};
    moec_status status = MOEC_OK;
    uint32_t replicas = split_size(&self->cut.split, PLAN_AXIS_REPLICA);
    for (uint32_t replica = 0; status == MOEC_OK && replica < replicas; replica++) {
        self->device->read_replica = replica;
        status = checker_run(&self->checker, (int)index, &total, err);
    }
    if (status == MOEC_OK) {
        deviations_judge(&total, &check);
        self->run_count++;
        self->failure_count += check.failure != NULL;
        if (self->on_check)
            self->on_check(self->context, &check);
    } else {
        moec_error_prefix(err, "%s: %s bucket %u", self->cut.path, is_decode ? "decode" : "prefill",
                          check.bucket);
    }
    bytes_free(&total.errors);
    return status;
}

static moec_status run_checks(verification *self, plan_program_kind kind, moec_error *err)
{
    for (size_t i = 0; i < self->cut.check_count; i++) {
        const plan_program *program = &self->cut.programs[i];
        if (program->kind == kind && programs_include(&self->checker.sizes, program))
            MOEC_TRY(run_check(self, i, err));
    }
    return MOEC_OK;
}

static moec_status verify(verification *self, const plan_file *whole, moec_error *err)
{
    engine_sizes sizes;
    MOEC_TRY(plan_cut_to_checks(whole, &self->arena, &self->cut, err));
    MOEC_TRY(device_open(&self->cut, &self->options, &self->device, err));
    MOEC_TRY(choose_sizes(self, whole, &sizes, err));
    MOEC_TRY(device_fill(self->device, &self->cut, &sizes, &self->options, err));
    if (whole->check_count == 0)
        return MOEC_OK;
    MOEC_TRY(checker_open(&self->checker, &self->cut, self->device, &sizes, err));
    MOEC_TRY(run_checks(self, PLAN_PROGRAM_PREFILL, err));
    MOEC_TRY(run_checks(self, PLAN_PROGRAM_DECODE, err));
    if (self->failure_count == 0)
        return MOEC_OK;
    return moec_fail(err, MOEC_DEVICE,
                     "%s is undamaged, but on the %s, %u of %u buckets give wrong answers",
                     whole->path, self->device->device_name, self->failure_count, self->run_count);
}

moerun_status moerun_verify(const moerun_plan *plan, const moerun_load_options *options,
                            void (*on_check)(void *context, const moerun_check *check),
                            void *context, moerun_error *err)
{
    moec_error error;
    verification *self = calloc(1, sizeof *self);
    if (!self)
        return boundary_status(moec_out_of_memory(&error), &error, err);
    self->on_check = on_check;
    self->context = context;
    moec_status status = device_read_options(options, &self->options, &error);
    if (status == MOEC_OK)
        status = verify(self, plan->file, &error);
    if (self->device)
        self->device->call->close(self->device);
    checker_close(&self->checker);
    arena_free(&self->arena);
    free(self);
    return boundary_status(status, &error, err);
}
