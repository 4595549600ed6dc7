/* The kernel's function names, those of its modules included. */
#pragma once

#include "symbols/table.h"

/*
 * Fills an empty table from the text of /proc/kallsyms, which it splits into names in place. A module's name
 * follows the function's after a tab: "ext4_readdir\t[ext4]". If the addresses are hidden, the table stays
 * empty.
 */
void kallsyms_parse(struct symbol_table *table, char *text);
