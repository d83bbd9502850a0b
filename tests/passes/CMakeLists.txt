moec_test(test_passes SOURCES test_passes.c USES moec_passes)
moec_test(test_pack_strips SOURCES test_pack_strips.c USES moec_pack_strips moec_checkpoint)
