moec_test(test_cpu_attention SOURCES test_attention.c USES moec_cpu)
moec_test(test_cpu_executor SOURCES test_executor.c USES moec_cpu moec_sample_plan)
moec_test(test_cpu_sampling SOURCES test_sampling.c USES moec_cpu)
# The packer comes as a source, since the test gives it a checkpoint reader of its own.
moec_test(test_cpu_matrices
  SOURCES test_matrices.c "${PROJECT_SOURCE_DIR}/compiler/pack/cpu.c"
          "${PROJECT_SOURCE_DIR}/compiler/pack/rows.c"
  USES moec_cpu)
