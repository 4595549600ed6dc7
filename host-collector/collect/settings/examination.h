/* Gathers what the checks need of one VM, from the broker, from the host's files and from its agent. */
#pragma once

#include "analysis/doctor/checks.h"
#include "collect/agents/fleet.h"

/* What the VMs of one host share. */
struct examiner;
struct examination;

void examiner_plan(struct broker_plan *plan);
struct examiner *examiner_create(struct broker *broker);
/* After its examinations. NULL is ignored. */
void examiner_destroy(struct examiner *examiner);

/*
 * It starts with the host's side. `guest` is NULL for a VM that is only looked at for its neighbours' sake.
 * `progress` is called from the loop whenever an answer has come. The pointers are borrowed.
 */
struct examination *examination_create(struct examiner *examiner, const struct vm_process *vm,
                                       struct guest *guest, void (*progress)(void *context), void *context);
/* NULL is ignored. */
void examination_destroy(struct examination *examination);

/* Each reads its side again. Call the second whenever the agent's status has changed. */
void examination_ask_host(struct examination *examination);
void examination_ask_guest(struct examination *examination);
bool examination_is_complete(const struct examination *examination);

/* By what is known so far. `vpmu` may be NULL. */
void examination_judge(const struct examination *examination, const struct vpmu_state *vpmu, bool lacks_kvm,
                       struct check_result results[CHECK_COUNT]);
