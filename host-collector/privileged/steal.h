/* The broker's side of --attribute-steal. Its requests are in privsep/requests.h. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct steal_program;

/* Starts to follow a vCPU's thread. The program forgets it when it exits. */
void steal_follow_thread(const struct steal_program *program, uint32_t vmm, uint32_t tid, bool is_vcpu);
