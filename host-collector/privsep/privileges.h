/* Dropping the main process's privileges, before it reads anything from a guest. */
#pragma once

#include "base/error.h"

/* Gives up every capability and, if this process is root's, its user and groups. */
int privileges_drop(struct error *error);
