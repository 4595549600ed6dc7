/* Starts and stops the work that is done at each context switch, as its budget says. */
#pragma once

#include <uv.h>

#include "count/budget/budget.h"

struct window_calls {
    /*
     * Starts the work. `weight` is the time that the window stands for, over its length; or 0 if the work is
     * to run without a break. It is called again shortly for as long as it returns false.
     */
    bool (*open)(void *context, double weight);
    void (*close)(void *context);
    /* Adds what has been spent since the last call to `cpus`, which it extends as needed. */
    void (*measure)(void *context, spending_vec *cpus);
};

struct windows_options {
    const struct window_calls *calls;
    void *context;
    double planned_part; /* as in struct budget */
    uint64_t shortest_window_ms;
    uint64_t review_ms; /* 0 if the owner calls windows_review whenever the cost has risen */
};

struct windows;

/* The owner has started the work already. There is no limit until windows_set_overhead. */
struct windows *windows_create(uv_loop_t *loop, const struct windows_options *options);
/* Leaves the work as it is. NULL is let be. */
void windows_destroy(struct windows *windows);
/* 0 is no limit. */
void windows_set_overhead(struct windows *windows, uint32_t overhead_ppm);
/* Checks the cost, and may close. */
void windows_review(struct windows *windows);
