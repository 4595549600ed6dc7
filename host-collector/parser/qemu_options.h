/* The syntax of one argument of a QEMU option: "implied,key=value,flag", or a JSON object. */
#pragma once

#include "base/macros.h"

/*
 * Copies the value of `key`, the last one if it is given twice, and returns whether there is one. What does
 * not fit is cut. `implied` is the key that a first item with no "=" has, or NULL. A bare flag reads "on".
 */
bool qemu_option_get(const char *argument, const char *implied, const char *key, char *value, size_t size);

/* The same for an option that also takes JSON. Numbers are given in decimal, and truth as "on" or "off". */
bool qemu_option_get_json(const char *argument, const char *implied, const char *key, char *value,
                          size_t size);
