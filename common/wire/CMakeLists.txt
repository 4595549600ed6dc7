vmperf_library(LINKS base model proto system::protobuf-c)
