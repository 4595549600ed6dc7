/* The process that keeps privileges. It never reads a byte from a guest, and does not trust the main process.
 */
#pragma once

#include "privsep/broker.h"

/* For broker_create. It keeps none of the caller's descriptors but stderr, and ends when the caller does. */
broker_main_fn broker_main;
