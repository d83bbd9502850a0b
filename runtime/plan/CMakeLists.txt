moec_part(moec_plan
  SOURCES checks.c plan.c sections.c verify.c
  USES moec_base dep::xxhash)
