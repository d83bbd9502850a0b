#include "compiler/formats/source.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/numbers.h"

enum {
    SPAN_BYTES = 64 << 10
};

tensor_name source_name(const matrix_request *request, const char *suffix)
{
    size_t length = strlen(request->name);
    if (name_ends_with(".weight", request->name))
        length -= strlen(".weight");
    tensor_name name;
    snprintf(name.text, sizeof name.text, "%.*s%s", (int)length, request->name, suffix);
    return name;
}

moec_status source_require(matrix_binding binding, tensor_request wanted, const tensor **out_tensor,
                           moec_error *err)
{
    tensor_name name = source_name(binding.request, wanted.name);
    wanted.name = name.text;
    return checkpoint_require(binding.weights, &wanted, out_tensor, err);
}

float source_random_scale(const matrix_request *request, double code_spread)
{
    return (float)(request->random_gain / sqrt(request->columns) / code_spread);
}

tensor_request source_tensor_request(const matrix_request *request, const char *name, int first,
                                     int second, int third)
{
    if (request->experts > 0)
        return (tensor_request){.name = name, .shape = {request->experts, first, second, third}};
    return (tensor_request){.name = name, .shape = {first, second, third}};
}

static moec_status check_rows(const ir_matrix *matrix, matrix_rows rows, moec_error *err)
{
    if (rows.expert < 0 || rows.expert >= matrix->experts || rows.first_row < 0 || rows.count < 0 ||
        rows.count > matrix->rows - rows.first_row)
        return moec_fail(err, MOEC_INTERNAL,
                         "%s: cannot read %d rows from row %d of expert %d: it has %d rows for "
                         "each of %d",
                         matrix->name, rows.count, rows.first_row, rows.expert, matrix->rows,
                         matrix->experts);
    return MOEC_OK;
}

/* Goes to the matrix that has the first of the rows in the stead of this one, and keeps those that
 * follow it there. Gives NULL if this one stores them. */
static const ir_matrix *find_holder(const ir_matrix *matrix, matrix_rows *rows)
{
    const matrix_source *source = matrix->source;
    row_runs runs = source->runs;
    if (source->viewed) {
        int within = rows->first_row % runs.length;
        rows->first_row = runs.first + rows->first_row / runs.length * runs.period + within;
        rows->count = MOEC_MIN(rows->count, runs.length - within);
        return source->viewed;
    }
    if (source->stacked) {
        const ir_matrix *const *part = source->stacked;
        for (; rows->first_row >= (*part)->rows; part++)
            rows->first_row -= (*part)->rows;
        rows->count = MOEC_MIN(rows->count, (*part)->rows - rows->first_row);
        return *part;
    }
    if (!source->experts && (!source->heads || source->transposed))
        return NULL;
    int expert = rows->expert;
    rows->expert = 0;
    rows->first_row += runs.first + expert * runs.period;
    return source->experts ? source->experts[expert] : source->heads;
}

moec_status source_read_runs(const ir_matrix *matrix, matrix_rows rows, run_reader *read,
                             void *out_rows, moec_error *err)
{
    MOEC_TRY(check_rows(matrix, rows, err));
    for (int done = 0; done < rows.count;) {
        const ir_matrix *stored = matrix;
        matrix_rows run = {rows.expert, rows.first_row + done, rows.count - done};
        for (const ir_matrix *holder; (holder = find_holder(stored, &run));)
            stored = holder;
        MOEC_TRY(read(stored, run, (size_t)done, out_rows, err));
        done += run.count;
    }
    return MOEC_OK;
}

static moec_status read_elements(const tensor *stored, element_kind kind, uint64_t first,
                                 size_t count, void *out_elements, moec_error *err)
{
    if (kind == READ_BYTES)
        return tensor_read_bytes(stored, first, count, out_elements, err);
    if (kind == READ_BF16)
        return tensor_read_bf16(stored, first, count, out_elements, err);
    return tensor_read_floats(stored, first, count, out_elements, err);
}

moec_status source_read_rows(const matrix_source *source, const tensor *stored, element_kind kind,
                             size_t width, matrix_rows rows, void *out_rows, moec_error *err)
{
    static const size_t element_bytes[] = {[READ_BYTES] = 1, [READ_BF16] = 2, [READ_FLOATS] = 4};
    size_t step = (size_t)source->row_step;
    size_t count = (size_t)rows.count;
    uint64_t first_row = (uint64_t)rows.expert * source->stored_rows + source->first_row +
                         (uint64_t)rows.first_row * step;
    if (step == 1)
        return read_elements(stored, kind, first_row * width, count * width, out_rows, err);

    size_t row_bytes = width * element_bytes[kind];
    size_t span_rows = SPAN_BYTES / (step * row_bytes);
    char *out = out_rows;
    if (source->generated || span_rows < 2) {
        for (size_t row = 0; row < count; row++)
            MOEC_TRY(read_elements(stored, kind, (first_row + row * step) * width, width,
                                   out + row * row_bytes, err));
        return MOEC_OK;
    }
    /* Reading the rows in between costs less than a system call for each row. */
    float span[SPAN_BYTES / sizeof(float)];
    for (size_t done = 0; done < count; done += span_rows) {
        size_t taken = MOEC_MIN(span_rows, count - done);
        MOEC_TRY(read_elements(stored, kind, (first_row + done * step) * width,
                               ((taken - 1) * step + 1) * width, span, err));
        for (size_t row = 0; row < taken; row++)
            memcpy(out + (done + row) * row_bytes, (char *)span + row * step * row_bytes,
                   row_bytes);
    }
    return MOEC_OK;
}

static moec_status read_bias_run(const ir_matrix *stored, matrix_rows rows, size_t done,
                                 void *out_rows, moec_error *err)
{
    const matrix_source *source = stored->source;
    float *out_bias = (float *)out_rows + done;
    if (source->widened)
        return matrix_read_bias(source->widened, rows, out_bias, err);
    if (source->narrowed)
        return matrix_read_bias(source->narrowed, rows, out_bias, err);
    if (stored->has_bias)
        return source_read_rows(source, source->bias, READ_FLOATS, 1, rows, out_bias, err);
    memset(out_bias, 0, (size_t)rows.count * sizeof *out_bias);
    return MOEC_OK;
}

moec_status matrix_read_bias(const ir_matrix *matrix, matrix_rows rows, float *out_bias,
                             moec_error *err)
{
    return source_read_runs(matrix, rows, read_bias_run, out_bias, err);
}
