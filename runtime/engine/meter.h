/* Adds up, over a sample of steps, the bytes that each kernel had to read and the time it took. */
#ifndef MOEC_ENGINE_METER_H
#define MOEC_ENGINE_METER_H

#include "runtime/engine/scheduler.h"

enum {
    METER_PHASES = 2
};

typedef struct {
    uint64_t launches;
    uint64_t timed_launches;
    double seconds;
    double bytes;
} kernel_totals;

typedef struct {
    uint64_t steps;
    double rows;
    double bytes;
    double experts; /* These two: the sum over steps of the mean over layers. */
    double uniform_experts;
    kernel_totals *kernels; /* [kernel_count]; kernels of one name add to the first of them. */
} phase_totals;

/* Start from {0}, which samples nothing. */
typedef struct {
    const plan_file *plan;
    uint32_t period;
    bool time_kernels;
    void (*on_launch)(void *context, const moerun_launch *launch); /* May be NULL. */
    void *launch_context;
    uint64_t decode_steps;
    phase_totals phases[METER_PHASES];
    uint32_t *first_of_name;    /* [kernel_count] */
    uint32_t *distinct_experts; /* [moe_layers] */
    bool *expert_is_chosen;     /* [experts] */
    moec_arena arena;
} meter;

typedef struct {
    const step_choice *choice;
    program_list programs;
    const int32_t *routing;
    uint32_t refined_parts;
    bool has_expert_cache;
    const uint64_t *clocks;
    size_t clock_count; /* 0 when the clocks were not read. */
} step_sample;

MOEC_MUST_USE moec_status meter_restart(meter *self, const plan_file *plan, uint32_t period,
                                        bool time_kernels, moec_error *err);
void meter_close(meter *self);

/* Ask once for each step. */
bool meter_wants(meter *self, const step_choice *choice);
void meter_add(meter *self, const step_sample *sample);

moerun_step_profile meter_step_profile(const meter *self, moerun_phase phase);
bool meter_kernel_profile(const meter *self, moerun_phase phase, size_t index,
                          moerun_kernel_profile *out_profile);

#endif
