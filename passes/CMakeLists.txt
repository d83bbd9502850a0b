include(KernelTables)

moec_part(moec_passes
  SOURCES
    pipeline.c print.c
    measure.c shard.c bucket.c add_drafting.c fuse.c prune.c assign_types.c choose_backends.c
    lay_out_weights.c list_movables.c declare_buffers.c sketch_head.c lower.c assign_memory.c
    ir/build.c ir/ir.c ir/list.c ir/module.c ir/opcodes.c ir/print.c ir/target.c ir/tuning.c
    ir/types.c ir/verify.c ir/weights.c ir/widths.c
    sharding/check.c sharding/column_groups.c sharding/shares.c sharding/stages.c sharding/tensors.c
    cuda/fusion/fusion.c cuda/fusion/heads.c cuda/fusion/norms.c cuda/fusion/products.c
    cuda/fusion/shared_expert.c
    lower/backend.c lower/inputs.c lower/launch.c lower/operands.c lower/overrides.c
    lower/row_kernel.c
    cpu/drafts.c cpu/experts.c cpu/latents.c cpu/launch.c cpu/lower.c cpu/recurrence.c
    cpu/sparse.c cpu/streams.c
    backends/table.c backends/cpu.c
  USES moec_base m)
target_compile_definitions(moec_passes PRIVATE MOEC_HAS_CUDA=${MOEC_HAS_CUDA})

if(MOEC_HAS_CUDA)
  target_sources(moec_passes PRIVATE
    lower/template_launch.c
    cuda/attention.c cuda/dense.c cuda/drafts.c cuda/entries.c cuda/expert_cache.c cuda/indexer.c
    cuda/handover.c cuda/last_layer.c cuda/latents.c cuda/latent_attention.c cuda/router.c
    cuda/lower.c cuda/persistent.c cuda/quantise.c cuda/ranks.c cuda/recurrence.c cuda/rows.c
    cuda/sketch.c cuda/streams.c cuda/tokens.c cuda/values.c
    cuda/tiling/gemm_tiles.c cuda/tiling/persistent_tiles.c cuda/tiling/stream_tiles.c
    backends/grouped.c backends/native.c backends/stream.c)
  moec_add_kernel_tables(moec_passes)
endif()
