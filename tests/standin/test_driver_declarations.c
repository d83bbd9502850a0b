/* Holds runtime/cuda/driver.h against the toolkit's cuda.h. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "runtime/cuda/driver.h"

#include <cuda.h>

#define assert_same_field(ours, our_field, theirs, their_field)                                    \
    assert_int_equal(offsetof(ours, our_field), offsetof(theirs, their_field))

static void constants_have_the_values_of_cuda_h(void **state)
{
    (void)state;
    assert_int_equal(DRIVER_SUCCESS, CUDA_SUCCESS);
    assert_int_equal(DRIVER_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
    assert_int_equal(DRIVER_NO_DEVICE, CUDA_ERROR_NO_DEVICE);
    assert_int_equal(DRIVER_DEVICE_MULTIPROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    assert_int_equal(DRIVER_DEVICE_INTEGRATED, CU_DEVICE_ATTRIBUTE_INTEGRATED);
    assert_int_equal(DRIVER_DEVICE_MEMORY_KILOHERTZ, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
    assert_int_equal(DRIVER_DEVICE_MEMORY_BUS_BITS, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
    assert_int_equal(DRIVER_DEVICE_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    assert_int_equal(DRIVER_DEVICE_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    assert_int_equal(DRIVER_DEVICE_SHARED_BYTES,
                     CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    assert_int_equal(DRIVER_FUNCTION_SHARED_BYTES, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    assert_int_equal(DRIVER_FUNCTION_CARVEOUT, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
    assert_int_equal(DRIVER_LAUNCH_CLUSTER, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
    assert_int_equal(DRIVER_LAUNCH_OVERLAPS, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
    assert_int_equal(DRIVER_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
    assert_int_equal(DRIVER_EVENT_NO_TIMING, CU_EVENT_DISABLE_TIMING);
    assert_int_equal(DRIVER_CAPTURE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    assert_int_equal(DRIVER_REGISTER_FOR_DEVICE, CU_MEMHOSTREGISTER_DEVICEMAP);
    assert_int_equal(DRIVER_REGISTER_READ_ONLY, CU_MEMHOSTREGISTER_READ_ONLY);
}

static void structs_have_the_layouts_of_cuda_h(void **state)
{
    (void)state;
    assert_int_equal(sizeof(cuda_launch_attribute), sizeof(CUlaunchAttribute));
    assert_int_equal(_Alignof(cuda_launch_attribute), _Alignof(CUlaunchAttribute));
    assert_same_field(cuda_launch_attribute, id, CUlaunchAttribute, id);
    assert_same_field(cuda_launch_attribute, value.cluster[0], CUlaunchAttribute,
                      value.clusterDim.x);
    assert_same_field(cuda_launch_attribute, value.cluster[2], CUlaunchAttribute,
                      value.clusterDim.z);
    assert_same_field(cuda_launch_attribute, value.overlaps, CUlaunchAttribute,
                      value.programmaticStreamSerializationAllowed);

    assert_int_equal(sizeof(cuda_launch_config), sizeof(CUlaunchConfig));
    assert_same_field(cuda_launch_config, grid[0], CUlaunchConfig, gridDimX);
    assert_same_field(cuda_launch_config, grid[2], CUlaunchConfig, gridDimZ);
    assert_same_field(cuda_launch_config, block[0], CUlaunchConfig, blockDimX);
    assert_same_field(cuda_launch_config, block[2], CUlaunchConfig, blockDimZ);
    assert_same_field(cuda_launch_config, shared_bytes, CUlaunchConfig, sharedMemBytes);
    assert_same_field(cuda_launch_config, stream, CUlaunchConfig, hStream);
    assert_same_field(cuda_launch_config, attributes, CUlaunchConfig, attrs);
    assert_same_field(cuda_launch_config, attribute_count, CUlaunchConfig, numAttrs);
}

/* cuda.h renames a function that has a newer version, so a stale name changes when expanded. */
#define EXPANDED_NAME(symbol) #symbol
#define CHECK_FUNCTION(symbol, ...)                                                                \
    assert_string_equal(#symbol, EXPANDED_NAME(symbol));                                           \
    _Static_assert(__builtin_types_compatible_p(__typeof__(symbol), cuda_result(__VA_ARGS__)),     \
                   #symbol " has other parameters in cuda.h");

static void functions_have_the_names_and_parameters_of_cuda_h(void **state)
{
    (void)state;
#define cuda_launch_config CUlaunchConfig
    CUDA_DRIVER_FUNCTIONS(CHECK_FUNCTION)
#undef cuda_launch_config
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(constants_have_the_values_of_cuda_h),
        cmocka_unit_test(structs_have_the_layouts_of_cuda_h),
        cmocka_unit_test(functions_have_the_names_and_parameters_of_cuda_h),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
