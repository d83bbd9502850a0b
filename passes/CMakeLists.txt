include(KernelTables)

moec_part(moec_passes
  SOURCES
    ir/build.c ir/opcodes.c ir/print.c ir/verify.c
    inputs.c module.c print.c target.c
    measure.c fuse.c shard.c shares.c
    bucket.c choose_backends.c lay_out_weights.c declare_buffers.c assign_memory.c
    lower/launch.c lower/lower.c lower/operands.c lower/overrides.c
    backends/table.c backends/cpu.c
  USES moec_base moec_passes_cpu m)
target_compile_definitions(moec_passes PRIVATE MOEC_HAS_CUDA=${MOEC_HAS_CUDA})

if(MOEC_HAS_CUDA)
  target_sources(moec_passes PRIVATE
    cuda/attention.c cuda/dense.c cuda/heads.c cuda/launch.c cuda/lower.c cuda/persistent.c
    cuda/quantise.c cuda/ranks.c cuda/values.c
    cuda/gemm_tiles.c cuda/persistent_tiles.c cuda/stream_tiles.c
    backends/grouped.c backends/native.c backends/stream.c)
  moec_add_kernel_tables(moec_passes)
endif()

add_subdirectory(cpu)
