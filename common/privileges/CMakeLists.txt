vmperf_import(seccomp HEADER seccomp.h LIBRARY seccomp ARCHIVE libseccomp.a PACKAGE libseccomp-dev)
vmperf_library(LINKS base system::seccomp)
