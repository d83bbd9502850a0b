moec_part(moec_sample_plan SOURCES sample_plan.c USES moec_plan)
moec_test(test_plan SOURCES test_plan.c USES moec_sample_plan)
