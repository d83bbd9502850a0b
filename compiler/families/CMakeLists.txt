moec_part(moec_families
  SOURCES blocks.c cache.c compressed_attention.c decoder.c experts.c generation.c indexer.c
          latent.c leftovers.c model.c ngrams.c quantise.c qwen_blocks.c recurrent.c rope.c
          streams.c tensors.c
          draft.c eagle.c mtp.c
          deepseek.c deepseek_v4.c gemma4.c glm5_next.c gpt_oss.c granite_moe.c llama.c llama4.c
          minimax_m2.c minimax_m3.c mixtral.c nemotron_h.c qwen2.c qwen3.c qwen3_5.c qwen3_moe.c
          qwen4.c
  USES moec_formats moec_passes moec_text m)

# Fused multiply-adds would make the frequencies differ between processors.
set_source_files_properties(rope.c PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
