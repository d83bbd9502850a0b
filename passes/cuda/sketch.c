/* The kernels that make the sketch of a head, and those that stand in for the head's product. */
#include "passes/cuda/sketch.h"

#include "passes/cuda/cuda.h"
#include "passes/cuda/parts.h"
#include "passes/cuda/tiling/tiles.h"

typedef struct {
    const stored_weight *head;
    matvec_constants exact;
    matrix_input input;
    epilogue_data output;
    operand upper_bounds;
    operand lower_bounds;
} sketched_product;

static operand in_sketch(const lowering *lower, uint64_t offset)
{
    return (operand){OPERAND_BUFFER, (uint32_t)lower->module->buffers.count - 1, offset};
}

void cuda_lower_make_sketch(lowering *lower)
{
    const ir_op *product = program_function(lower->module, lower->program)->ops.items;
    while (product->code != IR_SELECT_LINEAR)
        product++;
    const stored_weight *head = product->stored_matrices[0];
    sketch_places places = sketch_places_of(head);
    launch_sketch_make(
        lower, (launch_shape){.grid = {divide_up(head->units, SKETCH_WARPS)}},
        (sketch_make_constants){tile_count(head->matrices[0]->columns), (int)head->units},
        (sketch_make_arguments){.exact = lower_weight(head),
                                .sketch = in_sketch(lower, places.strips),
                                .radii = in_sketch(lower, places.radii)});
}

static void multiply_sketch(lowering *lower, const sketched_product *product)
{
    const ir_matrix *matrix = product->head->matrices[0];
    matrix_shape shape = matrix_shape_of(lower, product->head, lower->rows);
    shape.format = FORMAT_INT8;
    shape.variant = 0;
    stream_tiling tiling = tile_matvec(&shape);
    matvec_constants constants = product->exact;
    constants.weight_stream = tiling.stream;
    constants.row_warps = tiling.row_warps;
    cuda_override(lower, &matvec_template, "sketch", &constants);
    double bytes = (double)matrix->rows * matrix->columns * weight_format_bits(WEIGHT_INT8) / 8;
    launch_matvec(lower,
                  (launch_shape){"sketch",
                                 {(uint64_t)parts_of(constants.strips, constants.row_warps)},
                                 {.weight_bytes = (uint64_t)bytes}},
                  constants,
                  (matvec_arguments){
                      .step = lower_buffer(PLAN_BUFFER_STEP),
                      .weights = in_sketch(lower, sketch_places_of(product->head).strips),
                      .input = product->input,
                      .output = product->output,
                  });
}

static void bound_ranks(lowering *lower, const sketched_product *product, int runs, float cap)
{
    const ir_matrix *matrix = product->head->matrices[0];
    launch_shape shape = {.grid = {SKETCH_CLASSES / SKETCH_WARPS, (uint64_t)lower->rows},
                          .traffic.weight_bytes = (uint64_t)matrix->rows * sizeof(float)};
    launch_sketch_bound(lower, shape,
                        (sketch_bound_constants){
                            .sampling = {matrix->rows},
                            .width = padded_width(matrix->columns),
                            .normed = product->exact.normed,
                            .pitch = product->exact.epilogue.width,
                            .runs = runs,
                        },
                        (sketch_bound_arguments){
                            .data = cuda_sampling_data(product->output.floats),
                            .input = product->input,
                            .radii = in_sketch(lower, sketch_places_of(product->head).radii),
                            .upper_bounds = product->upper_bounds,
                            .lower_bounds = product->lower_bounds,
                            .refined_strips = in_sketch(lower, 0),
                            .cap = cap,
                        });
}

/* A strip is read only once it is known to be needed, so the rings hold as much of it as they can.
 */
static void refine(lowering *lower, const sketched_product *product)
{
    weight_stream_constants stream = product->exact.weight_stream;
    int stage_bytes = stream.k_warps * run_bytes(stream.format, stream.run_tiles);
    int room = (int)lower->module->options.target->shared_bytes / 2 -
               stream_input_bytes(lower->rows, stream.tiles);
    int runs = parts_of(stream.tiles / stream.run_tiles, stream.k_warps);
    stream.stages = stream.pace = MOEC_MIN(runs, MOEC_MAX(room / stage_bytes, 2));
    launch_shape shape = {.traffic.refined_bytes = product->head->unit_bytes,
                          .most_blocks = (uint32_t)product->exact.strips};
    launch_sketch_refine(lower, shape,
                         (sketch_refine_constants){
                             .epilogue = product->exact.epilogue,
                             .weight_stream = stream,
                             .tokens = lower->rows,
                             .normed = product->exact.normed,
                             .strips = product->exact.strips,
                         },
                         (sketch_refine_arguments){
                             .step = lower_buffer(PLAN_BUFFER_STEP),
                             .weights = lower_weight(product->head),
                             .input = product->input,
                             .output = product->output,
                             .slots = lower_buffer(PLAN_BUFFER_SLOTS),
                             .upper_bounds = product->upper_bounds,
                             .lower_bounds = product->lower_bounds,
                             .refined_strips = in_sketch(lower, 0),
                         });
}

void cuda_lower_sketched(lowering *lower, const ir_op *op, matvec_constants exact,
                         matrix_input input, epilogue_data output)
{
    int runs = exact.strips * STRIP_ROWS / SKETCH_RUN_TOKENS;
    uint64_t bound_bytes = (uint64_t)lower->rows * sizeof(uint32_t);
    sketched_product product = {op->stored_matrices[0], exact, input, output};
    product.upper_bounds = lower_temporary(lower, "upper_bounds", bound_bytes * (uint64_t)runs);
    product.lower_bounds = lower_temporary(lower, "lower_bounds", bound_bytes * SKETCH_CLASSES);
    const ir_op *reader = ir_only_reader(lower->function, op->outputs[0]);
    multiply_sketch(lower, &product);
    bound_ranks(lower, &product, runs, reader->code == IR_SOFT_CAP ? reader->as.soft_cap.limit : 0);
    refine(lower, &product);
}
