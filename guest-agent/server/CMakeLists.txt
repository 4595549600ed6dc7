vmperf_library(server SOURCES admission.c listener.c peer.c server.c LINKS base io rights wire)
