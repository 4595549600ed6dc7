/* cmocka, after the headers that it wants before it. */
#ifndef VMPERF_TESTS_UNIT_H
#define VMPERF_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#endif
