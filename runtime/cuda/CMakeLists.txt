moec_part(moec_cuda
  SOURCES budget.c collectives.c compatibility.c driver.c executor.c expert_cache.c graphs.c
          nccl.c placement.c session.c staging.c weights.c windows.c
  USES moec_base moec_plan moec_sizing ${CMAKE_DL_LIBS})
