#include "compiler/cli/autotune.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "compiler/answers/answers.h"
#include "compiler/cli/report.h"
#include "compiler/families/model.h"
#include "compiler/nvrtc/cache.h"
#include "compiler/tuning/search.h"
#include "compiler/tuning/stopwatch.h"
#include "compiler/tuning/tuning_file.h"
#include "compiler/writer/writer.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "runtime/base/file.h"

/* One plan of the first layers. It lies beside the output, and never gets a name. */
typedef struct {
    const autotune_request *request;
    checkpoint *weights;
    model_facts facts;
    moec_module module;
    moec_module reference;
    moec_bytes answers;
    moec_bytes path;
    output_file file;
    moerun_plan *plan;
} trial_plan;

static moec_status run_passes(trial_plan *self, const moec_tuning *tuning, moec_error *err)
{
    const autotune_request *request = self->request;
    MOEC_TRY(request->options->random_weights
                 ? checkpoint_open_random(&self->weights, err)
                 : checkpoint_open(request->folder, &self->weights, err));
    model_request model = model_request_for(request->options, request->folder, self->weights);
    model.layers = request->layers;
    model.draft.wish = DRAFT_WISH_NONE;
    moec_bytes notices = {0}; /* The whole model gives them too. */
    moec_status status = model_build(&model, &self->module.graph, &self->facts, &notices, err);
    bytes_free(&notices);
    MOEC_TRY(status);
    self->module.options = request->module->options;
    self->module.options.dump_folder = NULL;
    self->module.options.tuning = tuning;
    self->module.model.max_context = request->module->model.max_context;
    MOEC_TRY(answers_prepare(&self->module, &self->reference, err));
    return module_compile(&self->module, err);
}

static moec_status write_and_open(trial_plan *self, moec_error *err)
{
    static const moec_bytes nothing;
    const autotune_request *request = self->request;
    bytes_format(&self->path, "%s.trial", request->options->output);
    MOEC_TRY(bytes_check(&self->path, err));
    MOEC_TRY(output_open(bytes_text(&self->path), &self->file, err));
    plan_contents contents = {.module = &self->module,
                              .name = "trial",
                              .family = self->facts.family,
                              .oldest_driver = nvrtc_oldest_driver(request->nvrtc),
                              .tokenizer = &nothing,
                              .chat = &nothing,
                              .choices = &nothing,
                              .answers = self->answers};
    uint64_t file_bytes = 0;
    MOEC_TRY(plan_write(&contents, &self->file, &(write_monitor){request->interrupted}, &file_bytes,
                        err));
    moerun_error error;
    if (moerun_open_descriptor(self->file.descriptor, 0, &self->plan, &error) != MOERUN_OK)
        return moec_fail(err, MOEC_INTERNAL, "--autotune failed: %s", error.message);
    return MOEC_OK;
}

static moec_status build_and_time(trial_plan *self, moec_tuning *trial, bool checks_answers,
                                  moec_error *err)
{
    const autotune_request *request = self->request;
    MOEC_TRY(run_passes(self, trial, err));
    moec_status status = compile_kernels(request->nvrtc, &self->module, request->interrupted, err);
    if (status == MOEC_UNSUPPORTED && trial->count > 0 && !checks_answers) {
        report("warning: a trial is left out, since %s", err->message);
        for (size_t i = 0; i < trial->count; i++)
            trial->items[i].seconds = INFINITY;
        return MOEC_OK;
    }
    MOEC_TRY(status);
    if (checks_answers)
        MOEC_TRY(answers_compute(&self->reference, request->interrupted, &self->answers, err));
    if (checks_answers && self->answers.size == 0)
        return moec_fail(
            err, MOEC_BAD_INPUT,
            "--autotune cannot check its results: the first layers give NaN or infinity");
    MOEC_TRY(write_and_open(self, err));
    return stopwatch_run(self->plan, &self->module, checks_answers, trial, err);
}

typedef struct {
    const autotune_request *request;
    int trials;
} tuning_run;

static moec_status time_trial(void *context, moec_tuning *trial, bool checks_answers,
                              moec_error *err)
{
    tuning_run *run = context;
    report("Tuning: trial %d of at most %d", ++run->trials, TUNING_MOST_TRIALS);
    trial_plan self = {run->request, .file.descriptor = -1};
    moec_status status = build_and_time(&self, trial, checks_answers, err);
    moerun_close(self.plan);
    output_close(&self.file);
    bytes_free(&self.path);
    bytes_free(&self.answers);
    module_free(&self.reference);
    module_free(&self.module);
    checkpoint_close(self.weights);
    return status;
}

static void report_gains(const moec_tuning *usual, const moec_tuning *best)
{
    int gains = 0;
    for (size_t i = 0; i < best->count; i++) {
        const tuning_entry *entry = &best->items[i];
        double before = tuning_program_seconds(usual, entry);
        double after = tuning_program_seconds(best, entry);
        if (entry->site.text[0] || after >= before) /* Each program has one entry without a site. */
            continue;
        report("Tuned %s %d: %.1f us in the trials, down from %.1f", program_kind_name(entry->kind),
               entry->rows, after * 1e6, before * 1e6);
        gains++;
    }
    if (gains == 0)
        report("Tuning found nothing faster than the usual choices");
}

static moec_status search(const autotune_request *request, moec_tuning *out_tuning, moec_error *err)
{
    tuning_run run = {request};
    moec_tuning usual = {0};
    moec_status status = tuning_search(&(tuning_bench){time_trial, &run}, &usual, out_tuning, err);
    if (status == MOEC_OK)
        report_gains(&usual, out_tuning);
    free(usual.items);
    return status;
}

static uint64_t add_to_hash(uint64_t hash, const char *text)
{
    return XXH3_64bits_withSeed(text, strlen(text), hash);
}

/* The kernels' sources stand for the model's shapes and formats, and for the options. */
static uint64_t cache_key(const autotune_request *request)
{
    uint64_t hash = add_to_hash(nvrtc_version(request->nvrtc), MOEC_VERSION);
    hash = add_to_hash(hash, request->machine->gpu.name);
    hash = add_to_hash(hash, request->machine->target.name);
    /* What passed the check on random weights must pass it again on real ones. */
    hash = add_to_hash(hash, request->options->random_weights ? "random" : "real");
    for (size_t i = 0; i < request->module->kernels.count; i++)
        hash = add_to_hash(hash, request->module->kernels.items[i].source);
    return hash;
}

/* As with kernels, a damaged entry is a miss, and one that cannot be written is skipped. */
moec_status autotune(const autotune_request *request, moec_tuning *out_tuning, moec_error *err)
{
    moec_bytes path = {0};
    moec_error ignored;
    moec_target unused;
    bool has_cache = cache_append_folder(&path, "tunings") &&
                     file_make_folders(bytes_text(&path), &ignored) == MOEC_OK;
    bytes_format(&path, "/%016" PRIx64 ".json", cache_key(request));
    has_cache &= !path.failed;
    moec_status status = MOEC_OK;
    if (has_cache && tuning_read(bytes_text(&path), &unused, out_tuning, &ignored) == MOEC_OK) {
        report("Using the tuning in %s", bytes_text(&path));
    } else {
        free(out_tuning->items);
        *out_tuning = (moec_tuning){0};
        status = search(request, out_tuning, err);
        if (status == MOEC_OK && has_cache &&
            tuning_write(bytes_text(&path), &request->machine->target, out_tuning, &ignored) !=
                MOEC_OK)
            report("warning: the tuning is not cached: %s", ignored.message);
    }
    bytes_free(&path);
    return status;
}
