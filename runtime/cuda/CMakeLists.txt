moec_part(moec_cuda
  SOURCES budget.c collectives.c compatibility.c driver.c executor.c graphs.c nccl.c session.c
          staging.c weights.c
  USES moec_base moec_plan ${CMAKE_DL_LIBS})
