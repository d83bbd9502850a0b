/* The executor, its threads and what it learns about the machine. */
#include <ftw.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/file.h"
#include "runtime/base/host.h"
#include "runtime/executor/executor.h"
#include "tests/cpu/fixture.h"
#include "tests/plan/sample_plan.h"

static void count_visit(const void *context, size_t index)
{
    ((int *)context)[index]++;
}

static void each_task_runs_once_whether_threads_spin_or_sleep(void **state)
{
    (void)state;
    cpu_machine machine = open_machine(4, NULL);
    uint64_t seed = 0;
    for (int run = 0; run < 20000; run++) {
        int visits[40] = {0};
        size_t count = random_below(&seed, MOEC_COUNT(visits));
        if (run % 2000 == 0)
            usleep(10000);
        pool_run(machine.pool, count_visit, visits, count);
        for (size_t i = 0; i < MOEC_COUNT(visits); i++)
            assert_int_equal(visits[i], i < count);
    }
    pool_close(machine.pool);
}

static void wait_for_the_others(const void *context, size_t index)
{
    (void)index;
    atomic_int *missing = (atomic_int *)context;
    atomic_fetch_sub(missing, 1);
    for (int naps = 0; naps < 10000 && atomic_load(missing) > 0; naps++)
        usleep(1000);
    if (atomic_load(missing) > 0)
        atomic_fetch_add(missing, 100);
}

static void sleeping_threads_wake_and_run_tasks_side_by_side(void **state)
{
    (void)state;
    cpu_machine machine = open_machine(3, NULL);
    usleep(50000);
    atomic_int missing = 3;
    pool_run(machine.pool, wait_for_the_others, &missing, 3);
    assert_int_equal(atomic_load(&missing), 0);
    pool_close(machine.pool);
}

static void put_file(const char *root, const char *folder, const char *name, const char *text)
{
    char path[PATH_MAX];
    moec_error err;
    snprintf(path, sizeof path, "%s/%s", root, folder);
    assert_int_equal(file_make_folders(path, &err), MOEC_OK);
    snprintf(path, sizeof path, "%s/%s/%s", root, folder, name);
    assert_int_equal(file_write(path, text, strlen(text), &err), MOEC_OK);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk)
{
    (void)facts;
    (void)kind;
    (void)walk;
    return remove(path);
}

static void available_memory_is_the_least_that_the_system_or_any_group_leaves(void **state)
{
    (void)state;
    char root[] = "/tmp/moec-host-XXXXXX";
    assert_non_null(mkdtemp(root));
    put_file(root, "proc", "meminfo", "MemFree:  1 kB\nMemAvailable:     1000 kB\n");
    assert_int_equal(host_available_bytes(root), 1024000);

    put_file(root, "proc/self", "cgroup", "11:memory:/old\n0::/outer/inner\n");
    put_file(root, "sys/fs/cgroup/outer/inner", "memory.max", "max\n");
    assert_int_equal(host_available_bytes(root), 1024000);
    put_file(root, "sys/fs/cgroup/outer", "memory.max", "900000\n");
    put_file(root, "sys/fs/cgroup/outer", "memory.current", "500000\n");
    put_file(root, "sys/fs/cgroup/outer", "memory.stat", "inactive_file 2000\nactive_file 30\n");
    assert_int_equal(host_available_bytes(root), 402030);

    put_file(root, "sys/fs/cgroup/memory", "memory.limit_in_bytes", "7000\n");
    put_file(root, "sys/fs/cgroup/memory", "memory.usage_in_bytes", "1000\n");
    assert_int_equal(host_available_bytes(root), 6000);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

typedef struct {
    plan_file *plan;
    executor *cpu;
    moec_error err;
    bool goes_on;
} session;

static bool on_progress(void *context, uint64_t done_bytes, uint64_t total_bytes)
{
    assert_true(done_bytes <= total_bytes);
    return ((session *)context)->goes_on;
}

static moec_status open_and_load(sample_plan *sample, session *self)
{
    sample_plan_seal(sample);
    MOEC_TRY(open_bytes(sample, sizeof *sample, &self->plan, &self->err));
    MOEC_TRY(cpu_executor_open(self->plan, &(executor_options){0}, &self->cpu, &self->err));
    uint64_t bytes[PLAN_BUFFER_CACHE + 1];
    for (size_t i = 0; i < MOEC_COUNT(bytes); i++)
        bytes[i] = sample->metadata.buffers[i].fixed_bytes;
    const bool used[] = {true, true};
    return self->cpu->call->load(self->cpu, &(executor_layout){bytes, used, on_progress, self},
                                 &self->err);
}

static void close_session(session *self)
{
    if (self->cpu)
        self->cpu->call->close(self->cpu);
    plan_close(self->plan);
}

static void a_run_writes_its_clocks_in_order_and_keeps_to_its_buffers(void **state)
{
    (void)state;
    sample_plan sample;
    sample_plan_fill(&sample);
    session self = {.goes_on = true};
    if (open_and_load(&sample, &self) != MOEC_OK)
        abort();
    const executor_functions *call = self.cpu->call;
    assert_int_equal(call->run(self.cpu, &(program_list){2, {0, 1}}, &self.err), MOEC_OK);
    uint64_t clocks[3];
    assert_int_equal(call->read(self.cpu, PLAN_BUFFER_CLOCKS, 0, sizeof clocks, clocks, &self.err),
                     MOEC_OK);
    assert_true(0 < clocks[0] && clocks[0] <= clocks[1] && clocks[1] <= clocks[2]);
    assert_int_equal(call->read(self.cpu, PLAN_BUFFER_CLOCKS, 1, sizeof clocks, clocks, &self.err),
                     MOEC_INTERNAL);
    int rows = 2;
    assert_int_equal(call->write(self.cpu, PLAN_BUFFER_STEP, 0, &rows, sizeof rows, &self.err),
                     MOEC_OK);
    assert_int_equal(call->run(self.cpu, &(program_list){2, {0, 1}}, &self.err), MOEC_INTERNAL);
    close_session(&self);
}

static void expect_load_failure(sample_plan *sample, bool goes_on, moec_status status,
                                const char *words)
{
    session self = {.goes_on = goes_on};
    assert_int_equal(open_and_load(sample, &self), status);
    assert_non_null(strstr(self.err.message, words));
    close_session(&self);
    sample_plan_fill(sample);
}

static void loading_stops_for_an_interruption_damage_or_a_plan_it_cannot_run(void **state)
{
    (void)state;
    sample_plan sample;
    sample_plan_fill(&sample);
    expect_load_failure(&sample, false, MOEC_INTERRUPTED, "interrupted");
    sample.weights[1][7]++;
    expect_load_failure(&sample, true, MOEC_BAD_PLAN, "checksum of the weights");
    sample.metadata.kernels[0].symbol = 0;
    expect_load_failure(&sample, true, MOEC_UNSUPPORTED, "unknown CPU kernel \"tiny\"");
    sample.metadata.launches[1].argument_bytes = 8;
    expect_load_failure(&sample, true, MOEC_BAD_PLAN, "takes 16 bytes, not 8");
    sample.header.capability = 90;
    expect_load_failure(&sample, true, MOEC_UNSUPPORTED, "not for the CPU");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once_whether_threads_spin_or_sleep),
        cmocka_unit_test(sleeping_threads_wake_and_run_tasks_side_by_side),
        cmocka_unit_test(available_memory_is_the_least_that_the_system_or_any_group_leaves),
        cmocka_unit_test(a_run_writes_its_clocks_in_order_and_keeps_to_its_buffers),
        cmocka_unit_test(loading_stops_for_an_interruption_damage_or_a_plan_it_cannot_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
